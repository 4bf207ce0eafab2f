// Whose claims these are, after a restore, a host made again under an old name, or lost claims.
import { claimName, newClaim, wasRestored, withSpec, type Holder } from "../addresses/claim.ts";
import type { DataObject } from "../kube/resources.ts";
import { isSignedBy } from "./cert/certificate.ts";
import type { Certificate } from "./cert/types.ts";
import type { Issuer } from "./issuer.ts";
import { entryOf, poolOf, type NodeClaim } from "./ledger.ts";
import { BACKDATE } from "./policy.ts";
import { amend, retired } from "./revocation.ts";
import { nebulaNode, type NebulaNode } from "./schema.ts";
import type { Tenant } from "./tenant.ts";

export function holderOf({ metadata }: NebulaNode): Holder {
  return { kind: nebulaNode.kind, name: metadata.name, uid: metadata.uid ?? "" };
}

/** A restored claim adopts the host by name. Any other with an old UID belonged to a host that was deleted. */
export function settleCustody(
  tenant: Tenant,
  node: NebulaNode,
  claims: readonly NodeClaim[],
  secret: DataObject | undefined,
): Promise<NodeClaim[]> {
  const holder = holderOf(node);
  const change = (claim: NodeClaim) => {
    if (wasRestored(claim, secret)) return withSpec(claim, { holder, uid: claim.metadata.uid });
    return claim.spec.holder.uid === holder.uid ? claim : retired(claim);
  };
  return amend(tenant, claims, change, "Recreated");
}

/** Puts a sound certificate whose claims were lost back on record, so that it can still be revoked. */
export async function reclaim(
  tenant: Tenant,
  node: NebulaNode,
  issuer: Issuer,
  held: Certificate,
): Promise<NodeClaim[]> {
  const { pass, book, namespace } = tenant;
  if (held.notAfter < pass.now() || !isSignedBy(held, issuer.certificate)) return [];
  const pool = poolOf(issuer.object.metadata.name);
  const standing = await Promise.all(held.networks.map((address) => book.read(claimName(pool, address))));
  if (standing.some(Boolean))
    return standing.filter((claim) => claim?.spec.holder.uid === node.metadata.uid) as NodeClaim[];
  const spec = { holder: holderOf(node), data: { certificates: [entryOf(held, held.notBefore + BACKDATE)] } };
  const claims: NodeClaim[] = [];
  for (const address of held.networks)
    claims.push(await book.save(newClaim(namespace, pool, address, spec, pass.now())));
  return claims;
}
