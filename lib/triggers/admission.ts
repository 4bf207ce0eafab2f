import * as z from "zod/mini";
import { sameJson } from "../common/collections.ts";
import { describeError } from "../common/errors.ts";
import { userOf, type JobManifest } from "../reconcile/job.ts";
import { checkObject, GROUP, REQUESTED_AT, type Kind } from "../reconcile/kind.ts";
import type { Handler, Runtime } from "../reconcile/runtime.ts";
import { isTarget, type Target } from "../reconcile/trigger.ts";
import { webhookHandler, type HttpEvent, type HttpReply } from "./webhook.ts";

const Submitted = z.object({
  metadata: z.object({
    name: z._default(z.string(), ""),
    uid: z.optional(z.string()),
    generation: z.optional(z.int()),
    deletionTimestamp: z.optional(z.string()),
    annotations: z.optional(z.record(z.string(), z.string())),
  }),
  spec: z.optional(z.record(z.string(), z.unknown())),
});

const Request = z.object({
  uid: z.string(),
  kind: z.object({ group: z.string(), kind: z.string() }),
  subResource: z.optional(z.string()),
  namespace: z.optional(z.string()),
  operation: z.enum(["CREATE", "UPDATE", "DELETE", "CONNECT"]),
  userInfo: z.optional(z.object({ username: z.optional(z.string()) })),
  dryRun: z.nullish(z.boolean()),
  object: z.nullish(Submitted),
  oldObject: z.nullish(Submitted),
});

type Request = z.infer<typeof Request>;

/** Validates a write to one of our kinds, and hints its worker. It reads no cluster and mints nothing. */
export function admissionHandler(
  jobs: readonly JobManifest[],
  runtime: Runtime,
): Handler<HttpEvent, HttpReply> {
  const routes = new Map(jobs.flatMap((job) => job.kinds.map((kind) => [kind.kind, { job, kind }] as const)));
  return webhookHandler(
    {
      name: "admission",
      body: z.object({ kind: z.literal("AdmissionReview"), request: Request }),
      token: (event) => event.pathParameters?.token,
      async handle(cluster, { request }, log) {
        const route =
          request.kind.group === GROUP && !request.subResource ? routes.get(request.kind.kind) : undefined;
        const problem = route && problemWith(route.kind, request);
        const target =
          route && !problem && request.userInfo?.username !== userOf(route.job.name) && targetOf(request);
        if (target && isTarget(target)) {
          // A lost hint only delays the work until the next sweep, so it must not fail the write.
          await runtime
            .hint(route.job.name, { cluster, targets: [target] })
            .catch((error) => log.warn("could not hint the worker", describeError(error)));
        }
        const verdict = problem
          ? { allowed: false, status: { code: 422, message: problem } }
          : { allowed: true };
        return {
          apiVersion: "admission.k8s.io/v1",
          kind: "AdmissionReview",
          response: { uid: request.uid, ...verdict },
        };
      },
    },
    runtime,
  );
}

function problemWith(kind: Kind, { object, oldObject }: Request): string | undefined {
  // An invalid object that slipped in must still be able to lose a finalizer or gain a label.
  if (!object || (oldObject && sameJson(object.spec, oldObject.spec))) return undefined;
  const after = checkObject(kind, object);
  if (after.problem !== undefined) return after.problem;
  const before = oldObject && checkObject(kind, oldObject);
  if (!before || before.problem !== undefined) return undefined;
  return kind.checkChange?.(before.value, after.value, object.metadata.name);
}

function targetOf({ kind, namespace = "", dryRun, object, oldObject }: Request): Target | undefined {
  const { name, uid = "", generation, annotations } = (object ?? oldObject)?.metadata ?? {};
  if (dryRun || !name) return undefined;
  const subject = { kind: kind.kind, namespace, name };
  if (!object) return { ...subject, awaits: { uid, deleted: true } };
  const requestedAt = annotations?.[REQUESTED_AT];
  const asked = requestedAt !== oldObject?.metadata.annotations?.[REQUESTED_AT];
  if (oldObject && !asked && sameJson(object.spec, oldObject.spec)) return undefined;
  return { ...subject, awaits: { uid, generation, requestedAt: asked ? requestedAt : undefined } };
}
