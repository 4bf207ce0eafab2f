import type { Kube } from "../kube/client.ts";
import { SECRETS } from "../kube/resources.ts";

/** The versions of a namespace's Secrets, so that a pass over many objects reads only those that changed. */
export class SecretIndex {
  readonly #list: () => Promise<Map<string, string | undefined>>;
  #wanted = false;
  #versions?: Promise<Map<string, string | undefined>>;

  constructor(kube: Kube, namespace: string) {
    this.#list = () => kube.versions(SECRETS, namespace);
  }

  expectMany(): void {
    this.#wanted = true;
  }

  /** A Secret's version when listed, "absent", or undefined in a pass too small to list. */
  async versionOf(name: string): Promise<string | undefined> {
    if (!this.#wanted) return undefined;
    return (await (this.#versions ??= this.#list())).get(name) ?? "absent";
  }
}
