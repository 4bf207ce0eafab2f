import { nebulaJob } from "../lib/nebula/job.ts";
import { workerHandler } from "../lib/reconcile/worker.ts";
import { lambdaRuntime } from "../lib/triggers/lambda.ts";

export const handler = workerHandler(nebulaJob, lambdaRuntime("nebula"));
