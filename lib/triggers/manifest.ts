import { ANY_CLUSTER, tokenHashPath } from "../edge/paths.ts";
import type { EndpointManifest } from "../reconcile/job.ts";
import { KV_MOUNT, webhookPath } from "../vault/paths.ts";

const vaultRules = { [`${KV_MOUNT}/data/${webhookPath("+")}`]: { capabilities: ["read"] } };

export const admissionManifest: EndpointManifest = {
  name: "admission",
  // The second, so that a missing token is told so.
  routes: ["POST /admission/{cluster}/{token}", "POST /admission/{cluster}"],
  vaultRules,
};

export const auditManifest: EndpointManifest = {
  name: "audit",
  routes: ["POST /audit/{cluster}", "POST /audit/{cluster}/edge/{namespace}/{name}"],
  vaultRules: {
    ...vaultRules,
    [`${KV_MOUNT}/data/${tokenHashPath(ANY_CLUSTER)}`]: { capabilities: ["read"] },
  },
};
