import { csrJob } from "../lib/edge/csr/job.ts";
import { workerHandler } from "../lib/reconcile/worker.ts";
import { lambdaRuntime } from "../lib/triggers/lambda.ts";

export const handler = workerHandler(csrJob, lambdaRuntime("csr"));
