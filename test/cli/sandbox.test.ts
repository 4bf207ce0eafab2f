import assert from "node:assert/strict";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { parseEnv } from "node:util";
import { locate } from "../../lib/tooling/install.js";
import { kubectl } from "../../lib/tooling/programs.js";
import { cli, exec, processesNaming, ROOT, scratch, start, startCli, until } from "../support/basics.ts";

const stackIn = (dir) => processesNaming(join(dir, "state"));
const npmSandbox = (dir) =>
  start("npm", ["--silent", "start", "--", "sandbox", "--dir", dir], { detached: true });

test("the sandbox serves kubectl and invoke, holds its folder, and leaves nothing after Ctrl-C", async (t) => {
  const dir = scratch();
  const sandbox = npmSandbox(dir);
  t.after(() => sandbox.child.kill("SIGTERM"));
  await until("the env file", () => existsSync(join(dir, "env")), 120);
  const env = parseEnv(readFileSync(join(dir, "env"), "utf8"));
  const run = (...args) =>
    exec(join(locate(kubectl), "kubectl"), ["--cache-dir", scratch(), ...args], { env });
  assert.equal((await run("apply", "-f", join(ROOT, "docs/examples/fleet.yaml"))).code, 0);
  assert.equal((await run("wait", "-n", "example", "--for=condition=Ready", "nebulanodes", "--all")).code, 0);
  assert.match(
    (await run("get", "meshwarden", "-n", "example")).stdout,
    /lighthouse +True +Issued +acme +10.42.0.1\/16 +20/,
  );
  assert.match((await run("explain", "nebulanode.spec.ipCidr")).stdout, /One address of each family/);

  const { failed, changes } = JSON.parse(
    (await cli(["invoke", "nebula", "--data", '{"cluster":"local"}'], { env })).stdout,
  );
  assert.deepEqual([failed, changes], [0, []]);
  assert.equal((await fetch(`${env.MESHWARDEN_URL}/audit/local`, { method: "POST" })).status, 401);
  assert.match((await cli(["sandbox", "--dir", dir])).stderr, /is using .*: stop it/);

  process.kill(-sandbox.child.pid, "SIGINT");
  const { stderr } = await sandbox.done;
  assert.deepEqual([stackIn(dir), existsSync(join(dir, "env"))], [[], false]);
  const logged = stderr
    .split("\n")
    .filter((line) => line.startsWith("{"))
    .map((line) => JSON.parse(line));
  assert.ok(
    logged.some(({ action, name, fingerprint }) => action === "issue" && name === "web-1" && fingerprint),
  );
});

test("an interrupt or a kill during the start leaves no process, and the folder starts again", async () => {
  const dir = scratch();
  for (const signal of ["SIGINT", "SIGKILL"]) {
    const sandbox = startCli(["sandbox", "--dir", dir]);
    await until("the programs to start", () => stackIn(dir).length >= 3, 60);
    sandbox.child.kill(signal);
    await sandbox.done;
    if (signal === "SIGINT") assert.deepEqual(stackIn(dir), []);
    await until("the programs to end", () => stackIn(dir).length === 0);
  }
  const sandbox = startCli(["sandbox", "--dir", dir, "--triggers", "none"]);
  await until("the env file", () => existsSync(join(dir, "env")), 120);
  process.kill(Number(processesNaming(join(dir, "state/etcd"))[0]), "SIGKILL");
  const { code, stderr } = await sandbox.done;
  assert.deepEqual([code, stackIn(dir)], [1, []]);
  assert.match(stderr, /etcd ended with SIGKILL/);
});

test("a failed start says which program failed and why, and leaves no process", async () => {
  const [dir, bin] = [scratch(), scratch()];
  writeFileSync(
    join(bin, "etcd"),
    '#!/bin/sh\n[ "$1" = --version ] && echo "etcd Version: 3.5.0" && exit\necho "disk on fire"; exit 3\n',
    { mode: 0o755 },
  );
  const { code, stderr } = await cli(["sandbox", "--dir", dir], {
    env: { PATH: `${bin}:${process.env.PATH}` },
  });
  assert.deepEqual([code, stackIn(dir)], [1, []]);
  assert.match(stderr, /etcd ended with 3[^]*disk on fire/);
});
