import { lambdaRuntime } from "../lib/triggers/lambda.ts";
import { dyndnsHandler } from "../lib/wan/dyndns.ts";

export const handler = dyndnsHandler(lambdaRuntime("dyndns"));
