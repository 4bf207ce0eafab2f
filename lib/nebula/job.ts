// The order of one pass: CAs, then hosts that leave, then hosts that stay or come.
import { listClaims } from "../addresses/book.ts";
import { groupBy, remember, uniqueBy } from "../common/collections.ts";
import { HOUR } from "../common/time.ts";
import { keyOf } from "../kube/resources.ts";
import { converge } from "../reconcile/converge.ts";
import type { Job } from "../reconcile/job.ts";
import { isReady } from "../reconcile/kind.ts";
import type { Pass } from "../reconcile/pass.ts";
import { MANY, select, type Item } from "../reconcile/select.ts";
import { caReconciler } from "./ca.ts";
import { caOfPool, claimRules, type NodeClaim } from "./ledger.ts";
import { nebulaManifest } from "./manifest.ts";
import { nodeReconciler } from "./node.ts";
import { needsRetiring } from "./revocation.ts";
import { nebulaCA, nebulaNode, type NebulaCA, type NebulaNode } from "./schema.ts";
import { nodesOf, ownTargets } from "./targets.ts";
import { Tenant, type Tenants } from "./tenant.ts";

export const nebulaJob: Job = {
  name: nebulaManifest.name,

  async run(pass, asked) {
    const known = new Map<string, Tenant>();
    const tenants: Tenants = (namespace = "") =>
      remember(known, namespace, () => new Tenant(pass, namespace));
    const targets = asked && (await ownTargets(pass, asked));

    const cas = await select<NebulaCA>(pass, nebulaCA, targets);
    await converge(pass, caReconciler(tenants), cas);

    // Listed only now, so that a host that found its CA missing a moment ago is among them.
    const named = await select<NebulaNode>(pass, nebulaNode, targets);
    const nodes = targets ? uniqueBy([...(await nodesOf(pass, cas)), ...named], keyOf) : named;
    const swept = targets
      ?.filter(({ kind, name }) => kind === nebulaNode.kind && !name)
      .map(({ namespace }) => namespace);
    const claims = await readInBulk(pass, tenants, nodes, swept);

    const unclaimed = claims.filter((claim) => needsRetiring(claim, pass.now()));
    await convergeNodes(pass, tenants, [
      ...missingFrom(nodes, unclaimed, ({ spec }) => spec.holder.name),
      ...nodes,
    ]);
    if (!targets) {
      const shared = claims.filter((claim) => claimRules.isShared(claim));
      await converge(
        pass,
        caReconciler(tenants),
        missingFrom(cas, shared, ({ spec }) => caOfPool(spec.pool)),
      );
    }

    // Own writes wake nothing, so hosts that wait for a freed address are this pass's to finish.
    const freed = [...known.values()].filter(({ freedAddress }) => freedAddress);
    const neighbours = await select<NebulaNode>(
      pass,
      nebulaNode,
      freed.map(({ namespace }) => ({ kind: nebulaNode.kind, namespace })),
    );
    if (!pass.dryRun)
      await convergeNodes(
        pass,
        tenants,
        neighbours.filter(({ object }) => object && !isReady(object)),
      );
  },
};

/**
 * Where there are many hosts, lists claims and Secrets instead of reading them one by one.
 * Returns the claims of the namespaces whose every host was listed: `swept`, or without it all.
 */
async function readInBulk(
  pass: Pass,
  tenants: Tenants,
  nodes: readonly Item<NebulaNode>[],
  swept: readonly string[] | undefined,
): Promise<NodeClaim[]> {
  const counts = groupBy(nodes, ({ namespace }) => namespace);
  const crowded = [...counts]
    .filter(([, some]) => !swept || some.length >= MANY)
    .map(([namespace]) => namespace);
  const namespaces = [...new Set([...crowded, ...(swept ?? [])])];
  const listings = (swept ? namespaces : [undefined]).map((namespace) =>
    listClaims(pass.kube, claimRules, namespace),
  );
  const claims = (await Promise.all(listings)).flat();
  const byNamespace = groupBy(claims, ({ metadata }) => metadata.namespace ?? "");
  for (const namespace of new Set([...namespaces, ...byNamespace.keys()])) {
    await tenants(namespace).book.loadAll(byNamespace.get(namespace) ?? []);
    tenants(namespace).secrets.expectMany();
  }
  return claims.filter(({ metadata }) => swept?.includes(metadata.namespace ?? "") ?? true);
}

/** The objects that claims name, but that were not listed. */
function missingFrom<T>(
  listed: readonly Item<T>[],
  claims: readonly NodeClaim[],
  nameIn: (claim: NodeClaim) => string,
): Item<T>[] {
  const present = new Set(listed.map(keyOf));
  const named = claims.map((claim) => ({ namespace: claim.metadata.namespace ?? "", name: nameIn(claim) }));
  return uniqueBy(named, keyOf).filter((item) => !present.has(keyOf(item)));
}

/** Revocations are published first. Hosts that need the pool go last, so that explicit addresses win. */
async function convergeNodes(
  pass: Pass,
  tenants: Tenants,
  items: readonly Item<NebulaNode>[],
): Promise<void> {
  const now = pass.now();
  const stages = groupBy(items, ({ object }) => {
    if (!object || object.metadata.deletionTimestamp || object.spec?.revoked === true) return "leaving";
    return object.spec?.ipCidr || object.status?.ipCidr ? "addressed" : "pooled";
  });
  for (const stage of ["leaving", "addressed", "pooled"] as const) {
    const ranked = (stages.get(stage) ?? []).map((item) => ({ item, due: urgency(item.object, now) }));
    await converge(
      pass,
      nodeReconciler(tenants),
      ranked.sort((a, b) => a.due - b.due).map(({ item }) => item),
    );
  }
}

/** When work on a host is due: a renewal by its certificate's end, a new or edited host within the hour. */
function urgency(node: NebulaNode | undefined, now: number): number {
  const { renewAt, notAfter } = node?.status ?? {};
  const expires = notAfter ? Date.parse(notAfter) : Infinity;
  if (!node || !isReady(node)) return Math.min(expires, now + HOUR);
  return renewAt && Date.parse(renewAt) <= now ? expires : Number.MAX_SAFE_INTEGER;
}
