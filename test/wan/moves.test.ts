import assert from "node:assert/strict";
import { test } from "node:test";
import { destroyRecord } from "../../lib/vault/kv.ts";
import { wanLink } from "../../lib/wan/schema.ts";
import { cutOffAfter, useCluster } from "../support/cluster.ts";
import { COMPARTMENT, DRG, ociError, OTHER_DRG } from "../support/oci.ts";
import { A, B, C, linkedSite, OCI_SPEC, wanSite } from "../support/wan.ts";

const cluster = useCluster();

const through = (_, proceed) => proceed();
/** Any write but to the link's own records, which no site sees. */
const isOutward = ({ write, kind, name }) => write && kind !== "WANLink" && !name.endsWith("/ledger");
const made = ({ oci }) => [...oci.connections.values()].map(oci.addressOf);
const cloudWrites = ({ oci }, from = 0) =>
  oci
    .writes()
    .slice(from)
    .map(({ method, name }) => `${method} ${name.split("/")[1]}`);

/** An intercept that lets one outward write through at a time, and checks the published config after each. */
function checkingEachWrite(site) {
  let turn = Promise.resolve();
  const faults = [];
  const intercept = (call, proceed) => {
    if (!isOutward(call)) return proceed();
    const result = turn.then(proceed);
    const check = () =>
      site.assertWorks().catch((error) => faults.push(`after ${call.name}: ${error.message}`));
    turn = result.then(check, check);
    return result.finally(() => turn);
  };
  return Object.assign(intercept, { faults });
}

test("a move builds before it breaks, over several invocations", async (t) => {
  const site = await linkedSite(cluster, t);
  site.oci.pageSize = 1;
  await site.assertSound(A);
  await site.assertQuiet();
  site.moveTo(B);
  const seen = [];
  for (let minute = 0; minute < 7; minute++, site.elapse(60)) {
    await site.sweep();
    const { step, condition } = await site.status();
    seen.push([step, condition("Ready").status, await site.assertWorks(), (await site.allowed()).length]);
    if (minute % 2 === 0) await site.assertQuiet();
  }
  assert.deepEqual(seen, [
    ["Settling", "True", A, 2],
    ["Provisioning", "False", A, 2],
    ["Provisioning", "False", A, 2],
    ["Provisioning", "False", A, 2],
    ["Removing", "True", B, 4],
    ["Removing", "True", B, 4],
    [undefined, "True", B, 2],
  ]);
  assert.deepEqual(cloudWrites(site, 2), [
    "POST cpes",
    "POST ipsecConnections",
    "DELETE ipsecConnections",
    "DELETE cpes",
  ]);
  await site.assertSound(B);
});

test("two overlapping invocations, cut off after each write, make one connection, and the config always works", async (t) => {
  const site = await linkedSite(cluster, t);
  const checked = checkingEachWrite(site);
  // What a cut-off pass made is not listed for a while, so only its retry token can find it.
  site.oci.listingLag = 20_000;
  site.moveTo(B);
  let cuts = 0;
  for (let round = 0; round < 80; round++) {
    // The cloud cannot tell the two apart, so there both are cut off.
    const [first, second, inCloud] = [cutOffAfter(1), cutOffAfter(1), cutOffAfter(1)];
    const under = (cut) => (call, proceed) =>
      inCloud.happened ? inCloud(call, proceed) : cut(call, () => checked(call, proceed));
    site.oci.intercept = under(inCloud);
    await Promise.all([first, second].map((cut) => site.worker({ intercept: under(cut) })()));
    const { address, step } = await site.status();
    const wasCut = [first, second, inCloud].some(({ happened }) => happened);
    if (!wasCut && address === B && !step) break;
    cuts += Number(wasCut);
    site.elapse(wasCut ? 8 : 100);
  }
  site.oci.intercept = through;
  assert.ok(cuts >= 15, `${cuts} cuts`);
  assert.deepEqual([checked.faults, made(site), site.oci.cpes.size], [[], [A, B], 2]);
  await site.assertSound(B);
  await site.assertQuiet();
});

test("three racing invocations make one connection", async (t) => {
  const site = await linkedSite(cluster, t, { settle: "0s" });
  const intercept = (site.oci.intercept = checkingEachWrite(site));
  site.moveTo(B);
  for (let round = 0; round < 3; round++, site.elapse(160))
    await Promise.all([1, 2, 3].map(() => site.sweep({ intercept })));
  assert.deepEqual([intercept.faults, made(site), site.oci.cpes.size], [[], [A, B], 2]);
  await site.assertSound(B);
});

test("a pass that sleeps before any one outward write, while the address comes back, breaks nothing", async (t) => {
  const site = await linkedSite(cluster, t, { settle: "0s" });
  Object.assign(site.oci, { provisioning: 0, terminating: 0, pageSize: 100 });
  const checked = checkingEachWrite(site);
  for (let at = 1; ; at++, site.elapse(700)) {
    let [writes, slept] = [0, false];
    const intercept = async (call, proceed) => {
      if (isOutward(call) && !slept && ++writes === at) {
        slept = true;
        site.moveTo(A);
        await site.sweep({ intercept: checked });
      }
      return checked(call, proceed);
    };
    site.oci.intercept = intercept;
    site.moveTo(B);
    await site.sweep({ intercept });
    if (!slept) return assert.ok(at > 7, `only ${at - 1} writes`);
    // What the sleeper did on waking has been checked. This clears up after it.
    await site.finish();
    assert.deepEqual(checked.faults, [], `asleep before write ${at}`);
    await site.assertSound(A);
  }
});

test("a pass that dies just after the switch leaves the old config published if the address is back", async (t) => {
  const site = await linkedSite(cluster, t);
  site.moveTo(B);
  for (const seconds of [60, 200]) await site.sweep().then(() => site.elapse(seconds));
  const intercept = (call, proceed) =>
    call.write && call.name.includes("/published/") ? Promise.reject(new Error("cut off")) : proceed();
  assert.equal((await site.worker({ intercept })()).failed, 1);
  site.moveTo(A);
  for (let minute = 0; minute < 8; minute++, site.elapse(60)) {
    await site.sweep();
    assert.equal(await site.assertWorks(), A);
  }
  await site.assertSound(A);
});

test("A, B, A within settle writes nothing to the cloud, and B must then hold anew", async (t) => {
  const site = await linkedSite(cluster, t, { settle: "100s" });
  const { version } = await site.record("published", "home/peers");
  for (const address of [B, B, A, B, B, "0.0.0.0", B, B, C, B, A]) {
    site.moveTo(address);
    await site.sweep();
    site.elapse(40);
  }
  assert.deepEqual(
    [cloudWrites(site, 2), (await site.record("published", "home/peers")).version],
    [[], version],
  );
  await site.assertSound(A);
  await site.assertQuiet();
});

test("an address that keeps moving halfway never takes more than four connections", async (t) => {
  const site = await linkedSite(cluster, t, { settle: "0s" });
  site.oci.limit = 100;
  const steps = new Set();
  for (let last = 1; last <= 5; last++, site.elapse(20)) {
    site.moveTo(`198.51.100.${last}`);
    await site.sweep();
    steps.add((await site.status()).step);
    assert.equal(await site.assertWorks(), A);
  }
  await site.finish();
  assert.deepEqual([site.oci.peak, [...steps]], [4, ["Provisioning", "CloudLimit"]]);
  await site.assertSound("198.51.100.5");
});

test("an address that comes back halfway keeps its connection, and the new one goes", async (t) => {
  const site = await linkedSite(cluster, t, { settle: "0s" });
  const before = await site.record("published", "home/peers");
  site.moveTo(B);
  await site.sweep();
  site.moveTo("10.1.1.1");
  site.elapse(200);
  await site.sweep();
  assert.equal((await site.status()).step, "MoveHeld");
  site.moveTo(A);
  await site.finish();
  assert.deepEqual([made(site), await site.record("published", "home/peers")], [[A, B], before]);
  await site.assertSound(A);
});

test("others' connections count towards the limit, and are never touched", async (t) => {
  const site = await linkedSite(cluster, t, { settle: "0s" });
  const theirs = [
    site.oci.addForeign(B),
    site.oci.addForeign(A, { "meshwarden-owner": "local/other/home" }),
    site.oci.addForeign(C, {}, "ocid1.compartment.oc1..elsewhere"),
  ];
  site.moveTo(B);
  await site.sweep();
  assert.match((await site.status()).condition("Ready").message, /400 LimitExceeded/);
  site.oci.limit = 10;
  theirs.push(site.oci.addForeign(C));
  await site.sweep();
  assert.match((await site.status()).condition("Ready").message, /has 4 of 4 .* connectionLimit/);
  assert.equal(await site.assertWorks(), A);
  await site.ociCredentials({ connectionLimit: " 5" });
  await site.finish();
  assert.equal(await site.assertWorks(), B);
  await site.remove();
  await site.finish();
  assert.deepEqual(site.oci.liveConnections(), theirs);
  assert.deepEqual(
    [...theirs, ...site.oci.liveCpes()].map(({ version }) => version),
    Array(8).fill(1),
  );
});

test("a connection whose tags were taken off is no longer ours, and keeps its CPE", async (t) => {
  const site = await linkedSite(cluster, t, { settle: "0s" });
  const [old] = site.oci.liveConnections();
  old.fields.freeformTags = {};
  site.moveTo(B);
  for (let round = 0; round < 3; round++, site.elapse(200)) await site.sweep();
  assert.deepEqual([await site.assertWorks(), old.version, site.oci.live().cpes], [B, 1, [A, B]]);
  assert.match(
    (await site.status()).condition("Ready").message,
    new RegExp(`once ${old.id} no longer uses it`),
  );
});

test("404s, short listings and outages rebuild nothing and empty nothing", async (t) => {
  const site = await linkedSite(cluster, t);
  site.oci.pageSize = 1;
  const notFound = ociError(404, "NotAuthorizedOrNotFound");
  const faults = [
    ["CloudRefused", 3600, () => notFound],
    ["CloudRefused", 3600, ({ name }) => name.includes("page=") && notFound],
    ["Provisioning", 3600, ({ name }) => name.endsWith("sharedSecret") && notFound],
    ["Provisioning", 3600, ({ name }) => name.includes("/tunnels?") && { json: [] }],
    ["Published", 3600, ({ name }) => name.includes("compartmentId") && { json: [] }],
    ["ConnectionMissing", 240, ({ name }) => (name.includes("compartmentId") ? { json: [] } : notFound)],
    ["Published", 3600, () => ociError(503, "ServiceUnavailable")],
    ["Published", 3600, () => ({ json: { items: [] } })],
  ];
  for (const [reason, seconds, fault] of faults) {
    site.oci.intercept = (call, proceed) => fault(call) || proceed();
    for (const pause of [seconds, 0])
      await site
        .worker()()
        .then(() => site.elapse(pause));
    assert.deepEqual([(await site.status()).reason, await site.assertWorks()], [reason, A], String(fault));
    site.oci.intercept = through;
    await site.sweep();
    await site.assertSound(A);
  }
  assert.deepEqual(cloudWrites(site, 2), []);
});

test("a connection that someone deletes is built again on the same CPE", async (t) => {
  const site = await linkedSite(cluster, t);
  site.oci.liveConnections()[0].deletedAt = site.now();
  await site.finish();
  await site.assertSound(A);
  // This one leaves no trace, so it is given time to show up again.
  site.oci.liveConnections()[0].deletedAt = 1;
  await site.sweep();
  assert.deepEqual([(await site.status()).reason, made(site)], ["ConnectionMissing", [A, A]]);
  await site.finish();
  await site.assertSound(A);
  assert.deepEqual([made(site), site.oci.cpes.size], [[A, A, A], 1]);
});

test("a spent retry token starts the build afresh", async (t) => {
  const site = await wanSite(cluster, t);
  await site.link();
  site.oci.intercept = async (call, proceed) => {
    const reply = await proceed();
    if (!call.write || !call.name.includes("ipsec")) return reply;
    site.oci.liveConnections()[0].deletedAt = 1;
    site.oci.intercept = through;
    return ociError(503, "ServiceUnavailable");
  };
  assert.equal((await site.worker()()).failed, 1);
  await site.finish();
  await site.assertSound(A);
  assert.equal(site.oci.calls.filter(({ status }) => status === 409).length, 1);
});

test("changed routes update the connection in place, and another DRG is a move", async (t) => {
  const site = await linkedSite(cluster, t);
  const staticRoutes = ["10.0.0.0/24", "10.7.0.0/16"];
  await site.setSpec({ oci: { ...OCI_SPEC, staticRoutes: staticRoutes.toReversed() } });
  await site.sweep();
  assert.deepEqual(
    [cloudWrites(site, 2), site.oci.liveConnections()[0].fields.staticRoutes],
    [["PUT ipsecConnections"], staticRoutes],
  );
  assert.match(
    (await site.record("published", "home/peers")).value["swanctl.conf"],
    /local_ts = 10.0.0.0\/24, 10.7.0.0\/16/,
  );
  await site.assertQuiet();

  const intercept = (site.oci.intercept = checkingEachWrite(site));
  await site.setSpec({ oci: { ...OCI_SPEC, drgId: "ocid1.drg.oc1.iad.misspelt" } });
  await site.sweep({ intercept });
  assert.equal((await site.status()).reason, "CloudRefused");
  await site.setSpec({ oci: { ...OCI_SPEC, drgId: OTHER_DRG } });
  await site.finish({ intercept });
  await site.assertSound(A);
  assert.deepEqual(
    [intercept.faults, site.oci.liveConnections()[0].fields.drgId, site.oci.cpes.size],
    [[], OTHER_DRG, 1],
  );
});

test("credentials for another region start a move, which changing them back undoes", async (t) => {
  const site = await linkedSite(cluster, t);
  await site.ociCredentials({ region: "eu-frankfurt-1" });
  await site.sweep();
  const { active, next } = (await site.record("hosts", "WANLink/home/ledger")).value;
  assert.deepEqual(
    [active.region, next.region, await site.assertWorks()],
    ["us-ashburn-1", "eu-frankfurt-1", A],
  );
  await site.ociCredentials();
  await site.finish();
  await site.assertSound(A);
  assert.equal(site.oci.liveConnections()[0].id, active.connectionId);
});

test("without its Vault records, a link finds its connection by the tags and removes its strays", async (t) => {
  const site = await linkedSite(cluster, t);
  const freeformTags = { "meshwarden-owner": `local/${site.name}/home` };
  site.oci.addForeign(C, freeformTags);
  site.oci.addCpe({ compartmentId: COMPARTMENT, ipAddress: B, freeformTags });
  const before = await site.config();
  await destroyRecord(cluster.vault, `hosts/local/${site.name}/WANLink/home/ledger`);
  await destroyRecord(cluster.vault, `published/local/${site.name}/home/peers`);
  await site.finish();
  await site.assertSound(A);
  assert.deepEqual(
    [await site.config(), made(site), site.oci.liveConnections()[0].fields.drgId],
    [before, [A, C], DRG],
  );
  await site.assertQuiet();

  await destroyRecord(cluster.vault, `hosts/local/${site.name}/WANLink/home/ledger`);
  await site.remove();
  await site.finish();
  assert.deepEqual(
    [site.oci.live(), await site.config(), await site.allowed()],
    [{ cpes: [], connections: [] }, undefined, undefined],
  );
});

test("a paused restore, with a new UID and no status, rebuilds nothing", async (t) => {
  const site = await linkedSite(cluster, t);
  const [{ spec }, before] = [await site.get(wanLink, "home"), await site.record("published", "home/peers")];
  await site.pause();
  await site.lose();
  await site.assertQuiet();
  await site.pause(false);
  assert.deepEqual((await site.worker()({ targets: [site.target()] })).changes, []);
  await site.pause();
  await site.link(spec);
  await site.assertQuiet();
  await site.pause(false);
  assert.deepEqual((await site.worker()({ targets: [site.target(undefined, "Namespace")] })).changes, []);
  await site.assertSound(A);
  assert.deepEqual([cloudWrites(site, 2), await site.record("published", "home/peers")], [[], before]);
});

test("a dry run says what each step would write, and writes nothing anywhere", async (t) => {
  const site = await wanSite(cluster, t);
  site.oci.provisioning = 100_000;
  const state = async () => [
    site.oci.writes().length,
    await site.list(wanLink),
    await site.allowed(),
    await site.record("published", "home/peers"),
    await site.record("hosts", "WANLink/home/ledger"),
    await site.record("hosts", "WANLink/home/login"),
    await site.files("home-dyndns"),
  ];
  const plan = async () => {
    const before = await state();
    const { changes, failed } = await site.worker()({ dryRun: true });
    assert.deepEqual([await state(), failed], [before, 0]);
    return changes.map(({ action, kind, reason }) => `${action} ${kind === "WANLink" ? reason : kind}`);
  };
  await site.link();
  assert.deepEqual(await plan(), [`create CPE for ${A}`, `create IPSec connection for ${A}`]);
  await site.sweep();
  site.elapse(200);
  assert.deepEqual(await plan(), ["create CiliumCIDRGroup", "publish Vault path home/peers"]);
  await site.sweep();
  await site.setSpec({ oci: { ...OCI_SPEC, staticRoutes: ["10.5.0.0/16"] }, source: { dyndns: {} } });
  assert.deepEqual(await plan(), [
    "create Secret",
    "update dyndns login",
    `update IPSec connection for ${A}`,
    "publish Vault path home/peers",
  ]);
  await site.remove();
  assert.deepEqual(await plan(), [
    "withdraw Vault path home/peers",
    `delete IPSec connection for ${A}`,
    "delete CiliumCIDRGroup",
  ]);
});

test("deleting a link halfway through a move, cut off after each write, removes all it made and then its finalizer", async (t) => {
  const site = await linkedSite(cluster, t, { settle: "0s" });
  site.moveTo(B);
  await site.sweep();
  await site.setSpec({ settle: "soon" });
  await site.remove();
  for (let round = 0; round < 40 && (await site.get(wanLink, "home")); round++) {
    const intercept = (site.oci.intercept = cutOffAfter(1));
    await site.worker({ intercept })();
    site.elapse(30);
  }
  assert.deepEqual(
    [
      await site.list(wanLink),
      site.oci.live(),
      await site.allowed(),
      await site.config(),
      await site.record("hosts", "WANLink/home/ledger"),
    ],
    [[], { cpes: [], connections: [] }, undefined, undefined, undefined],
  );
});

test("a deletion that the cloud refuses says so, and gives up after an hour, naming what it left", async (t) => {
  const site = await wanSite(cluster, t);
  await site.link();
  await site.sweep();
  site.oci.intercept = () => ociError(404, "NotAuthorizedOrNotFound");
  await site.link({ cidrGroup: undefined }, "never-built");
  await site.sweep();
  await Promise.all([site.remove(), site.remove("never-built")]);
  await site.sweep();
  assert.deepEqual([(await site.status()).reason, (await site.list(wanLink)).length], ["CleanupFailed", 1]);
  site.elapse(3700);
  await site.sweep();
  const events = await site.list({ apiVersion: "v1", kind: "Event", plural: "events" });
  assert.match(
    events.find(({ reason }) => reason === "Orphaned").message,
    new RegExp(site.oci.liveConnections()[0].id),
  );
  assert.deepEqual(await site.list(wanLink), []);
});
