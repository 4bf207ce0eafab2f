// The time to import each bundle in a new process.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { functionNames } from "../../lib/catalog.ts";
import { scratch } from "../support/basics.ts";
import { bundlePath, instanceOf } from "../support/bundled.ts";
import { median } from "./measure.ts";

const SAMPLES = 21;

export async function measureLoad() {
  const paths = { bare: join(scratch(), "bare.mjs") };
  writeFileSync(paths.bare, 'import "node:https"; export const handler = () => {};');
  for (const name of functionNames) paths[name] = await bundlePath(name);
  const times = Object.fromEntries(["bare", ...functionNames].map((name) => [name, []]));
  for (let sample = 0; sample < SAMPLES; sample++) {
    for (const [name, taken] of Object.entries(times)) {
      const instance = await instanceOf(paths[name]);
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
