import type { LambdaClient } from "@aws-sdk/client-lambda";
import { serviceUrl } from "../common/http.ts";
import { embeddedMetrics } from "../reconcile/metrics.ts";
import { runtimeFromEnv, type Runtime } from "../reconcile/runtime.ts";
import type { Hint } from "../reconcile/trigger.ts";

const HINT_LIMIT = 2000;

/** A function's runtime on Lambda, where a hint is an asynchronous invoke. */
export function lambdaRuntime(functionName: string, env = process.env): Runtime {
  const runtime = runtimeFromEnv(functionName, lambdaHint(env), env);
  return {
    ...runtime,
    observe: embeddedMetrics(env.MESHWARDEN_METRICS_NAMESPACE || "meshwarden", runtime.log),
  };
}

function lambdaHint(env: NodeJS.ProcessEnv): Hint {
  let client: LambdaClient | undefined;
  return async (functionName, trigger) => {
    // Loaded on first use: most passes, and every refused request, hint nothing.
    const sdk = await import("./lambda-sdk.ts");
    client ??= new sdk.LambdaClient(localEndpoint(env));
    const command = new sdk.InvokeCommand({
      FunctionName: `${env.MESHWARDEN_FUNCTION_PREFIX ?? ""}${functionName}`,
      InvocationType: "Event",
      Payload: JSON.stringify(trigger),
    });
    await client.send(command, { abortSignal: AbortSignal.timeout(HINT_LIMIT) });
  };
}

/** The sandbox and serverless-offline stand in for Lambda, and need no real credentials. */
function localEndpoint({ MESHWARDEN_LAMBDA_ENDPOINT: endpoint }: NodeJS.ProcessEnv): object {
  if (!endpoint) return {};
  return {
    endpoint: serviceUrl(endpoint, "MESHWARDEN_LAMBDA_ENDPOINT").href,
    region: "local",
    credentials: { accessKeyId: "local", secretAccessKey: "local" },
  };
}
