import { wireguardJob } from "../lib/wireguard/job.ts";
import { workerHandler } from "../lib/reconcile/worker.ts";
import { lambdaRuntime } from "../lib/triggers/lambda.ts";

export const handler = workerHandler(wireguardJob, lambdaRuntime("wireguard"));
