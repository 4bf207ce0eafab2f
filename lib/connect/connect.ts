// Installs everything that one cluster needs, in the cluster and in Vault. Running it again changes nothing.
import { randomBytes } from "node:crypto";
import { readFileSync } from "node:fs";
import { clusterUsers } from "../catalog.ts";
import { sha256 } from "../common/digest.ts";
import { Failure } from "../common/errors.ts";
import type { Kube } from "../kube/client.ts";
import { apiPath, keyOf, NAMESPACES, SECRETS, secretText, type DataObject } from "../kube/resources.ts";
import { serviceAccountOf, SYSTEM_NAMESPACE } from "../reconcile/job.ts";
import { API_VERSION } from "../reconcile/kind.ts";
import type { AccessRecord } from "../reconcile/pass.ts";
import type { WebhookRecord } from "../triggers/tokens.ts";
import type { Vault } from "../vault/client.ts";
import { accessPath, webhookPath } from "../vault/paths.ts";
import { allKinds, crdOf, CRDS } from "./crds.ts";
import { admissionHook, VALIDATING_WEBHOOKS, type HookTarget } from "./hooks.ts";
import { CLUSTER_ROLE_BINDINGS, rbacOf, ROLE_BINDINGS, type Wanted } from "./rbac.ts";
import { CONNECT_LABELS, eventually, type Steps } from "./steps.ts";
import { ensureRecord, readIfMounted, setUpAwsLogin, setUpVault } from "./vault-setup.ts";

export interface ConnectOptions extends Omit<HookTarget, "token"> {
  /** Where the functions may touch Secrets. Undefined keeps what was connected before. */
  readonly namespaces?: readonly string[] | "all";
  /** How the functions reach the API server, if not as the kubeconfig does. */
  readonly server?: string;
  /** What a `clusterRef` may name, as `plural.group`. Undefined keeps what was allowed before. */
  readonly referable?: readonly string[];
  readonly teleportNamespace?: string;
  readonly admission: boolean;
  /** A webhook token to switch to. Otherwise the cluster keeps its own. */
  readonly token?: string;
  /** Lets another API server take over the name, and with it the CAs. */
  readonly move?: boolean;
  readonly awsRolePrefix?: string;
}

export interface Connected {
  readonly hooks: HookTarget;
  readonly namespaces?: readonly string[];
}

const TOKEN_SECRET = { namespace: SYSTEM_NAMESPACE, name: "meshwarden-webhook" };
const CLUSTER_API_CLUSTERS = "clusters.cluster.x-k8s.io";
const NOT_YET_MADE = "MADE-BY-A-REAL-RUN";

export const newToken = (): string => randomBytes(32).toString("hex");

export async function connect(
  kube: Kube,
  vault: Vault,
  options: ConnectOptions,
  steps: Steps,
): Promise<Connected> {
  const { cluster } = options;
  const identity = await identify(kube, vault, options);
  const { namespaces } = identity;
  await setUpVault(vault, steps);
  if (options.awsRolePrefix) await setUpAwsLogin(vault, steps, options.awsRolePrefix);

  await installKinds(kube, steps);
  for (const name of new Set([
    SYSTEM_NAMESPACE,
    identity.teleportNamespace ?? SYSTEM_NAMESPACE,
    ...(namespaces ?? []),
  ])) {
    await steps.ensure(
      `Namespace ${name}`,
      (await kube.get(NAMESPACES, { name })) ? "unchanged" : "create",
      () => kube.create(NAMESPACES, { metadata: { name } }),
    );
  }
  const rights = clusterUsers.flatMap((job) => rbacOf(job, identity));
  for (const [resource, object] of rights) await steps.apply(kube, resource, object);
  await pruneBindings(kube, rights, steps);
  const reach = { ...serverOf(kube, options), ...identity, functions: { url: options.url, ca: options.ca } };
  for (const { name } of clusterUsers) {
    const access = { ...reach, token: await accountToken(kube, name, steps) };
    await ensureRecord(vault, steps, accessPath(cluster, name), access satisfies AccessRecord);
  }

  const hooks = { ...options, token: await webhookToken(kube, vault, options, steps) };
  const [, hook] = admissionHook(hooks);
  const unwanted = !options.admission && (await kube.get(VALIDATING_WEBHOOKS, hook.metadata));
  if (options.admission) await steps.apply(kube, VALIDATING_WEBHOOKS, hook);
  else if (unwanted) await steps.remove(kube, VALIDATING_WEBHOOKS, unwanted);
  return { hooks, namespaces };
}

export async function installKinds(kube: Kube, steps: Steps): Promise<void> {
  for (const kind of allKinds) await steps.apply(kube, CRDS, crdOf(kind));
  if (steps.dryRun) return;
  await eventually("the API for meshwarden's kinds", async () => {
    const served = (await kube.read<{ resources: { name: string }[] }>(apiPath(API_VERSION)))?.resources;
    return allKinds.every(({ plural }) => served?.some(({ name }) => name === plural));
  });
}

/** The name under which this cluster was connected. */
export async function connectedName(kube: Kube): Promise<string | undefined> {
  return secretText(await kube.get<DataObject>(SECRETS, TOKEN_SECRET), "cluster");
}

/** Checked before any write: a name in Vault stands for one cluster, and a cluster has one name. */
async function identify(
  kube: Kube,
  vault: Vault,
  options: ConnectOptions,
): Promise<Pick<AccessRecord, "clusterUid" | "namespaces" | "referable" | "teleportNamespace">> {
  const { cluster, move, namespaces } = options;
  const clusterUid = (await kube.get(NAMESPACES, { name: "kube-system" }))?.metadata.uid ?? "";
  const before = (await readIfMounted<AccessRecord>(vault, accessPath(cluster, clusterUsers[0]?.name ?? "")))
    ?.value;
  const knownAs = (await connectedName(kube)) ?? cluster;
  if (before && before.clusterUid !== clusterUid && !move) {
    throw new Failure(
      "NameTaken",
      `--cluster: another cluster is connected as ${cluster}: choose another name, or hand its CAs to this one with --move`,
    );
  }
  if (knownAs !== cluster && !move) {
    throw new Failure(
      "NameTaken",
      `--cluster: this cluster is connected as ${knownAs}, and its CAs are kept under that name: use it, or add --move`,
    );
  }
  if (!namespaces && !before) {
    throw new Failure(
      "BadFlag",
      "say where meshwarden may write Secrets: --namespace NAME (repeatable) or --all-namespaces",
    );
  }
  const referable = options.referable ?? before?.referable ?? [CLUSTER_API_CLUSTERS];
  const teleportNamespace = options.teleportNamespace ?? before?.teleportNamespace ?? SYSTEM_NAMESPACE;
  if (namespaces === "all") return { clusterUid, referable, teleportNamespace };
  return {
    clusterUid,
    referable,
    teleportNamespace,
    namespaces: namespaces ? [...new Set(namespaces)].sort() : before?.namespaces,
  };
}

function serverOf(
  { connection }: Kube,
  options: ConnectOptions,
): Pick<AccessRecord, "server" | "ca" | "tlsServerName"> {
  const { server = "", caData, caFile, tlsServerName } = connection.config.getCurrentCluster() ?? {};
  const ca = caFile ? readFileSync(caFile, "utf8") : caData && Buffer.from(caData, "base64").toString();
  return options.server ? { server: options.server, ca } : { server, ca, tlsServerName };
}

/** Takes away rights in namespaces that are no longer named. */
async function pruneBindings(kube: Kube, rights: readonly Wanted[], steps: Steps): Promise<void> {
  const labels = Object.entries(CONNECT_LABELS)
    .map((pair) => pair.join("="))
    .join(",");
  for (const resource of [ROLE_BINDINGS, CLUSTER_ROLE_BINDINGS]) {
    const wanted = new Set(
      rights.filter(([kind]) => kind === resource).map(([, { metadata }]) => keyOf(metadata)),
    );
    for (const binding of await kube.list(resource, { labels })) {
      if (!wanted.has(keyOf(binding.metadata))) await steps.remove(kube, resource, binding);
    }
  }
}

/** A token that does not expire, because nothing runs in the cluster that could renew one. */
async function accountToken(kube: Kube, functionName: string, steps: Steps): Promise<string> {
  const account = serviceAccountOf(functionName);
  const ref = { namespace: SYSTEM_NAMESPACE, name: `${account}-token` };
  const secret = {
    metadata: { ...ref, annotations: { "kubernetes.io/service-account.name": account } },
    type: "kubernetes.io/service-account-token",
  };
  await steps.apply(kube, SECRETS, secret);
  const read = async () => secretText(await kube.get<DataObject>(SECRETS, ref), "token");
  return steps.dryRun
    ? ((await read()) ?? NOT_YET_MADE)
    : eventually(`the token in Secret ${keyOf(ref)}`, read);
}

/** Vault learns a new token's hash first, and keeps the last one, so no call is refused during a change. */
async function webhookToken(
  kube: Kube,
  vault: Vault,
  options: ConnectOptions,
  steps: Steps,
): Promise<string> {
  const { cluster } = options;
  const inUse = secretText(await kube.get<DataObject>(SECRETS, TOKEN_SECRET), "token");
  const token = options.token ?? inUse ?? newToken();
  const stored = (await readIfMounted<WebhookRecord>(vault, webhookPath(cluster)))?.value;
  const current = sha256(token);
  const previous = inUse && inUse !== token ? sha256(inUse) : undefined;
  await ensureRecord(
    vault,
    steps,
    webhookPath(cluster),
    stored?.current === current ? stored : { current, previous },
  );
  const data = { token: btoa(token), cluster: btoa(cluster) };
  await steps.apply(kube, SECRETS, { metadata: TOKEN_SECRET, data } as DataObject);
  return steps.dryRun && token !== inUse ? NOT_YET_MADE : token;
}
