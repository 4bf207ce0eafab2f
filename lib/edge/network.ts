// Which addresses and families a cluster uses. All pure.
import { formatAddress, formatPrefix, parseNetwork, type Address, type Prefix } from "../addresses/ip.ts";
import { stalled, type Halt } from "../reconcile/outcome.ts";
import { formatAddresses, isLoopbackAddress } from "./fields.ts";
import type { ClusterSpec } from "./schema.ts";

const DEFAULT_SERVICES = { 4: parseNetwork("10.96.0.0/16"), 6: parseNetwork("fd00:10:96::/112") };

type Some<T> = readonly [T, ...T[]];

/** In both lists the cluster's primary family comes first. */
export interface Network {
  readonly master: Some<Address>;
  readonly services: Some<Prefix>;
}

export function primaryFirst<T extends Address>(all: readonly T[], { family }: Address): Some<T> {
  const rank = (one: T) => Number(one.family !== family);
  return all.toSorted((a, b) => rank(a) - rank(b)) as unknown as Some<T>;
}

export function networkOf({ serviceCidr }: ClusterSpec, addresses: readonly Address[]): Network {
  const served = addresses.find(({ family }) => serviceCidr?.some((network) => network.family === family));
  const primary = served ?? (addresses[0] as Address);
  return {
    master: primaryFirst(addresses, primary),
    services: primaryFirst(serviceCidr ?? [DEFAULT_SERVICES[primary.family]], primary),
  };
}

/** The API server refuses to start unless it can be the endpoint of the first service. On loopback it is none. */
export function whyMismatched({ master, services }: Network): Halt | undefined {
  if (master[0].family === services[0].family || isLoopbackAddress(master[0])) return undefined;
  const cause = `the EdgeCluster's spec.serviceCidr ${formatPrefix(services[0])} is not of the family of the master's address ${formatAddresses(master)}`;
  return stalled(
    "FamilyMismatch",
    `${cause}: use one like ${formatPrefix(DEFAULT_SERVICES[master[0].family])}`,
  );
}

export function serviceAddress({ services: [{ family, value }] }: Network, index: number): string {
  return formatAddress({ family, value: value + BigInt(index) });
}

/** The API server's URL, in a family that a machine with these addresses has, if there is one. */
export function serverUrl(
  { apiPort }: ClusterSpec,
  { master }: Network,
  from: readonly Address[] = master,
): string {
  const address = master.find(({ family }) => from.some((own) => own.family === family)) ?? master[0];
  const host = formatAddress(address);
  return `https://${address.family === 6 ? `[${host}]` : host}:${apiPort}`;
}
