// A CA as Vault holds it: a transit key, and a record with its certificate.
import { listClaims } from "../addresses/book.ts";
import { Failure } from "../common/errors.ts";
import { timestamp } from "../common/time.ts";
import { GROUP } from "../reconcile/kind.ts";
import { stalled, type Halt } from "../reconcile/outcome.ts";
import type { Pass } from "../reconcile/pass.ts";
import { readOwn } from "../reconcile/outputs.ts";
import { readRecord, writeRecord } from "../vault/kv.ts";
import { authorityPath, keyName, type Owner } from "../vault/paths.ts";
import { batchingSigner, ensureKey, type Signer, type TransitKey } from "../vault/transit.ts";
import { readCertificate, signCertificate } from "./cert/certificate.ts";
import { rawPublicKey } from "./cert/keys.ts";
import type { Certificate } from "./cert/types.ts";
import { claimRules, poolOf } from "./ledger.ts";
import { meshOutput } from "./mesh.ts";
import { validity } from "./policy.ts";
import { identityChange, identityOf, nebulaCA, type CASpec, type NebulaCA } from "./schema.ts";

const FORMAT = 1;
const ACCEPT_LOST_HISTORY = `${GROUP}/acceptLostHistory`;
const KEY_TYPES = { Curve25519: "ed25519", P256: "ecdsa-p256" } as const;

interface AuthorityRecord {
  readonly format: number;
  readonly certificate: string;
  readonly key: TransitKey;
  readonly namespaceUid?: string;
}

export interface Authority {
  readonly certificate: Certificate;
  readonly sign: Signer;
  /** Of the namespace in which it was made. */
  readonly namespaceUid?: string;
}

function ownerOf({ cluster }: Pass, { metadata }: NebulaCA): Owner {
  return { cluster, namespace: metadata.namespace ?? "", kind: nebulaCA.kind, name: metadata.name };
}

export async function readAuthority(pass: Pass, ca: NebulaCA): Promise<Authority | undefined> {
  const path = authorityPath(ownerOf(pass, ca));
  const record = (await readRecord<Partial<AuthorityRecord>>(pass.vault, path))?.value;
  if (!record) return undefined;
  const certificate = record.format === FORMAT && readCertificate(record.certificate ?? "");
  if (!certificate || !record.key) {
    throw new Failure(
      "AuthorityUnreadable",
      `the Vault record ${path} is damaged, or from a newer meshwarden`,
    );
  }
  return { certificate, sign: batchingSigner(pass.vault, record.key), namespaceUid: record.namespaceUid };
}

/** Racers share one key, and check-and-set lets one certificate win. */
export async function createAuthority(pass: Pass, ca: NebulaCA, spec: CASpec): Promise<Authority> {
  const owner = ownerOf(pass, ca);
  const type = KEY_TYPES[spec.curve];
  const { key, publicKey } = await ensureKey(pass.vault, keyName(owner, type), type);
  const sign = batchingSigner(pass.vault, key);
  const certificate = await signCertificate(
    {
      ...identityOf(spec, owner.name),
      ...validity(pass.now(), spec.duration),
      publicKey: rawPublicKey(publicKey),
      isCA: true,
      issuer: "",
      groups: [],
      unsafeNetworks: [],
    },
    sign,
  );
  const namespaceUid = await pass.uidOf(owner.namespace);
  const record: AuthorityRecord = { format: FORMAT, certificate: certificate.pem, key, namespaceUid };
  await writeRecord(pass.vault, authorityPath(owner), record, 0);
  return { certificate, sign, namespaceUid };
}

/** Why the stored CA cannot serve this object now. */
export async function whyUnusable(
  pass: Pass,
  ca: NebulaCA,
  spec: CASpec,
  authority: Authority,
): Promise<Halt | undefined> {
  const { certificate } = authority;
  const changed = identityChange(certificate, identityOf(spec, ca.metadata.name));
  if (changed) return stalled("IdentityChanged", changed);
  if (pass.now() >= certificate.notAfter) {
    return stalled(
      "Expired",
      `the CA expired at ${timestamp(certificate.notAfter)}: move its hosts to a new NebulaCA`,
    );
  }
  if (!(await hasLostHistory(pass, ca, authority))) return undefined;
  const cause =
    "the CA's namespace was deleted, and with it the record of its certificates, so revoked hosts would get in again";
  const fix = `restore a backup; or delete this object and run "${purgeCommand(pass, ca)}" for a new CA; or annotate it ${ACCEPT_LOST_HISTORY}=true`;
  return stalled("HistoryLost", `${cause}: ${fix}`);
}

/** Vault outlives a namespace, but the claims and the blocklist do not. */
async function hasLostHistory(
  pass: Pass,
  { metadata }: NebulaCA,
  { namespaceUid }: Authority,
): Promise<boolean> {
  const { namespace = "", name, annotations } = metadata;
  if (namespaceUid === (await pass.uidOf(namespace)) || annotations?.[ACCEPT_LOST_HISTORY] === "true")
    return false;
  if (await readOwn(pass, meshOutput(namespace, name))) return false;
  return !(await listClaims(pass.kube, claimRules, namespace)).some(({ spec }) => spec.pool === poolOf(name));
}

export function purgeCommand({ cluster }: Pass, { metadata: { namespace, name } }: NebulaCA): string {
  return `meshwarden purge NebulaCA/${name} -n ${namespace} --cluster ${cluster}`;
}
