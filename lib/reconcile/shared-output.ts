import { Conflict } from "../common/errors.ts";
import type { DataObject } from "../kube/resources.ts";
import { Halt } from "./outcome.ts";
import { publish, refuseForeign, type Files, type Output } from "./outputs.ts";
import type { Pass } from "./pass.ts";

const MAX_ROUNDS = 8;

/** Reads the sources afresh and gives the whole content, or undefined to leave things as they are. */
export type Render = (existing: DataObject | undefined) => Promise<Files | Halt | undefined>;

export type Rebuilt = DataObject | Halt | undefined;

/** An output that many objects feed. It is rebuilt whole, and callers that overlap share a rebuild. */
export class SharedOutput {
  readonly #rebuild: () => Promise<Rebuilt>;
  #latest?: Promise<Rebuilt>;
  #outdated = true;

  constructor(pass: Pass, output: Output, render: Render) {
    this.#rebuild = async () => {
      let wrote: DataObject | undefined;
      // Its version is read before the sources, so a rival with newer sources makes our write fail.
      // A rival that found nothing to write does not, so after a write we look again.
      for (let round = 0; round < MAX_ROUNDS; round++) {
        const existing = await pass.kube.get<DataObject>(output.resource, output);
        const files = refuseForeign(output, existing) ?? (await render(existing));
        if (!files || files instanceof Halt) return files;
        try {
          const stored = await publish(pass, output, existing, files);
          if (stored === existing || pass.dryRun) return stored;
          wrote = stored;
        } catch (error) {
          if (!(error instanceof Conflict)) throw error;
        }
      }
      // Our change is in. Whoever keeps changing the sources rebuilds too.
      if (wrote) return wrote;
      throw new Conflict(`${output.resource.kind} ${output.name} keeps changing`);
    };
  }

  /** Says that a source has changed since the last rebuild began. */
  touch(): void {
    this.#outdated = true;
  }

  /** Resolves once a rebuild that began after the last `touch` has ended. */
  async flush(): Promise<Rebuilt> {
    const running = this.#latest;
    if (running && !this.#outdated) return running;
    await running?.catch(() => undefined);
    // Several callers may have queued behind one rebuild: the first runs the next, and the rest share it.
    if (this.#latest === running) {
      this.#outdated = false;
      this.#latest = this.#rebuild();
    }
    return this.#latest;
  }
}
