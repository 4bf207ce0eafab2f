import { fileURLToPath } from "node:url";
import { agentCommand } from "./agent.ts";
import type { Command } from "./command.ts";
import { connectCommand } from "./connect.ts";
import { enrollCodeCommand } from "./enroll-code.ts";
import { importCommand } from "./import.ts";
import { invokeCommand } from "./invoke.ts";
import { runProgram } from "./program.ts";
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
  ["enroll-code", enrollCodeCommand],
  ["agent", agentCommand],
  ["import", importCommand],
  ["purge", purgeCommand],
]);

const EXAMPLE = fileURLToPath(new URL("../../docs/examples/fleet.yaml", import.meta.url));

const args = process.argv.slice(2);
await runProgram(commands, args.length > 0 ? args : ["run", "-f", EXAMPLE]);
