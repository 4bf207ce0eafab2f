import { enrollManifest } from "./hosts/manifest.ts";
import { csrManifest, edgeManifest } from "./edge/manifest.ts";
import { nebulaManifest } from "./nebula/manifest.ts";
import type { ClusterRights, EndpointManifest, JobManifest } from "./reconcile/job.ts";
import { teleportManifest } from "./teleport/manifest.ts";
import { admissionManifest, auditManifest } from "./triggers/manifest.ts";
import { dyndnsManifest, wanManifest } from "./wan/manifest.ts";
import { wireguardManifest } from "./wireguard/manifest.ts";

/** Every job, as the webhooks and `connect` see it. */
export const manifests: readonly JobManifest[] = [
  nebulaManifest,
  wireguardManifest,
  edgeManifest,
  csrManifest,
  teleportManifest,
  wanManifest,
];

export const endpoints: readonly EndpointManifest[] = [
  admissionManifest,
  auditManifest,
  dyndnsManifest,
  enrollManifest,
];

/** The functions that have an identity in each cluster. */
export const clusterUsers: readonly ClusterRights[] = [...manifests, enrollManifest];

export const functionNames: readonly string[] = [...endpoints, ...manifests].map(({ name }) => name);
