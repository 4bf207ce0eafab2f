// An EdgeCluster with an endpoint: we reach it, approve its kubelets' requests and sign them.
import { setMaxListeners } from "node:events";
import { KubeConfig } from "@kubernetes/client-node/dist/config.js";
import { Failure } from "../../common/errors.ts";
import { MINUTE, SECOND } from "../../common/time.ts";
import { Kube } from "../../kube/client.ts";
import { Connection } from "../../kube/connection.ts";
import { CSRS } from "../../kube/resources.ts";
import type { Reconciler } from "../../reconcile/converge.ts";
import { checkObject } from "../../reconcile/kind.ts";
import { UNCHANGED, waiting, type Outcome } from "../../reconcile/outcome.ts";
import type { Pass } from "../../reconcile/pass.ts";
import { whyExpired } from "../authorities.ts";
import { CLIENT_SIGNER, SERVING_SIGNER } from "../manifest.ts";
import type { Authorities } from "../pki/certificate.ts";
import { certify, issueLeaf } from "../pki/leaves.ts";
import { adminProfile, kubeletProfiles } from "../pki/profiles.ts";
import { CLUSTER_NOT_READY } from "../plan.ts";
import { edgeCluster, type ClusterSpec, type EdgeCluster } from "../schema.ts";
import { Tenant } from "../tenant.ts";
import { workThrough, type Desk } from "./desk.ts";
import { judgeByInventory } from "./inventory.ts";

const VISIT = 5 * MINUTE;
/** A site that is down, or that answers slowly on purpose, must not use up the others' time. */
const PATIENCE = 15 * SECOND;

export function remoteReconciler(pass: Pass): Reconciler<EdgeCluster> {
  const { apiVersion, kind, plural } = edgeCluster;
  return {
    // Its status is the `edge` function's, so our problems with it become Events.
    kind: { apiVersion, kind, plural },
    skips: (object) => !edgeCluster.spec.safeParse(object.spec).data?.endpoint,
    reconcile: (object) => visit(pass, object),
  };
}

async function visit(pass: Pass, object: EdgeCluster): Promise<Outcome> {
  const { namespace = "", name } = object.metadata;
  const checked = checkObject(edgeCluster, object);
  const server = checked.problem === undefined && checked.value.endpoint?.url;
  if (!server) return UNCHANGED;
  const tenant = new Tenant(pass, namespace);
  const authorities = await tenant.authorities(name);
  if (!authorities) return waiting(CLUSTER_NOT_READY, `EdgeCluster ${name} has no CAs yet: see its status`);
  const expired = whyExpired(authorities, tenant.refOf(name), pass.now());
  if (expired) return expired;

  const connection = await connectTo(server, authorities, pass.now());
  const patience = AbortSignal.timeout(PATIENCE);
  const kube = new Kube(connection, { signal: anyOf(pass.signal, patience), dryRun: pass.dryRun });
  try {
    const outOfTime = () => patience.aborted || pass.outOfTime();
    await workThrough({ ...pass, outOfTime }, deskOf(tenant, name, checked.value, authorities, kube));
    return UNCHANGED;
  } catch (error) {
    const isDown = error instanceof Failure && error.reason === "Unreachable";
    if (!isDown && (pass.signal.aborted || !patience.aborted)) throw error;
    // Ordinary for a site that is not up yet.
    const cause = isDown ? error.message : `${server} did not answer in time`;
    return waiting("EndpointUnreachable", `spec.endpoint: ${cause}`);
  } finally {
    (await connection.open()).endpoint.agent.destroy();
  }
}

function anyOf(...signals: AbortSignal[]): AbortSignal {
  const signal = AbortSignal.any(signals);
  setMaxListeners(0, signal);
  return signal;
}

/** Trusts only the cluster's own TLS CA. The key of our certificate never leaves this invocation. */
async function connectTo(server: string, authorities: Authorities, now: number): Promise<Connection> {
  const { certificate, key } = await issueLeaf(adminProfile("csr"), { authorities, duration: VISIT, now });
  const base64 = (pem: string) => Buffer.from(pem).toString("base64");
  const config = new KubeConfig();
  config.loadFromClusterAndUser(
    { name: "edge", server, caData: base64(authorities.tls.certificate.pem), skipTLSVerify: false },
    { name: "csr", certData: base64(certificate.pem), keyData: base64(key) },
  );
  return new Connection(config);
}

function deskOf(tenant: Tenant, name: string, spec: ClusterSpec, authorities: Authorities, kube: Kube): Desk {
  const { namespace, pass } = tenant;
  return {
    kube,
    signers: [CLIENT_SIGNER, SERVING_SIGNER],
    target: { kind: edgeCluster.kind, namespace, name },
    subjectOf: (request) => ({ kind: CSRS.kind, namespace, name: `${name}/${request}` }),
    judge: (application) => judgeByInventory(tenant, name, application),
    // Only the key and the checked names come from the request.
    sign({ node, serving, dnsNames, addresses, publicKey }) {
      const profile = kubeletProfiles(node, [...dnsNames, ...addresses])[
        serving ? "kubelet-tls" : "kubelet-api"
      ];
      return certify(profile, publicKey, { authorities, duration: spec.nodeDuration, now: pass.now() });
    },
  };
}
