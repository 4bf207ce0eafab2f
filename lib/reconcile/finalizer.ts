import type { V1OwnerReference } from "@kubernetes/client-node";
import { Conflict } from "../common/errors.ts";
import { timestamp } from "../common/time.ts";
import { EVENTS, type KubeObject, type Metadata, type Resource } from "../kube/resources.ts";
import type { Halt } from "./outcome.ts";
import type { Pass } from "./pass.ts";

interface Guard {
  readonly kind: Resource;
  readonly finalizer?: string;
}

export async function addFinalizer<T extends KubeObject>(
  pass: Pass,
  { kind, finalizer }: Guard,
  object: T,
  owner?: V1OwnerReference,
): Promise<T> {
  let { metadata } = object;
  const { finalizers = [], ownerReferences = [] } = metadata;
  if (finalizer && !finalizers.includes(finalizer))
    metadata = { ...metadata, finalizers: [...finalizers, finalizer] };
  if (owner && !ownerReferences.some(({ uid }) => uid === owner.uid)) {
    const others = ownerReferences.filter(({ kind, name }) => kind !== owner.kind || name !== owner.name);
    metadata = { ...metadata, ownerReferences: [...others, owner] };
  }
  return metadata === object.metadata ? object : pass.kube.update(kind, { ...object, metadata });
}

/** Whether the object's deletion waits for us. */
export function holdsUp({ finalizer }: Guard, object: KubeObject | undefined): boolean {
  return (
    !!finalizer && !!object?.metadata.deletionTimestamp && !!object.metadata.finalizers?.includes(finalizer)
  );
}

export function isOverdue(pass: Pass, { metadata }: KubeObject): boolean {
  return pass.now() - Date.parse(metadata.deletionTimestamp ?? "") >= pass.finalizerLimit;
}

export async function dropFinalizer(
  pass: Pass,
  { kind, finalizer }: Guard,
  object: KubeObject,
): Promise<void> {
  const { finalizers = [] } = object.metadata;
  if (!finalizer || !finalizers.includes(finalizer)) return;
  const others = finalizers.filter((other) => other !== finalizer);
  await pass.kube.update(kind, { ...object, metadata: { ...object.metadata, finalizers: others } });
}

/** The cluster never needs us: past the limit, record what is left behind and let the deletion go on. */
export async function giveUpIfOverdue(
  pass: Pass,
  guard: Guard,
  object: KubeObject,
  halt: Halt,
): Promise<boolean> {
  if (!holdsUp(guard, object) || !isOverdue(pass, object)) return false;
  await recordOrphan(pass, guard.kind, object.metadata, halt);
  return true;
}

export async function recordOrphan(
  pass: Pass,
  { apiVersion, kind }: Resource,
  { namespace, name, uid }: Metadata,
  halt: Halt,
): Promise<void> {
  const message = `gave up cleaning up: ${halt.message}`;
  pass.changed("abandon", { kind, namespace, name }, halt.reason, { left: halt.message });
  const event = {
    metadata: { namespace, name: `${uid}.orphaned` },
    involvedObject: { apiVersion, kind, namespace, name, uid },
    type: "Warning",
    reason: "Orphaned",
    message,
    source: { component: "meshwarden" },
    lastTimestamp: timestamp(pass.now()),
  };
  // The log line above is the record when the Event cannot be written.
  await pass.kube.create(EVENTS, event).catch((error: Error) => {
    if (!(error instanceof Conflict)) pass.log.warn(error.message);
  });
}
