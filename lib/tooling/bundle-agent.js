import { fileURLToPath } from "node:url";
import { bundle } from "./bundle.js";

const file = fileURLToPath(new URL("../../dist/meshwarden-agent.mjs", import.meta.url));
await bundle("lib/cli/agent-main.ts", file);
process.stdout.write(`${file}\n`);
