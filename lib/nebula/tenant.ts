import { Holders } from "../addresses/survey.ts";
import { remember } from "../common/collections.ts";
import { confirm } from "../reconcile/converge.ts";
import { Halt } from "../reconcile/outcome.ts";
import type { Pass } from "../reconcile/pass.ts";
import { itemOf } from "../reconcile/select.ts";
import type { SharedOutput } from "../reconcile/shared-output.ts";
import { loadIssuer, type Issuer } from "./issuer.ts";
import { caOfPool, claimRules, type Ledger, type NodeClaim } from "./ledger.ts";
import { sharedMesh } from "./mesh.ts";
import { nebulaCA } from "./schema.ts";

/** What the CAs and hosts of one namespace share during one pass. */
export class Tenant extends Holders<Ledger> {
  /** CAs that a dry run would have made. */
  readonly plannedCAs = new Set<string>();
  /** Set when an address was let go, which a stalled host may be waiting for. */
  freedAddress = false;
  readonly #issuers = new Map<string, Promise<Issuer | Halt>>();
  readonly #meshes = new Map<string, SharedOutput>();

  constructor(pass: Pass, namespace: string) {
    super(pass, namespace, claimRules);
  }

  /** With `fresh`, a CA that was not ready is looked at again. */
  async issuer(caName: string, fresh: boolean): Promise<Issuer | Halt> {
    const kept = this.#issuers.get(caName);
    if (fresh && (await kept) instanceof Halt) this.#issuers.delete(caName);
    return remember(this.#issuers, caName, () => loadIssuer(this.pass, this.namespace, caName));
  }

  /** Throws a Conflict if the CA's spec has changed since it was read. */
  async confirmIssuer({ object }: Issuer): Promise<void> {
    await confirm(this.pass, nebulaCA, itemOf(object)).catch((error) => {
      this.#issuers.delete(object.metadata.name);
      throw error;
    });
  }

  mesh(caName: string): SharedOutput {
    return remember(this.#meshes, caName, () => sharedMesh(this.pass, this.namespace, caName));
  }

  /** Marks the meshes of these claims as outdated. The function it returns brings them up to date. */
  touchMeshes(claims: readonly NodeClaim[]): () => Promise<Halt | undefined> {
    const meshes = [...new Set(claims.map(({ spec }) => this.mesh(caOfPool(spec.pool))))];
    for (const mesh of meshes) mesh.touch();
    return async () =>
      (await Promise.all(meshes.map((mesh) => mesh.flush()))).find((built) => built instanceof Halt);
  }
}

export type Tenants = (namespace: string | undefined) => Tenant;
