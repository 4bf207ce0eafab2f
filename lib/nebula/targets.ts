// Which CAs and hosts an event concerns.
import { groupBy } from "../common/collections.ts";
import { CONFIG_MAPS, keyOf, NAMESPACES, SECRETS } from "../kube/resources.ts";
import type { Declared } from "../reconcile/kind.ts";
import type { Pass } from "../reconcile/pass.ts";
import { select, targetsByKind, type Item } from "../reconcile/select.ts";
import type { Target } from "../reconcile/trigger.ts";
import {
  caNameOf,
  MESH_SUFFIX,
  nebulaCA,
  nebulaNode,
  secretNameOf,
  type NebulaCA,
  type NebulaNode,
} from "./schema.ts";

const OWN_KINDS = [nebulaCA, nebulaNode];

/** Turns targets of any kind that the job watches into targets of its own kinds. */
export async function ownTargets(pass: Pass, asked: readonly Target[]): Promise<Target[]> {
  const of = targetsByKind(pass, asked, [...OWN_KINDS, SECRETS, CONFIG_MAPS, NAMESPACES]);
  const meshes = of(CONFIG_MAPS).filter(({ name }) => !name || name.endsWith(MESH_SUFFIX));
  return [
    ...OWN_KINDS.flatMap(of),
    ...of(NAMESPACES).flatMap(({ namespace }) => OWN_KINDS.map(({ kind }) => ({ kind, namespace }))),
    ...meshes.map(({ namespace, name }) => ({
      kind: nebulaCA.kind,
      namespace,
      name: name?.slice(0, -MESH_SUFFIX.length),
    })),
    ...(await ownersOfSecrets(pass, of(SECRETS))),
  ];
}

/** A deleted Secret cannot say whose it was, so ask the objects which Secret they want. */
async function ownersOfSecrets(pass: Pass, secrets: readonly Target[]): Promise<Target[]> {
  const owners: Target[] = [];
  for (const [namespace, some] of groupBy(secrets, (target) => target.namespace)) {
    const names = new Set(some.map(({ name }) => name));
    for (const kind of OWN_KINDS) {
      const objects = await pass.kube.list<Declared>(kind, { namespace, cached: true });
      const concerned = objects.filter(
        (object) => names.has(undefined) || names.has(secretNameOf(kind, object)),
      );
      owners.push(...concerned.map(({ metadata }) => ({ kind: kind.kind, namespace, name: metadata.name })));
    }
  }
  return owners;
}

/** Every host of these CAs. */
export async function nodesOf(pass: Pass, cas: readonly Item<NebulaCA>[]): Promise<Item<NebulaNode>[]> {
  const wanted = new Set(cas.map(keyOf));
  const all = await select<NebulaNode>(
    pass,
    nebulaNode,
    cas.map(({ namespace }) => ({ kind: nebulaNode.kind, namespace })),
  );
  return all.filter(
    ({ namespace, object }) => object && wanted.has(keyOf({ namespace, name: caNameOf(object) })),
  );
}
