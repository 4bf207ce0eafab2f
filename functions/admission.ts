import { manifests } from "../lib/catalog.ts";
import { admissionHandler } from "../lib/triggers/admission.ts";
import { lambdaRuntime } from "../lib/triggers/lambda.ts";

export const handler = admissionHandler(manifests, lambdaRuntime("admission"));
