#!/usr/bin/env node
// The `meshwarden` command of an installed package.
delete process.env.INIT_CWD;
process.argv.splice(2, 0, "start");
await import("./launch.js");
