import { Conflict } from "../common/errors.ts";
import { formatDuration, timestamp } from "../common/time.ts";
import { EVENTS, type KubeObject, type Resource } from "../kube/resources.ts";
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
): Promise<T> {
  const { finalizers = [] } = object.metadata;
  if (!finalizer || finalizers.includes(finalizer)) return object;
  return pass.kube.update(kind, {
    ...object,
    metadata: { ...object.metadata, finalizers: [...finalizers, finalizer] },
  });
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
  const { namespace, name, uid, deletionTimestamp = "", finalizers } = object.metadata;
  const { apiVersion, kind } = guard.kind;
  const overdue = pass.now() - Date.parse(deletionTimestamp) >= pass.finalizerLimit;
  if (!overdue || !guard.finalizer || !finalizers?.includes(guard.finalizer)) return false;
  const message = `gave up cleaning up after ${formatDuration(pass.finalizerLimit)}: ${halt.message}`;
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
  return true;
}
