import { awsCredentials } from "../common/aws.ts";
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
  let client: ReturnType<typeof lambdaClient> | undefined;
  return async (functionName, trigger) =>
    (await (client ??= lambdaClient(env)))(
      `${env.MESHWARDEN_FUNCTION_PREFIX ?? ""}${functionName}`,
      JSON.stringify(trigger),
    );
}

/** Loaded on first use: most passes, and every refused request, hint nothing. */
export async function lambdaClient(
  env: NodeJS.ProcessEnv,
): Promise<(name: string, payload: string) => Promise<void>> {
  const { InvokeCommand, LambdaClient } = await import("./lambda-sdk.ts");
  const { MESHWARDEN_LAMBDA_ENDPOINT: local } = env;
  // The sandbox and serverless-offline stand in for Lambda, and need no real credentials.
  const client = new LambdaClient(
    local
      ? {
          endpoint: serviceUrl(local, "MESHWARDEN_LAMBDA_ENDPOINT").href,
          region: "local",
          credentials: { accessKeyId: "local", secretAccessKey: "local" },
        }
      : { region: env.AWS_REGION, credentials: awsCredentials(env) },
  );
  return async (FunctionName, Payload) => {
    await client.send(new InvokeCommand({ FunctionName, InvocationType: "Event", Payload }), {
      abortSignal: AbortSignal.timeout(HINT_LIMIT),
    });
  };
}
