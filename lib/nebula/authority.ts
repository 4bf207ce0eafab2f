// A CA as Vault holds it: a transit key, and a record with its certificate.
import { Failure } from "../common/errors.ts";
import { timestamp } from "../common/time.ts";
import { stalled, type Halt } from "../reconcile/outcome.ts";
import type { Pass } from "../reconcile/pass.ts";
import { readRecord, writeRecord } from "../vault/kv.ts";
import { authorityPath, keyName, type Owner } from "../vault/paths.ts";
import { batchingSigner, ensureKey, type Signer, type TransitKey } from "../vault/transit.ts";
import { readCertificate, signCertificate } from "./cert/certificate.ts";
import { rawPublicKey } from "./cert/keys.ts";
import type { Certificate } from "./cert/types.ts";
import { validity } from "./policy.ts";
import { identityChange, identityOf, nebulaCA, type CASpec, type NebulaCA } from "./schema.ts";

const FORMAT = 1;
const KEY_TYPES = { Curve25519: "ed25519", P256: "ecdsa-p256" } as const;

interface AuthorityRecord {
  readonly format: number;
  readonly certificate: string;
  readonly key: TransitKey;
}

export interface Authority {
  readonly certificate: Certificate;
  readonly sign: Signer;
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
  return { certificate, sign: batchingSigner(pass.vault, record.key) };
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
  const record: AuthorityRecord = { format: FORMAT, certificate: certificate.pem, key };
  await writeRecord(pass.vault, authorityPath(owner), record, 0);
  return { certificate, sign };
}

/** Why the stored CA cannot serve this spec now. */
export function whyUnusable(
  { certificate }: Authority,
  spec: CASpec,
  name: string,
  now: number,
): Halt | undefined {
  const changed = identityChange(certificate, identityOf(spec, name));
  if (changed) return stalled("IdentityChanged", changed);
  if (now < certificate.notAfter) return undefined;
  return stalled(
    "Expired",
    `the CA expired at ${timestamp(certificate.notAfter)}: move its hosts to a new NebulaCA`,
  );
}
