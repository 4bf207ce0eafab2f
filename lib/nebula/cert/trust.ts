import { shortDigest } from "../../common/digest.ts";
import type { Certificate } from "./types.ts";

/** Who signed a host and whom it trusts, as one value. Each step of a CA's rotation has its own. */
export function trustOf(issuer: string, trusted: readonly Certificate[]): string {
  return shortDigest([issuer, ...trusted.map(({ fingerprint }) => fingerprint).sort()].join());
}
