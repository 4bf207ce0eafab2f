import { chmodSync, readFileSync, renameSync, writeFileSync } from "node:fs";

export function readIfPresent(path: string): Buffer | undefined {
  try {
    return readFileSync(path);
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === "ENOENT") return undefined;
    throw error;
  }
}

/** Replaces a file in one step, for its owner's eyes only. One that has this content already is not touched. */
export function writePrivate(path: string, content: string | Uint8Array): void {
  if (readIfPresent(path)?.equals(Buffer.from(content))) return;
  const draft = `${path}.draft`;
  writeFileSync(draft, content, { mode: 0o600, flush: true });
  chmodSync(draft, 0o600);
  renameSync(draft, path);
}
