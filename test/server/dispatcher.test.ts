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
