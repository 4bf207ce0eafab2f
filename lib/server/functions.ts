// The functions, in one process instead of on Lambda.
import { randomUUID } from "node:crypto";
import type { Context } from "aws-lambda";
import { manifests } from "../catalog.ts";
import { describeError, Failure } from "../common/errors.ts";
import type { Log } from "../common/log.ts";
import { SECOND } from "../common/time.ts";
import { enrollHandler } from "../hosts/enroll.ts";
import { csrJob } from "../edge/csr/job.ts";
import { edgeJob } from "../edge/job.ts";
import { nebulaJob } from "../nebula/job.ts";
import type { Job } from "../reconcile/job.ts";
import { runtimeFromEnv, type Handler } from "../reconcile/runtime.ts";
import type { Hint } from "../reconcile/trigger.ts";
import { workerHandler } from "../reconcile/worker.ts";
import { teleportJob } from "../teleport/job.ts";
import { admissionHandler } from "../triggers/admission.ts";
import { auditHandler } from "../triggers/audit.ts";
import { dyndnsHandler } from "../wan/dyndns.ts";
import { wanJob } from "../wan/job.ts";
import { wireguardJob } from "../wireguard/job.ts";
import { Dispatcher } from "./dispatcher.ts";

export const jobs: readonly Job[] = [nebulaJob, wireguardJob, edgeJob, csrJob, teleportJob, wanJob];

// As in serverless.yml.
const WORKER_TIMEOUT = 55 * SECOND;
const WEBHOOK_TIMEOUT = 6 * SECOND;

export function localContext(timeout: number): Context {
  const deadline = Date.now() + timeout;
  return { awsRequestId: randomUUID(), getRemainingTimeInMillis: () => deadline - Date.now() } as Context;
}

export class Functions {
  readonly #handlers = new Map<string, Handler<never, unknown>>();
  readonly #dispatchers = new Map<string, Dispatcher>();
  readonly #log: Log;

  constructor(env: NodeJS.ProcessEnv, log: Log) {
    this.#log = log;
    const runtime = (name: string) => runtimeFromEnv(name, this.hint, env, log);
    this.#handlers.set("admission", admissionHandler(manifests, runtime("admission")));
    this.#handlers.set("audit", auditHandler(manifests, runtime("audit")));
    this.#handlers.set("enroll", enrollHandler(runtime("enroll")));
    this.#handlers.set("dyndns", dyndnsHandler(runtime("dyndns")));
    for (const job of jobs) {
      this.#handlers.set(job.name, workerHandler(job, runtime(job.name)));
      this.#dispatchers.set(job.name, new Dispatcher((trigger) => this.#inBackground(job.name, trigger)));
    }
  }

  readonly hint: Hint = async (name, trigger) => {
    const dispatcher = this.#dispatchers.get(name);
    if (!dispatcher) throw new Failure("UnknownFunction", `${name} is not a worker`);
    dispatcher.enqueue(trigger);
  };

  async invoke<Reply>(name: string, event: unknown): Promise<Reply> {
    const handler = this.#handlers.get(name);
    if (!handler)
      throw new Failure(
        "UnknownFunction",
        `there is no function ${name}: use ${[...this.#handlers.keys()].join(", ")}`,
      );
    return (await handler(
      event as never,
      localContext(this.#dispatchers.has(name) ? WORKER_TIMEOUT : WEBHOOK_TIMEOUT),
    )) as Reply;
  }

  /** Sweeps now and then every `interval`, never two at once. Returns the function that stops it. */
  schedule(interval: number): () => void {
    const sweeping = new Set<string>();
    const sweep = () => {
      for (const { name } of jobs.filter((job) => !sweeping.has(job.name))) {
        sweeping.add(name);
        void this.#inBackground(name, {}).then(() => sweeping.delete(name));
      }
    };
    const timer = setInterval(sweep, interval);
    sweep();
    return () => clearInterval(timer);
  }

  /** Resolves once no hint is running or waiting. */
  async idle(): Promise<void> {
    const all = [...this.#dispatchers.values()];
    while (all.some(({ busy }) => busy)) await Promise.all(all.map((dispatcher) => dispatcher.idle()));
  }

  dropQueuedHints(): void {
    for (const dispatcher of this.#dispatchers.values()) dispatcher.dropQueued();
  }

  #inBackground(name: string, event: unknown): Promise<unknown> {
    return this.invoke(name, event).catch((error) =>
      this.#log.error("pass failed", { function: name, ...describeError(error) }),
    );
  }
}
