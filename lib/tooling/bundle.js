import { mkdir, readdir, writeFile } from "node:fs/promises";
import { basename, join } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";

const root = fileURLToPath(new URL("../..", import.meta.url));

/** What libraries import but never use here. Every request goes through lib/common/http.ts, and Lambda sets the role's credentials. */
const UNUSED = [
  { by: /node_modules\/node-vault\//, filter: /^axios$/ },
  { by: /node_modules\/@aws-sdk\//, filter: /^(@aws-sdk\/credential-provider-node|bowser)$/ },
];

/** @type {import("esbuild").Plugin} */
const withoutUnused = {
  name: "without-unused",
  setup(bundler) {
    for (const { by, filter } of UNUSED)
      bundler.onResolve({ filter }, ({ path, importer }) =>
        by.test(importer) ? { path, namespace: "unused" } : undefined,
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
    plugins: [withoutUnused],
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
