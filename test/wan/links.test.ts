import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { CRDS } from "../../lib/connect/crds.ts";
import { SECRETS, SERVICES } from "../../lib/kube/resources.ts";
import { runtimeFromEnv } from "../../lib/reconcile/runtime.ts";
import { localContext } from "../../lib/server/functions.ts";
import { dyndnsHandler } from "../../lib/wan/dyndns.ts";
import { wanJob } from "../../lib/wan/job.ts";
import { CIDR_GROUPS } from "../../lib/wan/manifest.ts";
import { wanLink } from "../../lib/wan/schema.ts";
import { vpnConfig } from "../../lib/wireguard/schema.ts";
import { until } from "../support/basics.ts";
import { useCluster } from "../support/cluster.ts";
import { installKind } from "../support/kinds.ts";
import { interfaceRow } from "../support/opnsense.ts";
import { vpn } from "../support/vpn.ts";
import { A, B, C, GATEWAY, linkedSite, OCI_SPEC, WANSpace, wanSite } from "../support/wan.ts";

const cluster = useCluster();

const DYNDNS = { source: { dyndns: {} } };
const reasonAfterSweep = async (site, name) => (await site.sweep(), (await site.status(name)).reason);

/** The dyndns function under its own Vault policy, on the site's clock. */
function router(site, hint) {
  const hints = [];
  const env = { ...cluster.env, VAULT_TOKEN: "" };
  const runtime = runtimeFromEnv(
    "dyndns",
    hint ?? (async (...args) => void hints.push(args)),
    env,
    cluster.log,
  );
  const handler = dyndnsHandler({ ...runtime, now: site.now });
  const report = async (query, login = {}) => {
    const { hostname, username, password, sourceIp } = { ...(await site.files("home-dyndns")), ...login };
    const event = {
      headers: { Authorization: `Basic ${btoa(`${username}:${password}`)}` },
      queryStringParameters: { hostname, ...query },
      requestContext: { http: { sourceIp } },
    };
    const { statusCode, body } = await handler(event, localContext(60_000));
    return `${statusCode} ${body}`;
  };
  return Object.assign(report, { hints, vault: runtime.vault() });
}

// First, as the later tests install the newer version for good.
test("without Cilium a link with a group stalls, and an old Cilium is served through v2alpha1", async (t) => {
  const site = await wanSite(cluster, t, { groups: false });
  await site.link();
  assert.deepEqual([await reasonAfterSweep(site), await site.config()], ["CiliumMissing", undefined]);
  site.groups = { ...CIDR_GROUPS, apiVersion: "cilium.io/v2alpha1" };
  await installKind(cluster.kube, site.groups, "Cluster");
  await site.sweep();
  await site.assertSound(A);
  const crd = await site.kube.get(CRDS, { name: "ciliumcidrgroups.cilium.io" });
  crd.spec.versions.push({ ...crd.spec.versions[0], name: "v2", storage: false });
  await site.kube.update(CRDS, crd);
  await until("Cilium's v2", () => site.kube.discover(CIDR_GROUPS));
  await site.assertQuiet();
});

test("the record joins the tunnels with the path and the gateway, once all of them are there", async (t) => {
  const site = await wanSite(cluster, t);
  site.oci.provisioning = 100_000;
  await site.put("published", "home/peers", { note: "keep" });
  await site.link({ ...GATEWAY, path: { ...GATEWAY.path, address: "10.9.0.2" } });
  const waits = async (why) => {
    await site.sweep();
    const { status, message } = (await site.status()).condition("Reconciling");
    assert.deepEqual([status, await site.config()], ["True", undefined]);
    assert.match(message, why);
  };
  await waits(/is being provisioned/);
  site.elapse(100);
  await waits(/^spec.path.address: 10.9.0.2 is not in spec.oci.staticRoutes/);
  await site.setSpec(GATEWAY);
  await waits(/gateway does not exist/);
  await site.service({ clusterIP: "None" });
  await waits(/has no IPv4 cluster IP/);
  await site.delete(SERVICES, "gateway");
  const { spec } = await site.service();
  const { tunnels } = site.oci.liveConnections()[0];
  for (const [field, why] of Object.entries({
    vpnIp: /without a headend/,
    secret: /without a shared secret/,
  })) {
    const held = tunnels[1][field];
    tunnels[1][field] = undefined;
    await waits(why);
    tunnels[1][field] = held;
  }
  await site.sweep();
  const proposals = { localId: A, ike: "aes256-sha384-ecp384", esp: "aes256gcm16-ecp384" };
  const peers = tunnels
    .toReversed()
    .map(({ vpnIp, secret }) => ({ headend: vpnIp, sharedSecret: secret, ...proposals }));
  const ports = [
    { port: 80, protocol: "TCP" },
    { port: 443, protocol: "TCP" },
    { port: 443, protocol: "UDP" },
  ];
  assert.deepEqual(await site.config(), {
    bundle: { wan: A, peers },
    path: { ...GATEWAY.path, gateway: spec.clusterIP, ports },
  });
  await site.assertSound(A);
  await site.assertQuiet();

  // A key that lands between our read and our write is kept too.
  await site.edit(SERVICES, "gateway", (service) => service.spec.ports.pop());
  let raced = false;
  const intercept = async ({ write, name }, proceed) => {
    if (write && name.includes("/published/") && !raced) {
      raced = true;
      await site.put("published", "home/peers", {
        ...(await site.record("published", "home/peers")).value,
        late: "too",
      });
    }
    return proceed();
  };
  await site.sweep({ intercept });
  assert.deepEqual((await site.config()).path.ports, ports.slice(1));

  await site.delete(SERVICES, "gateway");
  assert.deepEqual([await reasonAfterSweep(site), await site.assertWorks()], ["GatewayNotReady", A]);
  await site.remove();
  await site.finish();
  assert.deepEqual((await site.record("published", "home/peers")).value, { note: "keep", late: "too" });
});

test("a bad or missing address changes nothing, and shows as a condition", async (t) => {
  const site = await linkedSite(cluster, t, { settle: "0s" });
  const before = await site.record("published", "home/peers");
  const cases = [
    ["PrivateAddress", { wan: interfaceRow("192.168.178.20") }],
    ["CarrierNAT", { wan: interfaceRow("100.64.0.7", { old: true }) }],
    ["LoopbackAddress", { wan: interfaceRow("127.0.0.2") }],
    ["LinkLocalAddress", { wan: interfaceRow("169.254.7.7") }],
    ["ZeroAddress", { wan: interfaceRow("0.0.0.0") }],
    ["NoAddress", { wan: interfaceRow(undefined) }],
    ["NoAddress", { wan: interfaceRow(undefined, { old: true }) }],
    ["LinkDown", { wan: interfaceRow(B, { status: "no carrier" }) }],
    ["NoInterface", { wan: undefined }],
    ["SourceRefused", { wan: interfaceRow(B), privileged: false }],
    ["SourceUnreachable", { privileged: true, reachable: false }],
  ];
  for (const [reason, state] of cases) {
    Object.assign(site.firewall, state);
    site.elapse(60);
    assert.deepEqual((await site.sweep()).changes, []);
    const { condition, address } = await site.status();
    const usable = condition("AddressUsable");
    assert.deepEqual(
      [usable.status, usable.reason, condition("Ready").status, address],
      ["False", reason, "True", A],
    );
  }
  await site.assertQuiet();
  assert.deepEqual([site.oci.writes().length, await site.record("published", "home/peers")], [2, before]);
  Object.assign(site.firewall, { reachable: true, wan: interfaceRow(B, { old: true }) });
  await site.finish();
  await site.assertSound(B);
});

test("the status has each tunnel's state and since when, and Ready does not wait for one to be up", async (t) => {
  const site = await linkedSite(cluster, t);
  const down = await site.status();
  assert.deepEqual([down.condition("Ready").status, down.condition("TunnelUp").status], ["True", "False"]);
  site.oci.liveConnections()[0].tunnels[0].status = "UP";
  await site.sweep();
  const up = await site.status();
  assert.deepEqual(
    [
      up.condition("TunnelUp").status,
      up.tunnels[0],
      up.tunnels.map(({ headend, state }) => `${headend} ${state}`),
    ],
    ["True", down.tunnels[0], ["192.0.2.9 DOWN", "192.0.2.100 UP"]],
  );
  assert.ok(Date.parse(up.tunnels[1].since) - Date.parse(down.tunnels[1].since) >= 600_000);
  site.elapse(600);
  await site.assertQuiet();

  // The cloud's own time counts where it gives one, but only for a change of state.
  const [tunnel] = site.oci.liveConnections()[0].tunnels;
  Object.assign(tunnel, { status: "DOWN_FOR_MAINTENANCE", timeStatusUpdated: "2026-01-05T21:31:40.123Z" });
  await site.sweep();
  assert.equal((await site.status()).tunnels[1].since, "2026-01-05T21:31:40Z");
  tunnel.timeStatusUpdated = "2026-01-05T21:32:40Z";
  await site.assertQuiet();
});

test("bad credentials name the field and the fix, and nothing gives a secret away", async (t) => {
  const site = await wanSite(cluster, t);
  await site.link();
  const { credentials } = site.firewall;
  const shown = [];
  const cases = [
    [{ url: "http://firewall.example" }, {}, /firewall, url: must be an https/],
    [{ secret: credentials.key }, {}, /refused the API key/],
    [{ ca: "" }, {}, /cannot reach .* certificate/],
    [{ serverName: "other.example" }, {}, /cannot reach .* altnames/],
    [
      {},
      { privateKey: credentials.secret, user: credentials.secret },
      /oci, user: .* privateKey: is not an RSA/,
    ],
    [{}, { user: "ocid1.user.oc1..other" }, /401 NotAuthenticated.*check the tenancy/],
    [{ serverName: "localhost" }, {}, /^the tunnels for/],
  ];
  for (const [ofFirewall, oci, message] of cases) {
    await Promise.all([
      site.put("credentials", "firewall", Object.assign({ ...credentials }, ofFirewall)),
      site.ociCredentials(oci),
    ]);
    shown.push(await site.sweep(), await site.status());
    assert.match(shown.at(-1).condition("Ready").message, message);
  }
  const all = JSON.stringify([shown, cluster.logs, await site.record("hosts", "WANLink/home/ledger")]);
  for (const secret of site.secrets()) assert.ok(!all.includes(secret.slice(0, 20)));

  // As Windows, a shell and a hurried copy leave them.
  const typed = (record) =>
    Object.fromEntries(
      Object.entries(record).map(([key, value]) => [
        key.toUpperCase(),
        `\uFEFF ${value.replaceAll("\n", "\r\n  ")}\r\n`,
      ]),
    );
  const { fingerprint, privateKey, endpoint } = site.oci.credentials;
  const oci = {
    fingerprint: fingerprint.toUpperCase(),
    privateKey: `${privateKey}OCI_API_KEY`,
    endpoint: `${endpoint}/20160918/`,
  };
  await site.put(
    "credentials",
    "renamed",
    typed({ ...site.oci.credentials, ...oci, cidrGroups: `x, ${site.name.toUpperCase()}` }),
  );
  await site.put(
    "credentials",
    "firewall",
    typed({ ...credentials, key: `key=${credentials.key}`, url: `${credentials.url}/api/` }),
  );
  await site.put("credentials", "oci", {});
  await site.setSpec({
    oci: { ...OCI_SPEC, credentials: "renamed", drgId: ` ${OCI_SPEC.drgId.toUpperCase()}` },
  });
  assert.deepEqual(
    [(await site.sweep()).changes, (await site.status()).condition("AddressUsable").reason],
    [[], "Public"],
  );
  await site.assertSound(A);
});

test("a tenant uses only its own credentials, and the groups and gateways that those allow", async (t) => {
  const [site, other] = [await wanSite(cluster, t), await cluster.space(t, undefined, WANSpace)];
  await other.link();
  await other.service();
  await site.link({ cidrGroup: "everyone" });
  assert.equal(await reasonAfterSweep(site), "CIDRGroupNotAllowed");
  await site.setSpec({
    ...GATEWAY,
    cidrGroup: site.name,
    gateway: { namespace: other.name, service: "gateway" },
  });
  assert.equal(await reasonAfterSweep(site), "GatewayNotAllowed");
  assert.deepEqual([site.oci.calls, (await other.status()).reason], [[], "CredentialsMissing"]);
  await site.ociCredentials({ gatewayNamespaces: `kube-system,${other.name}` });
  await site.sweep();
  await site.assertSound(A);
});

test("a group serves one link, and another's is adopted only by its annotation", async (t) => {
  const site = await wanSite(cluster, t);
  const spare = `${site.name}-spare`;
  await site.ociCredentials({ cidrGroups: `${site.name},${spare}` });
  const theirs = { externalCIDRs: ["198.51.100.0/24"] };
  const group = await site.kube.create(CIDR_GROUPS, {
    metadata: { name: site.name, labels: { team: "net" } },
    spec: theirs,
  });
  await site.link();
  await site.sweep();
  const [, key, value] = /annotate it with (\S+)=(\S+)/.exec(
    (await site.status()).condition("Stalled").message,
  );
  assert.deepEqual([await site.allowed(), await site.config()], [theirs.externalCIDRs, undefined]);
  await site.kube.update(CIDR_GROUPS, {
    ...group,
    metadata: { ...group.metadata, annotations: { [key]: value } },
  });
  await site.sweep();
  await site.assertSound(A);

  await site.link({}, "second");
  await site.sweep();
  assert.match(
    (await site.status("second")).condition("Stalled").message,
    /serves WANLink\/.*\/home: choose another/,
  );
  await site.remove("second");
  await site.finish(undefined, "second");
  await site.assertSound(A);

  const [headends, config] = [await site.allowed(), await site.config()];
  await site.setSpec({ cidrGroup: spare, publishTo: "moved" });
  await site.sweep();
  assert.deepEqual(
    [await site.allowed(), await site.allowed(spare), await site.config(), await site.config("moved")],
    [[], headends, undefined, config],
  );
  await site.kube.delete(CIDR_GROUPS, { name: spare });
  await site.sweep();
  assert.deepEqual(await site.allowed(spare), headends);
});

test("a published path has one owner, across jobs", async (t) => {
  const space = await vpn(cluster, t);
  const site = await wanSite(cluster, t, { beside: space });
  await space.peer("home", { deliverTo: { vault: { path: "vpn" } } });
  await space.sweep();
  await site.put("published", "by-hand", { config: "mine" });
  await site.link();
  for (const publishTo of ["vpn", "by-hand"]) {
    const before = await site.record("published", publishTo);
    await site.setSpec({ publishTo });
    assert.deepEqual(
      [await reasonAfterSweep(site), await site.record("published", publishTo)],
      ["PathTaken", before],
    );
  }
  await site.setSpec({ publishTo: "home/peers" });
  await site.sweep();
  await space.setSpec("home", { deliverTo: { vault: { path: "home/peers" } } });
  await space.sweep();
  assert.match((await space.status("home")).condition("Stalled").message, /belongs to WANLink\/home/);
  await space.delete(vpnConfig, "home");
  await space.sweep();
  await site.assertSound(A);
});

test("a short interval probes within the minute, at no cost to the cloud until the address moves", async (t) => {
  const site = await linkedSite(cluster, t);
  const cost = async (trigger, options) => {
    const [probes, calls, worker] = [site.firewall.probes, site.oci.calls.length, site.worker(options)];
    await worker(trigger);
    return [site.firewall.probes - probes, site.oci.calls.length - calls, worker.writes().length];
  };
  assert.deepEqual(await cost(), [1, 5, 0]);
  await site.setSpec({ interval: "10s", settle: "15s" });
  await site.sweep();
  assert.deepEqual(await cost(), [6, 5, 0]);
  for (const oneOff of [[{ dryRun: true }], [{ targets: [site.target()] }], [{}, { scheduled: false }]])
    assert.deepEqual(await cost(...oneOff), [1, 5, 0]);

  Object.assign(site.oci, { provisioning: 0, terminating: 0 });
  site.onWait = () => site.moveTo(B);
  await site.sweep();
  await site.assertSound(B);
});

test("the real worker stops waiting when its time is up, and still replies", async (t) => {
  const site = await wanSite(cluster, t);
  await site.link({ interval: "45s" });
  const deadline = new AbortController();
  const run = (pass) => wanJob.run({ ...pass, signal: deadline.signal });
  const replying = cluster.worker({ job: { ...wanJob, run } })();
  await site.ready("home", wanLink);
  assert.equal(await Promise.race([replying, sleep(100, "waiting")]), "waiting");
  deadline.abort();
  const { failed, ready } = await replying;
  assert.deepEqual([failed, ready, site.firewall.probes], [0, 1, 1]);
});

test("a router's report wakes the worker, which waits for the address to settle and then moves", async (t) => {
  const site = await wanSite(cluster, t);
  const report = router(site);
  await site.link(DYNDNS);
  assert.equal(await reasonAfterSweep(site), "NoAddress");
  assert.deepEqual(
    [await report({ myip: A }), await report({ myip: A })],
    [`200 good ${A}`, `200 nochg ${A}`],
  );
  const trigger = { cluster: "local", targets: [site.target()] };
  assert.deepEqual(report.hints, [["wan", trigger]]);
  await site.worker()(trigger);
  await site.assertSound(A);

  await report({ myip: B });
  site.onWait = () => report({ myip: A });
  await site.worker()(trigger);
  assert.equal(site.oci.writes().length, 2);

  // No pass sees C, and B has still not held.
  for (const myip of [B, C, B]) await report({ myip }).then(() => site.elapse(16));
  assert.deepEqual([await reasonAfterSweep(site), (await site.status()).step], ["Published", "Settling"]);
  site.onWait = () => {};
  await site.worker()(trigger);
  await site.assertSound(B);

  assert.equal(await report({ myip: "192.168.1.2" }), "200 good 192.168.1.2");
  site.elapse(60);
  assert.deepEqual(
    [(await site.sweep()).changes, (await site.status()).condition("AddressUsable").reason],
    [[], "PrivateAddress"],
  );
  await site.assertQuiet();
});

test("dyndns answers as the protocol says, and a login reaches only its own link", async (t) => {
  const site = await wanSite(cluster, t);
  await Promise.all([site.link(DYNDNS), site.link(DYNDNS, "shop.2")]);
  await Promise.all([site.sweep(), site.sweep()]);
  const [own, other] = [await site.files("home-dyndns"), await site.files("shop.2-dyndns")];
  const report = router(site, () => Promise.reject(new Error("no hints today")));
  const refused = [
    ["401 badauth", {}, { password: other.password }],
    ["401 badauth", {}, { password: "" }],
    ["401 badauth", {}, { username: "../../home.x.local" }],
    ["401 badauth", {}, { username: "absent.x.local" }],
    ["200 nohost", { hostname: other.hostname }],
    ["200 notfqdn", { hostname: "home" }],
    ["200 notfqdn", { hostname: undefined }],
    ["400 911", { myip: "203.0.113.010\ngood" }],
    ["200 nochg 2001:db8::1", { myip: "2001:db8::1" }],
  ];
  for (const [reply, query, login] of refused)
    assert.equal(await report({ myip: A, ...query }, login), reply);
  for (const name of ["home", "shop.2"])
    assert.equal(await site.record("hosts", `WANLink/${name}/report`), undefined);

  assert.equal(await report({ myip: "" }, { sourceIp: `::ffff:${A}` }), `200 good ${A}`);
  assert.equal(
    await report({ myip: `2001:db8::1, ${B}`, hostname: `${other.hostname},${own.hostname.toUpperCase()}.` }),
    `200 nohost\ngood ${B}`,
  );
  assert.equal(await report({ myip: C }, other), `200 good ${C}`);
  for (const path of [`credentials/local/${site.name}/oci`, `hosts/local/${site.name}/WANLink/home/ledger`])
    await assert.rejects(report.vault.read(`meshwarden/data/${path}`), { reason: "VaultDenied" });
  const login = `meshwarden/data/hosts/local/${site.name}/WANLink/home/login`;
  await assert.rejects(report.vault.request("POST", login, { data: {} }), { reason: "VaultDenied" });
  assert.ok(!JSON.stringify([cluster.logs, await report.vault.read(login)]).includes(own.password));
});

test("the login survives a restore, is replaced with its Secret, and ends with the link or its source", async (t) => {
  const site = await wanSite(cluster, t);
  const report = router(site);
  await site.create(SECRETS, "home-dyndns", { data: {} });
  await site.link(DYNDNS);
  assert.equal(await reasonAfterSweep(site), "SecretTaken");
  await site.delete(SECRETS, "home-dyndns");
  await site.sweep();
  const first = await site.files("home-dyndns");
  await report({ myip: A });
  await site.sweep();

  await site.pause();
  await site.edit(SECRETS, "home-dyndns", ({ metadata }) => delete metadata.ownerReferences);
  await site.lose();
  await site.link(DYNDNS);
  await site.pause(false);
  await site.sweep();
  assert.deepEqual([await site.files("home-dyndns"), site.oci.writes().length], [first, 2]);

  await site.delete(SECRETS, "home-dyndns");
  await site.worker()({ targets: [site.target("home-dyndns", "Secret")] });
  const second = await site.files("home-dyndns");
  assert.deepEqual(
    [await report({ myip: A }, first), await report({ myip: A })],
    ["401 badauth", `200 nochg ${A}`],
  );

  await site.setSpec({ source: { opnsense: { credentials: "firewall" } } });
  await site.sweep();
  assert.deepEqual(
    [await site.files("home-dyndns"), await report({ myip: B }, second)],
    [undefined, "401 badauth"],
  );
  await site.assertSound(A);

  await site.setSpec(DYNDNS);
  await site.sweep();
  const third = await site.files("home-dyndns");
  await report({ myip: A });
  await site.remove();
  await site.finish();
  assert.equal(await report({ myip: B }, third), "401 badauth");
  assert.deepEqual(await cluster.vault.list(`meshwarden/metadata/hosts/local/${site.name}`), []);
});
