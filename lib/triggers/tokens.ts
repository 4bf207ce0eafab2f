import { timingSafeEqual } from "node:crypto";
import { sha256 } from "../common/digest.ts";
import { isDnsLabel } from "../common/fields.ts";
import { SECOND } from "../common/time.ts";
import type { Vault } from "../vault/client.ts";
import { readRecord } from "../vault/kv.ts";
import { webhookPath } from "../vault/paths.ts";

/** SHA-256 of each token, in hex. */
export interface WebhookRecord {
  readonly current: string;
  readonly previous?: string;
}

const TRUST_FOR = 30 * SECOND;
// A stranger's guesses cost Vault at most one read a second for each cluster.
const REFUSE_FOR = SECOND;
const VAULT_LIMIT = 2 * SECOND;
const MAX_CLUSTERS = 1000;

export type Authenticate = (cluster: string, token: string) => Promise<boolean>;

export function tokenChecker(vault: () => Vault, now: () => number): Authenticate {
  const cache = new Map<string, { readAt: number; hashes: Promise<string[]> }>();

  async function read(cluster: string): Promise<string[]> {
    const record = await readRecord<WebhookRecord>(
      vault().until(AbortSignal.timeout(VAULT_LIMIT)),
      webhookPath(cluster),
    );
    return [record?.value.current, record?.value.previous].filter((hash) => hash !== undefined);
  }

  async function matches(cluster: string, hash: Buffer, maxAge: number): Promise<boolean> {
    let entry = cache.get(cluster);
    if (!entry || now() - entry.readAt >= maxAge) {
      if (cache.size >= MAX_CLUSTERS) cache.clear();
      cache.set(cluster, (entry = { readAt: now(), hashes: read(cluster) }));
      entry.hashes.catch(() => cache.delete(cluster));
    }
    return (await entry.hashes).some(
      (known) => known.length === hash.length && timingSafeEqual(Buffer.from(known), hash),
    );
  }

  return async (cluster, token) => {
    if (!token || !isDnsLabel(cluster)) return false;
    const hash = Buffer.from(sha256(token));
    return (await matches(cluster, hash, TRUST_FOR)) || matches(cluster, hash, REFUSE_FOR);
  };
}
