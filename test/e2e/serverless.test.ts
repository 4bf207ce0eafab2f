// serverless.yml itself: packaged, invoked locally, and served by serverless-offline.
import assert from "node:assert/strict";
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { unzipSync } from "fflate";
import { functionNames } from "../../lib/catalog.ts";
import { nebulaCA } from "../../lib/nebula/schema.ts";
import { freePorts } from "../../lib/sandbox/daemons.ts";
import { loopbackCertificate } from "../../lib/sandbox/identity.ts";
import { cli, ROOT, scratch, start, until } from "../support/basics.ts";
import { useCluster } from "../support/cluster.ts";

const cluster = useCluster();
const home = scratch();
const serverless = (args, env) =>
  start(process.execPath, [join(ROOT, "node_modules/.bin/serverless"), ...args], {
    env: { ...cluster.env, HOME: home, ...env },
  });

test("package builds a zip for each function that holds its bundle alone, with no secret in the template", async () => {
  const folder = scratch();
  const { code, stdout, stderr } = await serverless(["package", "--package", folder]).done;
  assert.equal(code, 0, stdout + stderr);
  assert.doesNotMatch(stdout + stderr, /warning/i);
  for (const name of functionNames) {
    const files = unzipSync(readFileSync(join(folder, `${name}.zip`)));
    assert.deepEqual(Object.keys(files).sort(), [`dist/${name}/index.js`, `dist/${name}/package.json`]);
    const signs = Buffer.from(files[`dist/${name}/index.js`]).includes("batch_input");
    assert.equal(signs, name === "nebula", name);
  }
  const text = readFileSync(join(folder, "cloudformation-template-update-stack.json"), "utf8");
  const resources = Object.values(JSON.parse(text).Resources);
  const of = (type) => resources.filter(({ Type }) => Type === type).map(({ Properties }) => Properties);
  const lambdas = of("AWS::Lambda::Function");
  assert.deepEqual(
    lambdas.map(({ Runtime }) => Runtime),
    functionNames.map(() => "nodejs24.x"),
  );
  assert.equal(new Set(lambdas.map(({ Role }) => JSON.stringify(Role))).size, functionNames.length);
  assert.deepEqual(
    of("AWS::Events::Rule").map(({ ScheduleExpression }) => ScheduleExpression),
    functionNames.slice(2).map(() => "rate(1 minute)"),
  );
  assert.doesNotMatch(text, /hvs\./);
});

test("invoke local runs every sample event against the sandbox", async (t) => {
  const space = await cluster.space(t, "example");
  await space.ca(undefined, "acme");
  const invoke = async (name, file) => {
    const path = join(scratch(), file);
    writeFileSync(
      path,
      readFileSync(join(ROOT, "events", file), "utf8").replace(
        "WEBHOOK_TOKEN",
        cluster.env.MESHWARDEN_WEBHOOK_TOKEN,
      ),
    );
    const { code, stdout, stderr } = await serverless(["invoke", "local", "-f", name, "-p", path]).done;
    assert.equal(code, 0, stdout + stderr);
    return JSON.parse(stdout);
  };
  const samples = {
    "nebula.json": async ({ ready, failed }) => {
      assert.deepEqual([ready, failed], [1, 0]);
      await space.node("web-1", { caName: "acme" });
    },
    "nebula-target.json": async ({ changes }) =>
      assert.deepEqual([changes[0].name, await space.host("web-1")], ["web-1", undefined]),
    "admission.json": ({ body }) => assert.match(JSON.parse(body).response.status.message, /^spec.ipCidr/),
    "audit.json": () => space.ready("web-1"),
  };
  assert.deepEqual(
    Object.keys(samples).filter((file) => !readdirSync(join(ROOT, "events")).includes(file)),
    [],
  );
  for (const file of new Set([...Object.keys(samples), ...readdirSync(join(ROOT, "events"))])) {
    const reply = await invoke(file.split(/[-.]/)[0], file);
    await (samples[file] ?? (({ failed }) => assert.equal(failed, 0)))(reply);
  }
});

test("through serverless-offline, the API server's webhook call leads to a Secret", async (t) => {
  const [httpPort, lambdaPort] = await freePorts(2);
  const tls = join(scratch(), "tls");
  const { ca, cert, key } = await loopbackCertificate();
  mkdirSync(tls);
  for (const [name, pem] of Object.entries({ ca, cert, key })) writeFileSync(join(tls, `${name}.pem`), pem);
  const offline = serverless(
    [
      "offline",
      "start",
      "--httpPort",
      `${httpPort}`,
      "--lambdaPort",
      `${lambdaPort}`,
      "--httpsProtocol",
      tls,
      "--localEnvironment",
    ],
    // A schedule that never comes, so that only the webhook can wake the worker.
    {
      MESHWARDEN_LAMBDA_ENDPOINT: `http://127.0.0.1:${lambdaPort}`,
      MESHWARDEN_SCHEDULE: "cron(0 0 29 2 ? *)",
      VAULT_TOKEN: "",
    },
  );
  t.after(() => offline.child.kill("SIGKILL"));
  const output = () => offline.output.stdout + offline.output.stderr;
  await until("serverless-offline", () => /Server ready/.test(output()), 90).catch(() =>
    assert.fail(output()),
  );
  const connected = await cli(
    ["connect", "--url", `https://127.0.0.1:${httpPort}`, "--ca-file", join(tls, "ca.pem")],
    { env: cluster.env },
  );
  assert.equal(connected.code, 0, connected.stderr);

  const space = await cluster.space(t);
  let tries = 0;
  await until("the hook to deny a bad host", () =>
    space.node(`probe-${tries++}`, { duration: "soon" }).then(
      () => false,
      () => true,
    ),
  );
  await space.ca();
  await space.ready("ca", nebulaCA).catch(() => assert.fail(output()));
  await space.node("web", { groups: ["offline"] });
  assert.deepEqual((await until("the Secret", () => space.host("web"))).groups, ["offline"]);
});
