import { edgeNode } from "../edge/schema.ts";
import { CONFIG_MAPS, SECRETS, SERVICES } from "../kube/resources.ts";
import { nebulaNode } from "../nebula/schema.ts";
import type { ClusterRights, EndpointManifest } from "../reconcile/job.ts";
import { RELAY, vpnConfig } from "../wireguard/schema.ts";
import { hostRules } from "./enrolment.ts";

const kinds = [nebulaNode, vpnConfig, edgeNode];

/** It writes no spec and no Secret, and cannot sign. */
export const enrollManifest: EndpointManifest & ClusterRights = {
  name: "enroll",
  routes: ["POST /enroll/{action}"],
  kinds,
  clusterRules: [],
  namespaceRules: [
    { apiGroups: [""], resources: [SECRETS.plural, CONFIG_MAPS.plural], verbs: ["get"] },
    { apiGroups: [""], resources: [SERVICES.plural], resourceNames: [RELAY], verbs: ["get"] },
  ],
  vaultRules: Object.assign(
    {},
    ...[...kinds, SERVICES].map(({ kind }) => hostRules(kind, ["read", "update"])),
  ),
};
