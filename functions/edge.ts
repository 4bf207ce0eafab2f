import { edgeJob } from "../lib/edge/job.ts";
import { workerHandler } from "../lib/reconcile/worker.ts";
import { lambdaRuntime } from "../lib/triggers/lambda.ts";

export const handler = workerHandler(edgeJob, lambdaRuntime("edge"));
