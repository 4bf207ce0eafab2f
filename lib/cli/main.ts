import { fileURLToPath } from "node:url";
import { describeError } from "../common/errors.ts";
import { progress } from "../tooling/child.js";
import { print, table, UsageError, type Command } from "./command.ts";
import { connectCommand } from "./connect.ts";
import { invokeCommand } from "./invoke.ts";
import { purgeCommand } from "./purge.ts";
import { runCommand } from "./run.ts";
import { sandboxCommand } from "./sandbox.ts";
import { serveCommand } from "./serve.ts";

const commands = new Map<string, Command>([
  ["run", runCommand],
  ["sandbox", sandboxCommand],
  ["serve", serveCommand],
  ["connect", connectCommand],
  ["invoke", invokeCommand],
  ["purge", purgeCommand],
]);

const EXAMPLE = fileURLToPath(new URL("../../docs/examples/fleet.yaml", import.meta.url));
const isHelp = (arg: string) => arg === "--help" || arg === "-h";

function overview(): string {
  const rows = [...commands].map(([name, { summary }]) => [`  ${name}`, summary]);
  return `Usage: npm start -- COMMAND [FLAGS]\n\n${table(rows)}\n\nWith no command, runs the example fleet into out/. Add --help to a command for its flags.`;
}

async function main([name = "", ...args]: string[], signal: AbortSignal): Promise<number> {
  const command = commands.get(name === "help" ? (args[0] ?? "") : name);
  if (name === "help" || isHelp(name) || args.some(isHelp)) {
    print(command ? `${command.summary}.\n\n${command.help}` : overview());
    return 0;
  }
  try {
    if (!command)
      throw new UsageError(
        `there is no command ${JSON.stringify(name)}: use ${[...commands.keys()].join(", ")}`,
      );
    return await command.run(args, signal);
  } catch (error) {
    if (signal.aborted) return 130;
    progress(describeError(error).message);
    if (!(error instanceof UsageError)) return 1;
    progress(`see: npm start -- ${command ? `${name} ` : ""}--help`);
    return 2;
  }
}

const interrupted = new AbortController();
for (const event of ["SIGINT", "SIGTERM", "SIGHUP", "disconnect"])
  process.on(event, () => interrupted.abort());
// A reader that has gone away, as `head` does, must not stop us before we have cleaned up.
for (const stream of [process.stdout, process.stderr]) stream.on("error", () => undefined);

const args = process.argv.slice(2);
const code = await main(args.length > 0 ? args : ["run", "-f", EXAMPLE], interrupted.signal);
// Passes in flight are safe to cut off, so only output is waited for.
process.stdout.write("", () => process.stderr.write("", () => process.exit(code)));
