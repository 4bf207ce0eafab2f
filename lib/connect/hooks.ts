// What makes an API server call the two webhooks.
import { manifests } from "../catalog.ts";
import { uniqueBy } from "../common/collections.ts";
import { groupOf, type Resource } from "../kube/resources.ts";
import { subjectsOf, usersOf } from "../reconcile/job.ts";
import { GROUP } from "../reconcile/kind.ts";
import type { FunctionsAddress } from "../reconcile/pass.ts";
import { AUDIT_VERBS, watchesOf } from "../triggers/audit.ts";
import { declaredKinds } from "./crds.ts";
import type { Wanted } from "./rbac.ts";

export const VALIDATING_WEBHOOKS: Resource = {
  apiVersion: "admissionregistration.k8s.io/v1",
  kind: "ValidatingWebhookConfiguration",
  plural: "validatingwebhookconfigurations",
};

export interface HookTarget extends FunctionsAddress {
  readonly cluster: string;
  readonly token: string;
}

const OWN_USERS = manifests.flatMap(({ name }) => usersOf(name));

const base64 = (text: string | undefined) => text && Buffer.from(text).toString("base64");

export function admissionHook({ url, ca, cluster, token }: HookTarget): Wanted {
  const ownUsers = JSON.stringify(OWN_USERS);
  const webhook = (name: string, rule: object, conditions: object[] = []) => ({
    name: `${name}.${GROUP}`,
    admissionReviewVersions: ["v1"],
    clientConfig: { url: `${url}/admission/${cluster}/${token}`, caBundle: base64(ca) },
    rules: [{ apiVersions: ["*"], operations: ["CREATE", "UPDATE", "DELETE"], ...rule }],
    matchConditions: [
      { name: "not-our-own-writes", expression: `!(request.userInfo.username in ${ownUsers})` },
      ...conditions,
    ],
    failurePolicy: "Ignore",
    timeoutSeconds: 3,
    sideEffects: "NoneOnDryRun",
  });
  const own = webhook("admission", {
    apiGroups: [GROUP],
    resources: declaredKinds.map(({ plural }) => plural),
  });
  const watched = manifests.flatMap(({ watches }) => watches.filter(({ admission }) => admission));
  const others = watched.map((watch) => {
    const { resource, verbs, name } = watch;
    const rule = {
      apiGroups: [groupOf(resource)],
      resources: subjectsOf(watch),
      operations: verbs.map((verb) => verb.toUpperCase()),
    };
    // The API server checks the name itself, so no other Service or ConfigMap ever waits for us.
    const expression = `(object == null ? oldObject : object).metadata.name == "${name}"`;
    return webhook(
      `${name ?? "any"}.${resource.plural}`,
      rule,
      name ? [{ name: "only-this-name", expression }] : [],
    );
  });
  return [
    VALIDATING_WEBHOOKS,
    { metadata: { name: "meshwarden" }, webhooks: [own, ...uniqueBy(others, ({ name }) => name)] },
  ];
}

export function auditPolicy(namespaces: readonly string[] | undefined): object {
  const watches = manifests.flatMap(watchesOf).map((watch) => ({
    level: "Metadata",
    verbs: watch.verbs.flatMap((verb) => AUDIT_VERBS[verb]),
    resources: [{ group: groupOf(watch.resource), resources: subjectsOf(watch) }],
    // Our own kinds are watched everywhere, so that one in another namespace is told why it is not served.
    namespaces:
      groupOf(watch.resource) === GROUP || watch.resource.clusterScoped
        ? undefined
        : namespaces && [...namespaces],
  }));
  return {
    apiVersion: "audit.k8s.io/v1",
    kind: "Policy",
    omitStages: ["RequestReceived"],
    rules: [
      { level: "None", users: OWN_USERS },
      ...new Map(watches.map((rule) => [JSON.stringify(rule), rule])).values(),
    ],
  };
}

export function auditKubeconfig({ url, ca, cluster, token }: HookTarget): object {
  return kubeconfig("meshwarden", `${url}/audit/${cluster}`, ca, token);
}

export function kubeconfig(name: string, server: string, ca: string | undefined, token: string): object {
  return {
    apiVersion: "v1",
    kind: "Config",
    clusters: [{ name, cluster: { server, "certificate-authority-data": base64(ca) } }],
    users: [{ name, user: { token } }],
    contexts: [{ name, context: { cluster: name, user: name } }],
    "current-context": name,
  };
}

export const AUDIT_POLICY_FILE = "audit-policy.yaml";
export const AUDIT_KUBECONFIG_FILE = "audit-webhook.kubeconfig";

export function auditFlags(folder: string): string[] {
  return [
    `--audit-policy-file=${folder}/${AUDIT_POLICY_FILE}`,
    `--audit-webhook-config-file=${folder}/${AUDIT_KUBECONFIG_FILE}`,
    // Blocking mode would hang every client while the functions are down.
    "--audit-webhook-mode=batch",
    // The default of 30 s is the delay before a worker hears of a write.
    "--audit-webhook-batch-max-wait=100ms",
  ];
}
