import { withSpec } from "../addresses/claim.ts";
import { sameJson } from "../common/collections.ts";
import { shortDigest } from "../common/digest.ts";
import { Conflict } from "../common/errors.ts";
import { timestamp } from "../common/time.ts";
import { SECRETS } from "../kube/resources.ts";
import { confirm, type Reconciler } from "../reconcile/converge.ts";
import { checkObject, isReady } from "../reconcile/kind.ts";
import {
  deferred,
  Halt,
  ready,
  stalled,
  UNCHANGED,
  waiting,
  type Deferred,
  type ExtraCondition,
  type Outcome,
} from "../reconcile/outcome.ts";
import { refuseForeign } from "../reconcile/outputs.ts";
import { itemOf } from "../reconcile/select.ts";
import { isMissing, type Cluster, type Clusters } from "./clusters.ts";
import { deliver, describe, destinationsOf, vet, withdraw } from "./delivery/deliver.ts";
import { isDelivered } from "./delivery/vault.ts";
import { currentClaim, type WantedPeer } from "./peers.ts";
import { whyRefused } from "./placement.ts";
import { provision, routesFor, secretOutput, type Provisioned, type Subject } from "./provision.ts";
import type { Relay, Relays, RelayView } from "./relay.ts";
import { disable, removePeer } from "./removal.ts";
import { FINALIZER, vpnConfig, type VPNConfig, type VPNSpec } from "./schema.ts";

/** Raise it when a config is rendered differently, so that every peer is looked at again. */
const RENDERING = 1;

export function peerReconciler(relays: Relays, clusters: Clusters): Reconciler<VPNConfig> {
  return {
    kind: vpnConfig,
    finalizer: FINALIZER,
    async ownerOf(config) {
      const checked = checkObject(vpnConfig, config);
      const ref = checked.problem === undefined ? checked.value.clusterRef : undefined;
      const cluster = ref && (await clusters.find(config, ref).catch(() => undefined));
      return cluster instanceof Halt ? undefined : cluster?.owner;
    },
    reconcile: (config, attempt) =>
      reconcilePeer(relays(config.metadata.namespace), clusters, config, attempt),
    remove: (item, attempt) => removePeer(relays(item.namespace), item, attempt),
  };
}

async function reconcilePeer(
  relay: Relay,
  clusters: Clusters,
  config: VPNConfig,
  attempt: number,
): Promise<Outcome | Deferred> {
  const fresh = attempt > 0;
  const { pass } = relay;
  const { name } = config.metadata;
  let claims = await relay.book.heldBy(name, { attempt, likelyNew: !config.status });
  // Read from the raw spec, and first: nothing else that is wrong may keep a peer on the relay.
  const isLeaving = config.spec?.enabled === false && !!currentClaim(claims)?.spec.data.peer?.enabled;
  if (isLeaving) {
    await confirm(pass, vpnConfig, itemOf(config));
    claims = await disable(relay, claims, "Disabled");
  }
  const halted = (halt: Halt) => {
    if (config.spec?.enabled !== false || claims.length === 0) return halt;
    return deferred(
      async () => (await relay.publish()) ?? halt.with({ conditions: [onRelay(false, "Disabled")] }),
    );
  };

  const checked = checkObject(vpnConfig, config);
  if (checked.problem !== undefined) return halted(stalled("InvalidSpec", checked.problem));
  const spec = checked.value;
  const cluster = spec.clusterRef && (await clusters.find(config, spec.clusterRef, fresh));
  if (isMissing(cluster) && (await outlivedCluster(relay, config, spec))) return followCluster(relay, config);
  if (cluster instanceof Halt) return halted(cluster);
  const seen = { status: { clusterUid: cluster?.uid } };
  const destinations = destinationsOf(spec, name, cluster);
  if (destinations instanceof Halt) return halted(destinations.with(seen));
  const view = await relay.view(fresh);
  if (view instanceof Halt) return halted(view.with(seen));
  const found = { relay, view, config, spec, claims, destinations };
  if (!fresh && isReady(config) && (await isAsLastSeen(found, cluster))) return UNCHANGED;

  const output = secretOutput(config);
  const secret = await relay.secrets.read(output.name, !fresh && claims.length === 0);
  if (claims.length > 0 || secret) await confirm(pass, vpnConfig, itemOf(config));
  const { left: unusable, halt: undeliverable } = await vet(
    { pass, namespace: relay.namespace, name },
    destinations,
  );
  const subject = {
    ...found,
    secret,
    destinations: destinations.filter((one) => !unusable.includes(one)),
    undeliverable,
  };
  const provisioned = refuseForeign(output, secret) ?? (await provision(subject));
  if (provisioned instanceof Halt) return halted(provisioned.with(seen));
  return deferred(() => finish(subject, provisioned, cluster));
}

/** Once the relay has the peer: frees former addresses, delivers the config, and says how things stand. */
async function finish(
  subject: Subject,
  provisioned: Provisioned,
  cluster: Cluster | undefined,
): Promise<Outcome> {
  const { relay, config, spec, destinations } = subject;
  const { pass, book, namespace } = relay;
  const { peer, text, secret, rotateAt } = provisioned;
  const [recorded, ...bare] = provisioned.active;
  const status = {
    address: peer.addresses.join(","),
    publicKey: peer.publicKey,
    rotateAt: rotateAt && timestamp(rotateAt),
    clusterUid: cluster?.uid,
    deliveries: recorded.spec.data.deliveries?.length ? recorded.spec.data.deliveries : undefined,
  };
  const view = (await relay.publish()) ?? (await relay.view());
  const refusal = view instanceof Halt ? view : !pass.dryRun && (await whyNotOnRelay(subject, view, peer));
  if (refusal) return refusal.with({ status, conditions: [onRelay(false, refusal.reason)] });
  for (const claim of subject.claims) {
    if (!provisioned.active.some(({ metadata }) => metadata.name === claim.metadata.name))
      await book.delete(claim);
  }

  const sender = { pass, namespace, name: config.metadata.name };
  // A store takes no precondition, so make sure that a rival has not moved the config on.
  if (destinations.length > 0 && !pass.dryRun) {
    const latest = await pass.kube.get(SECRETS, secret.metadata);
    if (latest?.metadata.resourceVersion !== secret.metadata.resourceVersion)
      throw new Conflict("the config changed meanwhile");
  }
  const undelivered = (await deliver(sender, destinations, text)) ?? subject.undeliverable;
  const former =
    status.deliveries?.filter((old) => !destinations.some((wanted) => describe(wanted) === describe(old))) ??
    [];
  // The former place goes only once the new one works, so a site always has somewhere to fetch from.
  const { left, halt } = undelivered ? { left: former, halt: undelivered } : await withdraw(sender, former);
  const deliveries = [...left, ...destinations];
  const saved =
    left.length === former.length
      ? recorded
      : await book.save(withSpec(recorded, { data: { ...recorded.spec.data, deliveries } }));

  const revision = revisionOf(
    { ...subject, claims: [saved, ...bare] },
    cluster,
    secret.metadata.resourceVersion,
  );
  const findings = {
    status: { ...status, deliveries: deliveries.length > 0 ? deliveries : undefined, revision },
    conditions: [onRelay(spec.enabled, spec.enabled ? "OnRelay" : "Disabled")],
  };
  if (halt) return halt.with(findings);
  return spec.enabled
    ? ready("Configured", "the peer is on the relay", findings)
    : ready("Disabled", "the peer is off the relay", findings);
}

/** Throws a Conflict if the config was rendered from settings or routes that have changed since. */
async function whyNotOnRelay(
  { relay, config, spec, view: before }: Subject,
  view: RelayView,
  peer: WantedPeer,
): Promise<Halt | undefined> {
  const stale = !sameJson(inputsOf(spec, before), inputsOf(spec, view));
  if (!stale && isOnRelayAsWanted(view, peer)) return undefined;
  const refusal =
    !stale && peer.enabled && (await whyRefused(relay, view, config.metadata.name, peer, peer.addresses));
  if (refusal) return refusal;
  throw new Conflict("the relay changed meanwhile");
}

function isOnRelayAsWanted(
  { roster }: RelayView,
  { publicKey, addresses, routes, enabled }: WantedPeer,
): boolean {
  return sameJson(roster.at(addresses), enabled ? { publicKey, addresses, routes } : undefined);
}

function onRelay(holds: boolean, reason: string): ExtraCondition {
  return { type: "VPNConfigured", status: holds ? "True" : "False", reason, message: "" };
}

/** A cluster in another namespace cannot be an owner, so its end is ours to notice. A restore forgets that it was seen. */
async function outlivedCluster(
  { pass, namespace }: Relay,
  config: VPNConfig,
  { clusterRef }: VPNSpec,
): Promise<boolean> {
  const elsewhere = clusterRef?.namespace ?? namespace;
  return (
    !!config.status?.clusterUid &&
    elsewhere !== namespace &&
    (await pass.stateOf(elsewhere, { fresh: true })) !== "paused"
  );
}

async function followCluster(relay: Relay, config: VPNConfig): Promise<Outcome> {
  const { pass, namespace } = relay;
  await confirm(pass, vpnConfig, itemOf(config));
  await pass.kube.delete(vpnConfig, config.metadata);
  pass.changed("delete", { kind: vpnConfig.kind, namespace, name: config.metadata.name }, "ClusterDeleted");
  if (pass.dryRun) return waiting("ClusterDeleted", "it would be deleted with its cluster");
  throw new Conflict("it is being deleted now");
}

/** Lets a sweep pass over a peer without reading its Secret or asking Google. */
async function isAsLastSeen(subject: Subject, cluster: Cluster | undefined): Promise<boolean> {
  const { relay, view, config, claims, destinations } = subject;
  const { pass, namespace } = relay;
  const { revision, rotateAt } = config.status ?? {};
  const peer = currentClaim(claims)?.spec.data.peer;
  if (!peer || !isOnRelayAsWanted(view, peer) || (rotateAt && pass.now() >= Date.parse(rotateAt)))
    return false;
  const version = await relay.secrets.versionOf(secretOutput(config).name);
  if (!version || revision !== revisionOf(subject, cluster, version)) return false;
  const inVault = destinations.find((destination) => destination.store === "vault");
  return !inVault || isDelivered({ pass, namespace, name: config.metadata.name }, inVault);
}

function inputsOf(spec: VPNSpec, view: RelayView): string[] {
  const { pool, host, port } = view.settings;
  return [
    ...pool.map(({ value, length }) => `${value}/${length}`),
    `${host}:${port}`,
    view.keys.publicKey,
    ...routesFor(spec, view),
  ];
}

function revisionOf(
  { config, spec, view, claims, destinations }: Subject,
  cluster: Cluster | undefined,
  secretVersion?: string,
): string {
  const claimVersions = claims.map(({ metadata }) => metadata.resourceVersion ?? "").sort();
  const seen = [config.metadata.uid, cluster?.uid, destinations];
  return shortDigest(JSON.stringify([RENDERING, seen, inputsOf(spec, view), secretVersion, claimVersions]));
}
