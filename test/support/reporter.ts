// The usual report, then what was skipped and why. With CI=true, a skip fails the run.
import { Readable } from "node:stream";
import { spec } from "node:test/reporters";

export default async function* report(source) {
  const skipped = [];
  async function* noting() {
    for await (const event of source) {
      const excuse = event.type === "test:pass" && (event.data.skip || event.data.todo);
      if (excuse) skipped.push(`  ${event.data.name}: ${excuse}`);
      yield event;
    }
  }
  yield* Readable.from(noting()).pipe(new spec());
  if (skipped.length === 0) return;
  yield `\nSkipped:\n${skipped.join("\n")}\n`;
  if (process.env.CI !== "true") return;
  yield "With CI=true a skipped test fails.\n";
  process.exitCode = 1;
}
