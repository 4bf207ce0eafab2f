// Installs everything that one cluster needs, in the cluster and in Vault. Running it again changes nothing.
import { randomBytes } from "node:crypto";
import { clusterUsers } from "../catalog.ts";
import type { EksCluster } from "../common/aws.ts";
import { sha256 } from "../common/digest.ts";
import { Failure } from "../common/errors.ts";
import type { Kube } from "../kube/client.ts";
import { apiPath, keyOf, NAMESPACES, SECRETS, secretText, type DataObject } from "../kube/resources.ts";
import { SYSTEM_NAMESPACE } from "../reconcile/job.ts";
import { API_VERSION } from "../reconcile/kind.ts";
import type { AccessRecord } from "../reconcile/pass.ts";
import type { WebhookRecord } from "../triggers/tokens.ts";
import type { Vault } from "../vault/client.ts";
import { accessPath, formerClusterPath, webhookPath } from "../vault/paths.ts";
import { accountToken, NOT_YET_MADE, pruneTokens } from "./credentials.ts";
import { allKinds, crdOf, CRDS } from "./crds.ts";
import { admissionHook, VALIDATING_WEBHOOKS, type HookTarget } from "./hooks.ts";
import { CLUSTER_ROLE_BINDINGS, rbacOf, ROLE_BINDINGS, type Wanted } from "./rbac.ts";
import { CONNECT_SELECTOR, eventually, type Steps } from "./steps.ts";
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
  /** The functions come by their IAM roles, not by tokens. Undefined keeps what was connected before. */
  readonly eks?: EksCluster | "none";
  readonly rotateCredentials?: boolean;
}

export interface Connected {
  readonly hooks: HookTarget;
  readonly namespaces?: readonly string[];
  readonly eks?: EksCluster;
}

const TOKEN_SECRET = { namespace: SYSTEM_NAMESPACE, name: "meshwarden-webhook" };
const CLUSTER_API_CLUSTERS = "clusters.cluster.x-k8s.io";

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
  const own = kube.connection.server;
  const server = options.server ? { server: options.server, ca: own.ca } : own;
  const reach = { ...server, ...identity, functions: { url: options.url, ca: options.ca } };
  for (const { name } of clusterUsers) {
    const token = identity.eks ? undefined : await accountToken(kube, name, identity.tokenSerial, steps);
    await ensureRecord(vault, steps, accessPath(cluster, name), { ...reach, token } satisfies AccessRecord);
  }
  await pruneTokens(kube, identity, steps);

  const hooks = { ...options, token: await webhookToken(kube, vault, options, steps) };
  const [, hook] = admissionHook(hooks);
  const unwanted = !options.admission && (await kube.get(VALIDATING_WEBHOOKS, hook.metadata));
  if (options.admission) await steps.apply(kube, VALIDATING_WEBHOOKS, hook);
  else if (unwanted) await steps.remove(kube, VALIDATING_WEBHOOKS, unwanted);
  return { hooks, namespaces, eks: identity.eks };
}

export async function installKinds(kube: Kube, steps: Steps): Promise<void> {
  for (const kind of allKinds) await steps.apply(kube, CRDS, crdOf(kind));
  if (steps.dryRun) return;
  await eventually("the API for meshwarden's kinds", async () => {
    const served = (await kube.read<{ resources: { name: string }[] }>(apiPath(API_VERSION)))?.resources;
    return allKinds.every(({ plural }) => served?.some(({ name }) => name === plural));
  });
}

export async function clusterUidOf(kube: Kube): Promise<string> {
  return (await kube.get(NAMESPACES, { name: "kube-system" }))?.metadata.uid ?? "";
}

/** What all of a cluster's access records share. */
export async function storedAccess(vault: Vault, cluster: string): Promise<AccessRecord | undefined> {
  return (await readIfMounted<AccessRecord>(vault, accessPath(cluster, clusterUsers[0]?.name ?? "")))?.value;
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
): Promise<Omit<AccessRecord, "server">> {
  const { cluster, move, namespaces } = options;
  const clusterUid = await clusterUidOf(kube);
  const before = await storedAccess(vault, cluster);
  const holder =
    before ?? (await readIfMounted<{ clusterUid: string }>(vault, formerClusterPath(cluster)))?.value;
  const knownAs = (await connectedName(kube)) ?? cluster;
  if (holder && holder.clusterUid !== clusterUid && !move) {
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
  const named =
    namespaces === "all" ? undefined : namespaces ? [...new Set(namespaces)].sort() : before?.namespaces;
  return {
    clusterUid,
    namespaces: named,
    referable: options.referable ?? before?.referable ?? [CLUSTER_API_CLUSTERS],
    teleportNamespace: options.teleportNamespace ?? before?.teleportNamespace ?? SYSTEM_NAMESPACE,
    eks:
      options.eks === "none"
        ? undefined
        : (options.eks ?? (before?.clusterUid === clusterUid ? before.eks : undefined)),
    tokenSerial: (before?.tokenSerial ?? 1) + (before && options.rotateCredentials ? 1 : 0),
  };
}

/** Takes away rights in namespaces that are no longer named. */
async function pruneBindings(kube: Kube, rights: readonly Wanted[], steps: Steps): Promise<void> {
  for (const resource of [ROLE_BINDINGS, CLUSTER_ROLE_BINDINGS]) {
    const wanted = new Set(
      rights.filter(([kind]) => kind === resource).map(([, { metadata }]) => keyOf(metadata)),
    );
    for (const binding of await kube.list(resource, { labels: CONNECT_SELECTOR })) {
      if (!wanted.has(keyOf(binding.metadata))) await steps.remove(kube, resource, binding);
    }
  }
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
