// The time to import each bundle in a new process, with the Lambda client that a hint loads later.
import { writeFileSync } from "node:fs";
import { join, relative } from "node:path";
import { functionNames } from "../../lib/catalog.ts";
import { bundle } from "../../lib/tooling/bundle.js";
import { ROOT, scratch } from "../support/basics.ts";
import { instanceOf } from "./bundled.ts";
import { median } from "./measure.ts";

const SAMPLES = 21;

const withClient = (name) => `
  export { handler } from ${JSON.stringify(join(ROOT, "functions", `${name}.ts`))};
  import { lambdaClient } from ${JSON.stringify(join(ROOT, "lib/triggers/lambda.ts"))};
  await lambdaClient({ AWS_REGION: "us-east-1" });`;

export async function measureLoad() {
  const folder = scratch();
  const pathOf = (name) => join(folder, `${name}.mjs`);
  writeFileSync(pathOf("bare"), 'import "node:https"; export const handler = () => {};');
  for (const name of functionNames) {
    writeFileSync(join(folder, "entry.js"), withClient(name));
    await bundle(relative(ROOT, join(folder, "entry.js")), pathOf(name));
  }
  const times = Object.fromEntries(["bare", ...functionNames].map((name) => [name, []]));
  for (let sample = 0; sample < SAMPLES; sample++) {
    for (const [name, taken] of Object.entries(times)) {
      const instance = await instanceOf(pathOf(name));
      taken.push(instance.loadMs);
      instance.stop();
    }
  }
  return [
    { what: "a handler that imports only node:https, ms", value: median(times.bare) },
    ...functionNames.map((name) => ({
      what: `${name}: ${median(times[name]).toFixed(0)} ms; times that`,
      value: median(times[name]) / median(times.bare),
      atMost: ["admission", "audit"].includes(name) ? 5 : 9,
    })),
  ];
}
