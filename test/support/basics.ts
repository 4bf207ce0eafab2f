import { spawn } from "node:child_process";
import { mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";

export const ROOT = fileURLToPath(new URL("../..", import.meta.url));

/** Seeded, so that a property test does the same on every run. */
export const SEEDED = { seed: 20_260_101, numRuns: 200 };

const folders = [];
process.on("exit", () => folders.forEach((folder) => rmSync(folder, { recursive: true, force: true })));

export function scratch() {
  folders.push(mkdtempSync(join(tmpdir(), "meshwarden-test-")));
  return folders.at(-1);
}

export async function until(what, probe, seconds = 30) {
  for (const end = Date.now() + seconds * 1000; Date.now() < end; await sleep(25)) {
    const result = await probe();
    if (result) return result;
  }
  throw new Error(`timed out waiting for ${what}`);
}

/** The developer's own cluster, Vault and AWS account must be out of a test's reach. */
export function cleanEnv(extra = {}) {
  const inherited = Object.entries(process.env).filter(
    ([name]) => !/^(VAULT_|AWS_|KUBECONFIG|INIT_CWD|NODE_TEST|MESHWARDEN_(?!CACHE))/.test(name),
  );
  return {
    ...Object.fromEntries(inherited),
    KUBECONFIG: "/dev/null",
    AWS_EC2_METADATA_DISABLED: "true",
    AWS_ACCESS_KEY_ID: "test",
    AWS_SECRET_ACCESS_KEY: "test",
    AWS_ENDPOINT_URL: "http://127.0.0.1:1",
    SLS_TELEMETRY_DISABLED: "1",
    ...extra,
  };
}

/** Starts a program. `done` resolves to its code and output; `output` fills as it runs. */
export function start(command, args, { env = {}, input = "", cwd = ROOT, detached = false } = {}) {
  const child = spawn(command, args, { cwd, env: cleanEnv(env), detached });
  const output = { stdout: "", stderr: "" };
  child.stdout.on("data", (part) => (output.stdout += part));
  child.stderr.on("data", (part) => (output.stderr += part));
  child.stdin.on("error", () => {}).end(input);
  const done = new Promise((resolve, reject) => {
    child.on("error", reject).on("close", (code) => resolve({ code, ...output }));
  });
  return { child, output, done };
}

export const exec = (command, args, options) => start(command, args, options).done;

export const startCli = (args, options) =>
  start(process.execPath, [process.env.TEST_CLI ?? join(ROOT, "lib/cli/main.ts"), ...args], options);

export const cli = (args, options) => startCli(args, options).done;

/** The processes whose command line mentions `text`, such as a stack's folder. */
export function processesNaming(text) {
  return readdirSync("/proc").filter((pid) => {
    try {
      return /^\d+$/.test(pid) && readFileSync(`/proc/${pid}/cmdline`, "utf8").includes(text);
    } catch {
      return false;
    }
  });
}
