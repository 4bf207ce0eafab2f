import { keyOf, NAMESPACES, SECRETS } from "../kube/resources.ts";
import { converge } from "../reconcile/converge.ts";
import type { Job } from "../reconcile/job.ts";
import { isReady } from "../reconcile/kind.ts";
import type { Pass } from "../reconcile/pass.ts";
import { select, targetsByKind, type Item } from "../reconcile/select.ts";
import type { Target } from "../reconcile/trigger.ts";
import { linkReconciler } from "./reconciler.ts";
import { WORKER, type LinkName } from "./records.ts";
import { SECRET_SUFFIX, wanLink, type WANLink } from "./schema.ts";
import { realWait, watchLink, type Look, type Wait } from "./watch.ts";

/** `wait` passes the time between two looks at a link. */
export function wanJobWith(wait: Wait): Job {
  return {
    name: WORKER,

    async run(pass, asked) {
      const startedAt = pass.now();
      const looks = await lookAt(pass, asked && ownTargets(pass, asked));
      // Someone is waiting for the reply of a dry run, and of a sweep that no schedule started.
      if (pass.dryRun || (!asked && !pass.scheduled)) return;
      const lookAgain = async ({ namespace, name }: LinkName) =>
        (await lookAt(pass, [{ kind: wanLink.kind, namespace, name }]))[0];
      const watch = { pass, startedAt, sweep: !asked, wait, lookAgain };
      await Promise.all(looks.map((look) => watchLink(watch, look)));
    },
  };
}

export const wanJob: Job = wanJobWith(realWait);

async function lookAt(pass: Pass, targets: readonly Target[] | undefined): Promise<Look[]> {
  const looks = new Map<string, Look>();
  const reconciler = linkReconciler(pass, (look) => looks.set(keyOf(look.link), look));
  const links = await select<WANLink>(pass, wanLink, targets);
  await converge(pass, reconciler, links.toSorted(byUrgency));
  return [...looks.values()];
}

function byUrgency(a: Item<WANLink>, b: Item<WANLink>): number {
  return Number(!!a.object && isReady(a.object)) - Number(!!b.object && isReady(b.object));
}

/** Turns targets of any kind that the job watches into WANLinks. */
function ownTargets(pass: Pass, asked: readonly Target[]): Target[] {
  const of = targetsByKind(pass, asked, [wanLink, SECRETS, NAMESPACES]);
  const { kind } = wanLink;
  const secrets = of(SECRETS).filter(({ name }) => name?.endsWith(SECRET_SUFFIX) ?? true);
  return [
    ...of(wanLink),
    ...secrets.map(({ namespace, name }) => ({
      kind,
      namespace,
      name: name?.slice(0, -SECRET_SUFFIX.length),
    })),
    ...of(NAMESPACES).map(({ namespace }) => ({ kind, namespace })),
  ];
}
