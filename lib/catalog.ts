import { nebulaManifest } from "./nebula/manifest.ts";
import type { EndpointManifest, JobManifest } from "./reconcile/job.ts";
import { teleportManifest } from "./teleport/manifest.ts";
import { admissionManifest, auditManifest } from "./triggers/manifest.ts";
import { dyndnsManifest, wanManifest } from "./wan/manifest.ts";
import { wireguardManifest } from "./wireguard/manifest.ts";

/** Every job, as the webhooks and `connect` see it. */
export const manifests: readonly JobManifest[] = [
  nebulaManifest,
  wireguardManifest,
  teleportManifest,
  wanManifest,
];

export const endpoints: readonly EndpointManifest[] = [admissionManifest, auditManifest, dyndnsManifest];

export const functionNames: readonly string[] = [...endpoints, ...manifests].map(({ name }) => name);
