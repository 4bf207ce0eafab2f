// Locks within one EdgeCluster: one for each address, and the seat of its only master.
import type { ClaimRules } from "../addresses/book.ts";
import { claimName, withSpec, type Claim } from "../addresses/claim.ts";
import { formatAddress, type Address } from "../addresses/ip.ts";
import { timestamp } from "../common/time.ts";
import { stalled, type Halt } from "../reconcile/outcome.ts";
import { formatAddresses } from "./fields.ts";
import { edgeNode, type EdgeNode } from "./schema.ts";
import type { Tenant } from "./tenant.ts";

export interface ClaimData {
  /** The version of the holder's Secret when it last came to this lock. */
  readonly over?: string;
}

export type EdgeClaim = Claim<ClaimData>;

export const claimRules: ClaimRules<ClaimData> = { holderKind: edgeNode.kind, isShared: () => false };

export const poolOf = (clusterName: string): string => `edge.${clusterName}`;
export const clusterOfPool = (pool: string): string => pool.slice(poolOf("").length);
export const addressLock = (clusterName: string, address: Address): string =>
  claimName(poolOf(clusterName), address);
/** Its `address` is where the other machines find the master. */
export const seatLock = (clusterName: string): string => `${poolOf(clusterName)}.master`;

export interface Wish {
  readonly node: EdgeNode;
  readonly clusterName: string;
  readonly addresses: readonly Address[];
  readonly isMaster: boolean;
  /** Given when the published bundle, of this version, is about to get other names. */
  readonly over?: string;
}

/** Takes every lock, or none if another machine has one. A holder is known by name, so a restore keeps its locks. */
export async function takeLocks(tenant: Tenant, wish: Wish): Promise<EdgeClaim[] | Halt> {
  const { node, clusterName, addresses, isMaster, over } = wish;
  const seat = seatLock(clusterName);
  // The seat comes last, so that it never announces an address that is not won yet.
  const locks = [
    ...addresses.map((address) => ({
      name: addressLock(clusterName, address),
      address: formatAddress(address),
    })),
    ...(isMaster ? [{ name: seat, address: formatAddresses(addresses) }] : []),
  ];
  const stored = await Promise.all(locks.map(({ name }) => tenant.book.read(name)));
  const rival = stored.findLast((claim) => claim && claim.spec.holder.name !== node.metadata.name);
  if (rival) return refusal(rival, clusterName);

  const taken: EdgeClaim[] = [];
  for (const [index, { name, address }] of locks.entries()) {
    const before = stored[index];
    // Marking a lock that is taken up again makes a slower pass fail to release it.
    const data = over ? { over } : (before?.spec.data ?? {});
    const wanted = before ? withSpec(before, { address, data }) : newLock(tenant, wish, name, address);
    taken.push(await tenant.book.save(wanted, before));
    if (name === seat && before?.spec.address !== address) tenant.unsettle(clusterName);
  }
  return taken;
}

function newLock(
  { namespace, pass }: Tenant,
  { node, clusterName }: Wish,
  name: string,
  address: string,
): EdgeClaim {
  const holder = { kind: edgeNode.kind, name: node.metadata.name, uid: node.metadata.uid ?? "" };
  const spec = { pool: poolOf(clusterName), address, holder, createdAt: timestamp(pass.now()), data: {} };
  return { metadata: { namespace, name }, spec };
}

function refusal({ metadata, spec }: EdgeClaim, clusterName: string): Halt {
  const holder = spec.holder.name;
  return metadata.name === seatLock(clusterName)
    ? stalled(
        "SecondMaster",
        `spec.role: EdgeCluster ${clusterName} can have one master, and that is ${holder}: use role node, or delete ${holder}`,
      )
    : stalled(
        "AddressTaken",
        `${spec.address} belongs to EdgeNode ${holder}: choose another address, or move ${holder}`,
      );
}

export async function releaseLocks(tenant: Tenant, claims: readonly EdgeClaim[]): Promise<void> {
  for (const claim of claims) {
    await tenant.book.delete(claim);
    tenant.unsettle(clusterOfPool(claim.spec.pool));
  }
}
