import { enrollHandler } from "../lib/hosts/enroll.ts";
import { lambdaRuntime } from "../lib/triggers/lambda.ts";

export const handler = enrollHandler(lambdaRuntime("enroll"));
