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

/** @param {string} entry @param {string} outfile */
export async function bundle(entry, outfile) {
  await build({
    entryPoints: [join(root, entry)],
    outfile,
    bundle: true,
    minify: true,
    platform: "node",
    target: "node20",
    format: "esm",
    // CommonJS dependencies call require() for Node's own modules.
    banner: {
      js: '#!/usr/bin/env node\nimport{createRequire as __require}from"node:module";const require=__require(import.meta.url);',
    },
    plugins: [withoutUnusedTransports],
    logLevel: "warning",
  });
}

/** Bundles one file of `functions/`, or each, into `dist/{function}/index.js`. @param {string} [only] */
export async function bundleFunctions(only) {
  const names = (await readdir(join(root, "functions"))).map((file) => basename(file, ".ts"));
  for (const name of names.filter((name) => name === (only ?? name))) {
    const folder = join(root, "dist", name);
    await mkdir(folder, { recursive: true });
    await writeFile(join(folder, "package.json"), '{"type":"module"}\n');
    await bundle(`functions/${name}.ts`, join(folder, "index.js"));
  }
}

/** The Serverless Framework plugin that bundles before anything reads `dist/`. */
export default class BundlePlugin {
  /** @param {unknown} _serverless @param {{ function?: string }} options */
  constructor(_serverless, options) {
    const all = () => bundleFunctions();
    const named = () => bundleFunctions(options.function);
    this.hooks = {
      "before:package:createDeploymentArtifacts": all,
      "before:deploy:function:packageFunction": named,
      "before:invoke:local:invoke": named,
      "before:offline:start": all,
      "before:offline:start:init": all,
    };
  }
}
