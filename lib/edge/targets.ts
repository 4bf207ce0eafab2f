// Which clusters and machines an event concerns.
import { groupBy } from "../common/collections.ts";
import { keyOf, NAMESPACES, SECRETS, type Ref } from "../kube/resources.ts";
import type { Pass } from "../reconcile/pass.ts";
import { select, targetsByKind, type Item } from "../reconcile/select.ts";
import type { Target } from "../reconcile/trigger.ts";
import { ADDRESS_SOURCES } from "./manifest.ts";
import { ADMIN_SUFFIX, clusterNameOf, EDGE_SUFFIX, edgeCluster, edgeNode, type EdgeNode } from "./schema.ts";

const OWN_KINDS = [edgeCluster, edgeNode];
const SOURCES = Object.values(ADDRESS_SOURCES);
const OWNERS = [
  [edgeCluster.kind, ADMIN_SUFFIX],
  [edgeNode.kind, EDGE_SUFFIX],
] as const;

/** Turns targets of any kind that the job hears of into targets of its own kinds. */
export async function ownTargets(pass: Pass, asked: readonly Target[]): Promise<Target[]> {
  const of = targetsByKind(pass, asked, [...OWN_KINDS, ...SOURCES, SECRETS, NAMESPACES]);
  return [
    ...OWN_KINDS.flatMap(of),
    ...of(NAMESPACES).flatMap(({ namespace }) => OWN_KINDS.map(({ kind }) => ({ kind, namespace }))),
    ...of(SECRETS).flatMap(ownersOf),
    ...(await followersOf(pass, SOURCES.flatMap(of))),
  ];
}

function ownersOf({ namespace, name }: Target): Target[] {
  return OWNERS.filter(([, suffix]) => !name || (name.endsWith(suffix) && name !== suffix)).map(
    ([kind, suffix]) => ({
      kind,
      namespace,
      name: name?.slice(0, -suffix.length),
    }),
  );
}

/** The machines that take their address from these. It costs one listing a namespace. */
async function followersOf(pass: Pass, sources: readonly Target[]): Promise<Target[]> {
  const byNamespace = groupBy(sources, ({ namespace }) => namespace);
  const follows = ({ namespace, object }: Item<EdgeNode>) => {
    const from = edgeNode.spec.safeParse(object?.spec).data?.addressFrom;
    return byNamespace
      .get(namespace)
      ?.some(({ kind, name }) => kind === from?.kind && (name ?? from.name) === from.name);
  };
  const nodes = await nodesIn(pass, [...byNamespace.keys()]);
  return nodes.filter(follows).map(({ namespace, name }) => ({ kind: edgeNode.kind, namespace, name }));
}

/** Every machine of these clusters. */
export async function nodesOf(pass: Pass, clusters: readonly Required<Ref>[]): Promise<Item<EdgeNode>[]> {
  const wanted = new Set(clusters.map(keyOf));
  const nodes = await nodesIn(
    pass,
    clusters.map(({ namespace }) => namespace),
  );
  return nodes.filter(
    ({ namespace, object }) => object && wanted.has(keyOf({ namespace, name: clusterNameOf(object) })),
  );
}

function nodesIn(pass: Pass, namespaces: readonly string[]): Promise<Item<EdgeNode>[]> {
  return select<EdgeNode>(
    pass,
    edgeNode,
    namespaces.map((namespace) => ({ kind: edgeNode.kind, namespace })),
  );
}
