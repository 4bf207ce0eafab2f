import { nebulaManifest } from "./nebula/manifest.ts";
import type { JobManifest } from "./reconcile/job.ts";
import { teleportManifest } from "./teleport/manifest.ts";
import { wireguardManifest } from "./wireguard/manifest.ts";

/** Every job, as the webhooks and `connect` see it. */
export const manifests: readonly JobManifest[] = [nebulaManifest, wireguardManifest, teleportManifest];

export const WEBHOOKS = ["admission", "audit"] as const;

export const functionNames: readonly string[] = [...WEBHOOKS, ...manifests.map(({ name }) => name)];
