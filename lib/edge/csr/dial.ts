// A connection to an edge cluster. Whoever runs its master is a tenant, and gets only so much of our time and memory.
import { setMaxListeners } from "node:events";
import type { Agent } from "node:http";
import { Failure } from "../../common/errors.ts";
import { MINUTE, SECOND } from "../../common/time.ts";
import { Kube } from "../../kube/client.ts";
import { Connection } from "../../kube/connection.ts";
import type { Pass } from "../../reconcile/pass.ts";
import type { Authorities } from "../pki/certificate.ts";
import { issueLeaf } from "../pki/leaves.ts";
import { adminProfile } from "../pki/profiles.ts";

const CERTIFICATE_LIFE = 5 * MINUTE;
const MAX_SECONDS = 15;
const MAX_MEGABYTES = 16;

export interface Line {
  readonly kube: Kube;
  /** Aborts once the cluster has had its share. */
  readonly spent: AbortSignal;
  close(): void;
}

/** Trusts only the cluster's own TLS CA. The key of our certificate never leaves this invocation. */
export async function dial(pass: Pass, server: string, authorities: Authorities): Promise<Line> {
  const terms = { authorities, duration: CERTIFICATE_LIFE, now: pass.now() };
  const { certificate, key } = await issueLeaf(adminProfile("csr"), terms);
  const connection = Connection.fromAccess({
    server,
    ca: authorities.tls.certificate.pem,
    cert: certificate.pem,
    key,
  });
  const { agent } = (await connection.open()).endpoint;

  const share = new AbortController();
  const giveUp = (why: string) => share.abort(new Failure("Unreachable", `${server} ${why}`));
  const timer = setTimeout(() => giveUp(`took over ${MAX_SECONDS} s`), MAX_SECONDS * SECOND);
  watchIntake(agent, MAX_MEGABYTES * 1e6, () => giveUp(`sent over ${MAX_MEGABYTES} MB`));
  const signal = AbortSignal.any([pass.signal, share.signal]);
  setMaxListeners(0, signal);
  return {
    kube: new Kube(connection, { signal, dryRun: pass.dryRun }),
    spent: share.signal,
    close() {
      clearTimeout(timer);
      // Also ends a listing that is still running beside one that failed.
      giveUp("was left");
      agent.destroy();
    },
  };
}

function watchIntake(agent: Agent, limit: number, exceeded: () => void): void {
  const connect = agent.createConnection.bind(agent);
  let bytes = 0;
  agent.createConnection = (...args) =>
    connect(...args)?.on("data", (part: Buffer) => {
      bytes += part.length;
      if (bytes > limit) exceeded();
    });
}
