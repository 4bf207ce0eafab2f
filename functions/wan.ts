import { workerHandler } from "../lib/reconcile/worker.ts";
import { lambdaRuntime } from "../lib/triggers/lambda.ts";
import { wanJob } from "../lib/wan/job.ts";

export const handler = workerHandler(wanJob, lambdaRuntime("wan"));
