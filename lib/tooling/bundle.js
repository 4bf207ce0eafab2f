import { mkdir, readdir, writeFile } from "node:fs/promises";
import { basename, join } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";

const root = fileURLToPath(new URL("../..", import.meta.url));

/**
 * The two clients import these but never use them, as every request goes through lib/common/http.ts.
 * They would be a third of a worker's bundle, and undici does not load on Node 20.
 * @type {import("esbuild").Plugin}
 */
const withoutUnusedTransports = {
  name: "without-unused-transports",
  setup(bundler) {
    bundler.onResolve({ filter: /^(undici|axios)$/ }, ({ path, importer }) =>
      /node_modules\/(@kubernetes\/client-node|node-vault)\//.test(importer)
        ? { path, namespace: "unused" }
        : undefined,
    );
    bundler.onLoad({ filter: /./, namespace: "unused" }, () => ({ contents: "module.exports = {};" }));
  },
};

/** Bundles each file of `functions/` into `dist/{function}/index.js`. */
export async function bundleFunctions() {
  for (const file of await readdir(join(root, "functions"))) {
    const folder = join(root, "dist", basename(file, ".ts"));
    await mkdir(folder, { recursive: true });
    await writeFile(join(folder, "package.json"), '{"type":"module"}\n');
    await build({
      entryPoints: [join(root, "functions", file)],
      outfile: join(folder, "index.js"),
      bundle: true,
      minify: true,
      platform: "node",
      target: "node20",
      format: "esm",
      // CommonJS dependencies call require() for Node's own modules.
      banner: {
        js: 'import{createRequire as __require}from"node:module";const require=__require(import.meta.url);',
      },
      plugins: [withoutUnusedTransports],
      logLevel: "warning",
    });
  }
}

/** The Serverless Framework plugin that bundles before anything reads `dist/`. */
export default class BundlePlugin {
  hooks = {
    "before:package:createDeploymentArtifacts": bundleFunctions,
    "before:deploy:function:packageFunction": bundleFunctions,
    "before:invoke:local:invoke": bundleFunctions,
    "before:offline:start": bundleFunctions,
    "before:offline:start:init": bundleFunctions,
  };
}
