// Replacing tokens: save them as pending, create them in Teleport, publish them, forget the pending ones.
// Whatever step a pass dies at, the next finds the same names and goes on.
import { randomUUID } from "node:crypto";
import * as z from "zod/mini";
import { shortDigest } from "../common/digest.ts";
import { parseJson } from "../common/http.ts";
import { timestamp, wholeSeconds } from "../common/time.ts";
import { SECRETS, secretText } from "../kube/resources.ts";
import { withData } from "./edits.ts";
import { publishedToken, type Objects, type Slot } from "./objects.ts";
import { isOurs, isPastHalfLife, labelsFor, slotOf } from "./policy.ts";
import type { Site } from "./site.ts";

const PENDING_KEY = "tokens.json";

const Pending = z.object({
  slot: z.enum(["node", "agent"]),
  name: z.string(),
  roles: z.array(z.string()),
  expires: z.number(),
  reason: z.string(),
  /** A digest of the token that was published when this one was saved. */
  replaces: z.string(),
});

export type Pending = z.infer<typeof Pending>;

export interface Due {
  readonly slot: Slot;
  readonly roles: readonly string[];
  readonly reason: string;
}

export function pendingIn({ pending }: Objects): Pending[] {
  return z.array(Pending).safeParse(parseJson(secretText(pending, PENDING_KEY) ?? "")).data ?? [];
}

/** Creating the Secret is the lock: of two racing passes, one chooses the names and the other uses them. */
export async function savePending(
  { pass, settings }: Site,
  objects: Objects,
  due: readonly Due[],
): Promise<void> {
  const { cluster, names } = objects;
  const tokens = due.map((wanted) => ({
    ...wanted,
    name: randomUUID(),
    expires: wholeSeconds(pass.now() + settings.tokenTTL),
    replaces: shortDigest(publishedToken(objects, wanted.slot, settings) ?? ""),
  }));
  const ref = { namespace: cluster.namespace, name: names.pending };
  await pass.kube.create(
    SECRETS,
    withData(SECRETS, cluster, ref, undefined, { [PENDING_KEY]: JSON.stringify(tokens) }),
  );
}

/** Creates the pending tokens that are still wanted, and gives those that may be published. */
export async function createPending(site: Site, objects: Objects): Promise<Pending[]> {
  const { pass, settings } = site;
  const holder = site.holderOf(objects.cluster);
  const usable: Pending[] = [];
  for (const pending of pendingIn(objects)) {
    const { slot, name, roles, expires, reason, replaces } = pending;
    const published = publishedToken(objects, slot, settings);
    if (published === name) continue;
    if (shortDigest(published ?? "") !== replaces || isPastHalfLife(expires, settings.tokenTTL, pass.now())) {
      await site.revoke(holder, pending, "NeverPublished");
      continue;
    }
    // Only the one that readers have now overlaps with the new one.
    const others = (await site.tokens()).all.filter(
      (token) => isOurs(token, holder) && slotOf(token) === slot && token.name !== name,
    );
    const overlapping =
      others.find((token) => token.name === published) ?? others.toSorted((a, b) => b.expires - a.expires)[0];
    for (const token of others) if (token !== overlapping) await site.revoke(holder, token, "Superseded");
    await (await site.auth()).create({ name, roles, expires, labels: labelsFor(holder, roles) });
    const subject = { kind: site.clusters.kind, ...objects.cluster };
    pass.changed(published ? "rotate" : "issue", subject, reason, { roles, expires: timestamp(expires) });
    usable.push(pending);
  }
  return usable;
}
