// The Helm values of teleport-kube-agent, in the operator's layouts. All pure.
import { Document, isMap, parseDocument, Scalar, YAMLMap } from "yaml";
import { isRecord } from "../common/collections.ts";
import { Failure } from "../common/errors.ts";

const NESTED = "teleport-kube-agent";
const NESTED_SINCE = [0, 11, 0];
/** The Teleport that such a chart bundles. A lower override would be a downgrade. */
const BUNDLED_TELEPORT = [18, 7, 6];

/** An undefined value removes the key. */
export type Values = Readonly<Record<string, string | undefined>>;

function isAtLeast(version: string | undefined, floor: readonly number[]): boolean {
  const match = /^v?(\d+)(?:\.(\d+))?(?:\.(\d+))?(-[\w.-]+)?(?:\+[\w.-]+)?$/.exec(version?.trim() ?? "");
  if (!match) return false;
  const difference = floor
    .map((part, index) => Number(match[index + 1] ?? 0) - part)
    .find((delta) => delta !== 0);
  return difference === undefined ? !match[4] : difference > 0;
}

/** The error leaves YAML's own message out, which would quote the line, and so perhaps a token. */
function parse(text: string | undefined, source: string): Document {
  const document: Document = parseDocument((text ?? "").replace(/^\uFEFF/, ""), { logLevel: "silent" });
  const [error] = document.errors;
  const isEmpty = !error && document.toJS() === null;
  if (error || !(isEmpty || isMap(document.contents))) {
    throw new Failure(
      "BadValues",
      `${source}: values is not a YAML mapping${error?.linePos ? `: mend line ${error.linePos[0].line}` : ""}`,
    );
  }
  if (isEmpty) document.contents = new YAMLMap();
  return document;
}

export function authTokenIn(text: string | undefined, source: string): string | undefined {
  const document = parse(text, source);
  return [document.getIn([NESTED, "authToken"]), document.get("authToken")].find(
    (token): token is string => typeof token === "string" && token !== "",
  );
}

export function listsApps(text: string | undefined, source: string): boolean {
  const values: unknown = parse(text, source).toJS();
  return isRecord(values) && Array.isArray(values.apps) && values.apps.length > 0;
}

/** Nested for a chart that reads them there. An older or unknown one gets them flat too, ready for its upgrade. */
export function withAgentValues(
  text: string | undefined,
  source: string,
  values: Values,
  chartVersion: string | undefined,
): string {
  const { teleportVersionOverride: override } = values;
  const nestedOnly = isAtLeast(chartVersion, NESTED_SINCE);
  const flat = Object.entries(values).map(([key, value]) => [[key], nestedOnly ? undefined : value] as const);
  const nested = Object.entries(values).map(
    ([key, value]) =>
      [
        [NESTED, key],
        key === "teleportVersionOverride" && !isAtLeast(override, BUNDLED_TELEPORT) ? undefined : value,
      ] as const,
  );
  return edited(text, source, [...flat, ...nested]);
}

export function withTbotOutput(
  text: string | undefined,
  source: string,
  registerName: string,
  cluster: string,
): string {
  return edited(text, source, [[["outputs", registerName], cluster]]);
}

/** Others' keys and comments survive, and text that says the same already is returned as it is. */
function edited(
  text: string | undefined,
  source: string,
  wanted: readonly (readonly [readonly string[], string | undefined])[],
): string {
  const document = parse(text, source);
  const differing = wanted.filter(([path, value]) => document.getIn(path) !== value);
  if (differing.length === 0) return text ?? "";
  for (const [path, value] of differing) {
    const [parent = ""] = path;
    if (value === undefined) document.deleteIn(path);
    else {
      if (path.length > 1 && !isMap(document.get(parent))) document.set(parent, new YAMLMap());
      document.setIn(path, Object.assign(new Scalar(value), { type: Scalar.QUOTE_DOUBLE }));
    }
  }
  return document.toString({ lineWidth: 0 });
}
