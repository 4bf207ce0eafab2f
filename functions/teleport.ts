import { teleportJob } from "../lib/teleport/job.ts";
import { workerHandler } from "../lib/reconcile/worker.ts";
import { lambdaRuntime } from "../lib/triggers/lambda.ts";

export const handler = workerHandler(teleportJob, lambdaRuntime("teleport"));
