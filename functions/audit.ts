import { manifests } from "../lib/catalog.ts";
import { auditHandler } from "../lib/triggers/audit.ts";
import { lambdaRuntime } from "../lib/triggers/lambda.ts";

export const handler = auditHandler(manifests, lambdaRuntime("audit"));
