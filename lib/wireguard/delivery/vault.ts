import { stalled } from "../../reconcile/outcome.ts";
import { destroyRecord, keepOneVersion, readVersion, writeRecord } from "../../vault/kv.ts";
import { publishedPath } from "../../vault/paths.ts";
import { CONFIG_FILE, vpnConfig } from "../schema.ts";
import type { Sender, Store, VaultDestination } from "./store.ts";

async function read({ pass, namespace, name }: Sender, destination: VaultDestination) {
  const path = publishedPath(pass.cluster, namespace, destination.path);
  const { value, version = 0 } = (await readVersion<Record<string, unknown>>(pass.vault, path)) ?? {};
  const owner = `${vpnConfig.kind}/${name}`;
  return { path, value, version, owner, foreign: !!value && value.owner !== owner };
}

/** The owner is part of the record, so check-and-set decides who has a path. */
export const vaultStore: Store<VaultDestination> = {
  async put(sender, destination, config) {
    const { path, value, version, owner, foreign } = await read(sender, destination);
    if (foreign) {
      const whose =
        typeof value?.owner === "string" ? `belongs to ${value.owner}` : "was not written by meshwarden";
      return stalled("PathTaken", `spec.deliverTo.vault.path: ${destination.path} ${whose}: choose another`);
    }
    if (value?.[CONFIG_FILE] === config) return false;
    if (sender.pass.dryRun) return true;
    await keepOneVersion(sender.pass.vault, path);
    await writeRecord(sender.pass.vault, path, { [CONFIG_FILE]: config, owner }, version);
    return true;
  },

  async remove(sender, destination) {
    const { path, version, foreign } = await read(sender, destination);
    if (foreign) return false;
    if (!sender.pass.dryRun) await destroyRecord(sender.pass.vault, path);
    return version > 0;
  },
};

export async function deliveredToVault(
  sender: Sender,
  destination: VaultDestination,
): Promise<string | undefined> {
  const { value, foreign } = await read(sender, destination);
  const config = value?.[CONFIG_FILE];
  return !foreign && typeof config === "string" ? config : undefined;
}
