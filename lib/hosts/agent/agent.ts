// The agent's life: enrol if there is a code, then poll until stopped.
import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { describeError, Failure } from "../../common/errors.ts";
import type { Log } from "../../common/log.ts";
import { MINUTE, SECOND } from "../../common/time.ts";
import { tryLock, unlock } from "../../tooling/lock.js";
import type { Host } from "../protocol.ts";
import { EnrollClient, Rejected } from "./client.ts";
import { edgeRole } from "./edge.ts";
import { changedFiles, Keeper } from "./keeper.ts";
import { Keyrings, type Keyring, type Server } from "./keyring.ts";
import { nebulaRole } from "./nebula.ts";
import type { Role, Site } from "./role.ts";
import { Shelf, STATE_FOLDER } from "./shelf.ts";
import { System } from "./system.ts";
import { wireguardRole } from "./wireguard.ts";

const ROLES: Record<Host["kind"], (site: Site) => Role> = {
  NebulaNode: nebulaRole,
  VPNConfig: wireguardRole,
  Service: wireguardRole,
  EdgeNode: edgeRole,
};

const MAX_BACKOFF = 5 * MINUTE;
/** How long a single run waits for a bundle that is being made. */
const PENDING_LIMIT = 20 * SECOND;

export interface AgentOptions extends Omit<Site, "keyring" | "system"> {
  readonly server?: Server;
  readonly code?: { host: Host; secret: string };
  readonly once: boolean;
  readonly interval: number;
  /** A shell command in place of the built-in reload, or false for none. */
  readonly reload?: string | false;
  readonly log: Log;
  readonly signal: AbortSignal;
}

export async function runAgent(options: AgentOptions): Promise<void> {
  const state = join(options.folder, STATE_FOLDER);
  mkdirSync(state, { recursive: true, mode: 0o700 });
  const lock = join(state, "lock");
  const holder = tryLock(lock);
  if (holder)
    throw new Failure(
      "InUse",
      `--dir: the agent in process ${holder} is using ${options.folder}: stop it first`,
    );
  try {
    const keeper = keeperFor(await enrol(new Keyrings(state), options), options);
    await keeper.recover();
    await keepCurrent(keeper, options);
  } finally {
    unlock(lock);
  }
}

async function enrol(keyrings: Keyrings, options: AgentOptions): Promise<Keyring> {
  const { code, log, signal } = options;
  const known = keyrings.candidate ?? keyrings.enrolled;
  const server = options.server ?? (known && { url: known.url, ca: known.ca });
  if (code && server) keyrings.offer(server, code);
  for (let failures = 1, candidate; (candidate = keyrings.candidate); failures++) {
    try {
      await new EnrollClient({ ...candidate, ...server }, signal).join();
      keyrings.accept(candidate);
      log.info("enrolled", candidate.host);
    } catch (error) {
      if (error instanceof Rejected) keyrings.discard();
      if (error instanceof Rejected || options.once || signal.aborted) throw error;
      log.warn("could not enrol", describeError(error));
      await pause(backoff(SECOND, failures, options.interval), signal);
    }
  }
  if (server) keyrings.moveTo(server);
  const { enrolled } = keyrings;
  if (enrolled) return enrolled;
  throw new Failure(
    "NotEnrolled",
    `${options.folder} is not enrolled: add --url, and --code from "meshwarden enroll-code"`,
  );
}

function keeperFor(keyring: Keyring, options: AgentOptions): Keeper {
  const { folder, reload, log, signal } = options;
  const system = new System(log);
  const builtIn = ROLES[keyring.host.kind]({ ...options, keyring, system });
  const byCommand: Role["reload"] = async (before, after) => {
    const env = {
      MESHWARDEN_ACTION: before && !builtIn.needsRestart(before, after) ? "reload" : "restart",
      MESHWARDEN_CHANGED: changedFiles(before ?? {}, after).join(" "),
    };
    if (reload) await system.run(["sh", "-c", reload], { env });
  };
  const role =
    reload === undefined ? builtIn : { ...builtIn, reload: byCommand, resume: undefined, unitsOf: () => [] };
  return new Keeper({
    client: new EnrollClient(keyring, signal),
    shelf: new Shelf(folder),
    role,
    system,
    log,
  });
}

async function keepCurrent(keeper: Keeper, { once, interval, log, signal }: AgentOptions): Promise<void> {
  const giveUpAt = Date.now() + PENDING_LIMIT;
  for (let failures = 0, waits = 0; ;) {
    let delay = interval;
    try {
      const { state, message } = await keeper.sync();
      [failures, waits] = [0, state === "pending" ? waits + 1 : 0];
      if (once && waits > 0 && Date.now() >= giveUpAt)
        throw new Failure("Pending", `no bundle yet: ${message}`);
      if (once && keeper.problem) throw new Failure("NotLoaded", keeper.problem);
      if (once && waits === 0) return;
      if (waits === 4) log.info("waiting for the bundle", { why: message });
      if (waits > 0) delay = backoff(SECOND / 8, waits, once ? 2 * SECOND : interval);
    } catch (error) {
      if (once || signal.aborted) throw error;
      log.warn("the poll failed, and the files stay as they are", describeError(error));
      delay = backoff(interval, failures++, Math.max(interval, MAX_BACKOFF));
    }
    await pause(delay, signal);
  }
}

const backoff = (first: number, doublings: number, most: number) => Math.min(first * 2 ** doublings, most);

/** Only ever shorter, so that the interval is a bound on how late a host hears of a revocation. */
function pause(delay: number, signal: AbortSignal): Promise<void> {
  return sleep(delay * (1 - Math.random() / 5), undefined, { signal });
}
