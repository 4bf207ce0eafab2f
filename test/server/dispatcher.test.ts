import assert from "node:assert/strict";
import { test } from "node:test";
import { setImmediate } from "node:timers/promises";
import { Dispatcher } from "../../lib/server/dispatcher.ts";

test("a burst of hints becomes a few passes that lose no target and mix no clusters", async () => {
  const passes = [];
  const dispatcher = new Dispatcher((trigger) => setImmediate(passes.push(trigger)));
  const hint = (cluster, name, awaits) =>
    dispatcher.enqueue({ cluster, targets: [{ kind: "K", namespace: "n", name, awaits }] });
  for (let index = 0; index < 1500; index++) hint("a", `a-${index}`);
  hint("b", "b-0", { uid: "u" });
  hint("b", "b-0");
  dispatcher.enqueue({ cluster: "b" });
  await dispatcher.idle();
  assert.deepEqual(
    passes.map(({ cluster, targets = [] }) => `${cluster}:${targets.length}`),
    ["a:1", "a:1", "a:1", "a:1", "a:1000", "a:496", "b:1", "b:0"],
  );
  assert.deepEqual(passes[6].targets[0].awaits, { uid: "u" });
});

test("one object is never in two passes at once, and does not hold others back", async () => {
  const events = [];
  const dispatcher = new Dispatcher(async ({ targets }) => {
    const names = targets.map(({ name }) => name).join();
    events.push(`start ${names}`);
    await setImmediate();
    events.push(`end ${names}`);
  });
  for (const names of [["a"], ["a", "b"]])
    dispatcher.enqueue({ targets: names.map((name) => ({ kind: "K", namespace: "n", name })) });
  await dispatcher.idle();
  assert.deepEqual(events, ["start a", "start b", "end a", "start a", "end b", "end a"]);
});
