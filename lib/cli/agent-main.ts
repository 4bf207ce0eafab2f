// The entry point of the agent's one-file bundle.
import { agentCommand } from "./agent.ts";
import { runProgram } from "./program.ts";

const args = process.argv.slice(2);
await runProgram(
  new Map([["agent", async () => agentCommand]]),
  args[0] === "agent" ? args : ["agent", ...args],
);
