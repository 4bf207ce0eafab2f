import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { exec, scratch } from "../support/basics.ts";

test("a skipped test is listed with its reason, and fails the run under CI", async () => {
  const file = join(scratch(), "skips.mjs");
  writeFileSync(
    file,
    'import { test } from "node:test"; test("needs a tool", { skip: "it is missing" }, () => {});',
  );
  for (const [CI, expected] of [
    ["", 0],
    ["true", 1],
  ]) {
    const { code, stdout } = await exec(
      process.execPath,
      ["--test", "--test-reporter=./test/support/reporter.ts", file],
      { env: { CI } },
    );
    assert.equal(code, expected);
    assert.match(stdout, /Skipped:\n {2}needs a tool: it is missing/);
  }
});
