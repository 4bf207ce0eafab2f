// What Vault holds of a host: the hash of its pending code, and the public keys that it enrolled with.
import type { KubeObject } from "../kube/resources.ts";
import type { VaultRules } from "../reconcile/job.ts";
import { GROUP } from "../reconcile/kind.ts";
import { waiting, type Halt } from "../reconcile/outcome.ts";
import type { Pass } from "../reconcile/pass.ts";
import type { Vault } from "../vault/client.ts";
import { readVersion, type Versioned, unreadable } from "../vault/kv.ts";
import { hostPath, KV_MOUNT, type Owner } from "../vault/paths.ts";
import type { PublicJwk } from "./protocol.ts";

const FORMAT = 1;

/** A backup keeps this annotation, where it loses the UID. An object made again from a manifest has neither. */
export const TIE = `${GROUP}/enrolment`;

/** Which object a code or an identity was given for. */
export interface Tie {
  readonly uid: string;
  readonly tie: string;
}

export interface Code extends Tie {
  readonly hash: string;
  readonly expiresAt: string;
}

export interface Identity extends Tie {
  /** A digest of `signingKey`. */
  readonly id: string;
  readonly signingKey: PublicJwk;
  /** The public halves of the host's own keys, by type. */
  readonly keys: Readonly<Record<string, string | undefined>>;
  readonly codeHash: string;
  readonly enrolledAt: string;
}

export interface HostRecord {
  readonly format: number;
  readonly code?: Code;
  readonly identity?: Identity;
}

/** An operator who deletes the record takes the host's identity away. */
export async function readHost(vault: Vault, host: Owner): Promise<Versioned<HostRecord>> {
  const { value, version = 0 } = (await readVersion<HostRecord>(vault, hostPath(host))) ?? {};
  if (value && value.format !== FORMAT) throw unreadable(hostPath(host));
  return { value: value ?? { format: FORMAT }, version };
}

export function isTiedTo({ metadata }: KubeObject, { uid, tie }: Tie): boolean {
  return metadata.uid === uid || metadata.annotations?.[TIE] === tie;
}

/** The identity that enrolled for this very object, if one has. */
export async function enrolledAs(
  pass: Pass,
  kind: string,
  object: KubeObject,
): Promise<Identity | undefined> {
  const { namespace = "", name } = object.metadata;
  const { identity } = (await readHost(pass.vault, { cluster: pass.cluster, namespace, kind, name })).value;
  return identity && isTiedTo(object, identity) ? identity : undefined;
}

export function enrolCommand(kind: string, { metadata }: KubeObject): string {
  return `meshwarden enroll-code ${kind}/${metadata.name} -n ${metadata.namespace}`;
}

export function notEnrolled(kind: string, object: KubeObject): Halt {
  return waiting(
    "NotEnrolled",
    `the host has not enrolled: give its agent the code from "${enrolCommand(kind, object)}"`,
  );
}

export function hostRules(kind: string, capabilities: readonly string[]): VaultRules {
  return {
    [`${KV_MOUNT}/data/${hostPath({ cluster: "+", namespace: "+", kind, name: "+" })}`]: { capabilities },
  };
}
