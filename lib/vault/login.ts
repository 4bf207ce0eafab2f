import { readFileSync } from "node:fs";
import aws4 from "aws4";
import { Failure } from "../common/errors.ts";
import { openEndpoint } from "../common/http.ts";
import { HOUR, SECOND } from "../common/time.ts";
import { Vault, type Login, type VaultServer } from "./client.ts";
import { AWS_AUTH_MOUNT, policyName } from "./paths.ts";

type Env = NodeJS.ProcessEnv;

/** Signed into each AWS login, so that the request is of no use to any other service. */
export const AWS_SERVER_ID = "meshwarden";

export function tokenVariable(functionName: string): string {
  return `MESHWARDEN_VAULT_TOKEN_${functionName.toUpperCase()}`;
}

/** Vault as one function: by its own token, by VAULT_TOKEN, or by its IAM role on Lambda. */
export function functionVault(functionName: string, env: Env): Vault {
  const token = env[tokenVariable(functionName)] || env.VAULT_TOKEN;
  if (!token && !env.AWS_LAMBDA_FUNCTION_NAME) {
    throw new Failure("BadSetting", `no Vault login: set ${tokenVariable(functionName)} or VAULT_TOKEN`);
  }
  return new Vault(
    vaultServer(env),
    token ? renewingToken(token.trim()) : awsLogin(policyName(functionName), env),
  );
}

/** Vault as the operator who runs a command. */
export function operatorVault(env: Env): Vault {
  const server = vaultServer(env);
  if (!env.VAULT_TOKEN)
    throw new Failure("BadSetting", "VAULT_TOKEN is not set: set it to an administrator's token");
  return new Vault(server).as(env.VAULT_TOKEN.trim());
}

export function vaultServer(env: Env): VaultServer {
  if (!env.VAULT_ADDR) {
    throw new Failure("BadSetting", "VAULT_ADDR is not set: set it, or load a running sandbox's env file");
  }
  const ca = env.MESHWARDEN_VAULT_CA || (env.VAULT_CACERT ? readFileSync(env.VAULT_CACERT) : undefined);
  return { endpoint: openEndpoint(env.VAULT_ADDR, "VAULT_ADDR", { ca }), namespace: env.VAULT_NAMESPACE };
}

/** Keeps a periodic token alive for as long as it is in use. */
function renewingToken(token: string): Login {
  let renewAt = 0;
  return {
    async token(anonymous) {
      if (Date.now() >= renewAt) {
        renewAt = Date.now() + HOUR;
        // Not every token can be renewed, and the request that follows reports any real trouble.
        await anonymous
          .as(token)
          .request("POST", "auth/token/renew-self", {})
          .catch(() => undefined);
      }
      return token;
    },
  };
}

function awsLogin(role: string, env: Env): Login {
  let current: { token: string; until: number } | undefined;
  let pending: Promise<string> | undefined;
  async function logIn(anonymous: Vault): Promise<string> {
    const { auth } = await anonymous.request<{ auth: { client_token: string; lease_duration: number } }>(
      "POST",
      `auth/${AWS_AUTH_MOUNT}/login`,
      { role, ...signedIdentityRequest(env) },
    );
    current = { token: auth.client_token, until: Date.now() + (auth.lease_duration * SECOND * 2) / 3 };
    return current.token;
  }
  return {
    async token(anonymous, refused) {
      if (current && current.token !== refused && Date.now() < current.until) return current.token;
      return (pending ??= logIn(anonymous).finally(() => (pending = undefined)));
    },
  };
}

/** An STS request that we sign and Vault sends, to learn who we are. */
function signedIdentityRequest(env: Env): Record<string, string> {
  const body = "Action=GetCallerIdentity&Version=2011-06-15";
  const host = "sts.amazonaws.com";
  const { headers = {} } = aws4.sign(
    {
      service: "sts",
      region: "us-east-1",
      host,
      method: "POST",
      body,
      headers: { "X-Vault-AWS-IAM-Server-ID": AWS_SERVER_ID },
    },
    awsCredentials(env),
  );
  const asLists = Object.fromEntries(Object.entries(headers).map(([name, value]) => [name, [String(value)]]));
  const base64 = (text: string) => Buffer.from(text).toString("base64");
  return {
    iam_http_request_method: "POST",
    iam_request_url: base64(`https://${host}/`),
    iam_request_body: base64(body),
    iam_request_headers: base64(JSON.stringify(asLists)),
  };
}

/** The role's credentials, as Lambda sets them. No metadata service is ever asked. */
export function awsCredentials(env: Env): aws4.Credentials {
  return {
    accessKeyId: env.AWS_ACCESS_KEY_ID ?? "",
    secretAccessKey: env.AWS_SECRET_ACCESS_KEY ?? "",
    sessionToken: env.AWS_SESSION_TOKEN,
  };
}
