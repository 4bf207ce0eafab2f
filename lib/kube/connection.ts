import type { OutgoingHttpHeaders } from "node:http";
import type { Agent, RequestOptions } from "node:https";
// The package's index loads every generated API client, which would double a cold start.
import { KubeConfig } from "@kubernetes/client-node/dist/config.js";
import { eksToken, type EksCluster } from "../common/aws.ts";
import { Failure } from "../common/errors.ts";
import { openEndpoint, type Endpoint } from "../common/http.ts";
import { MINUTE } from "../common/time.ts";

/** How a function reaches a cluster. */
export interface Access {
  readonly server: string;
  /** PEM. Without it, the system's roots are trusted. */
  readonly ca?: string;
  readonly tlsServerName?: string;
  /** A service account's token, or else the EKS cluster that knows the function by its IAM role. */
  readonly token?: string;
  readonly eks?: EksCluster;
}

/**
 * Kept-alive connections to an API server. KubeConfig supplies the TLS settings and credentials;
 * its generated clients are not used because they open a connection for every call.
 */
export class Connection {
  readonly config: KubeConfig;
  readonly #eks?: EksCluster;
  #endpoint?: Endpoint;
  #headers?: { value: Promise<OutgoingHttpHeaders>; until: number };

  constructor(config: KubeConfig, eks?: EksCluster) {
    this.config = config;
    this.#eks = eks;
  }

  static fromAccess({ server, ca, tlsServerName, token, eks }: Access): Connection {
    const config = new KubeConfig();
    const caData = ca && Buffer.from(ca).toString("base64");
    config.loadFromClusterAndUser(
      { name: "cluster", server, caData, tlsServerName, skipTLSVerify: false },
      { name: "function", token },
    );
    return new Connection(config, eks);
  }

  /** The operator's own kubeconfig, found as kubectl finds it unless a file is named. */
  static fromKubeconfig({ file, context }: { file?: string; context?: string } = {}): Connection {
    const config = new KubeConfig();
    if (file) config.loadFromFile(file);
    else config.loadFromDefault();
    if (context) config.setCurrentContext(context);
    const cluster = config.getCurrentCluster();
    if (!cluster || cluster.server.startsWith("http:")) {
      throw new Failure(
        "BadSetting",
        "no cluster is selected: set KUBECONFIG, or name a context with --context",
      );
    }
    if (cluster.skipTLSVerify) {
      throw new Failure(
        "BadSetting",
        "the kubeconfig has insecure-skip-tls-verify: give certificate-authority instead",
      );
    }
    return new Connection(config);
  }

  async open(): Promise<{ endpoint: Endpoint; headers: OutgoingHttpHeaders }> {
    // Credential plugins hand out short-lived tokens, so ask again now and then.
    if (!this.#headers || Date.now() > this.#headers.until) {
      this.#headers = { value: this.#authenticate(), until: Date.now() + MINUTE };
    }
    const headers = await this.#headers.value;
    return { endpoint: this.#endpoint as Endpoint, headers };
  }

  async #authenticate(): Promise<OutgoingHttpHeaders> {
    const options: RequestOptions = {};
    await this.config.applyToHTTPSOptions(options);
    if (!this.#endpoint) {
      const { server = "", proxyUrl } = this.config.getCurrentCluster() ?? {};
      const { ca, cert, key, servername } = options;
      const direct = openEndpoint(server, "the API server's address", { ca, cert, key, servername });
      this.#endpoint = proxyUrl ? { ...direct, agent: options.agent as Agent } : direct;
    }
    if (this.#eks) return { authorization: `Bearer ${eksToken(this.#eks, process.env)}` };
    return options.headers as OutgoingHttpHeaders;
  }
}
