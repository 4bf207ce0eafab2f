// What the OCI stand-in demands of a request.
import { createHash, generateKeyPairSync, verify } from "node:crypto";
import { isIPv4 } from "node:net";

export const USER = {
  tenancy: "ocid1.tenancy.oc1..acme",
  user: "ocid1.user.oc1..meshwarden",
  fingerprint: "0a:1b:2c:3d:4e:5f:60:71:82:93:a4:b5:c6:d7:e8:f9",
  region: "us-ashburn-1",
};
const GROUPS = /^GROUP(2|5|14|19|20|24)$/;
export const TUNNEL = {
  routing: /^(BGP|STATIC|POLICY)$/,
  ikeVersion: /^V[12]$/,
  phaseOneConfig: {
    isCustomPhaseOneConfig: /^true$/,
    encryptionAlgorithm: /^AES_(128|192|256)_CBC$/,
    authenticationAlgorithm: /^(SHA2_384|SHA2_256|SHA1_96)$/,
    diffieHelmanGroup: GROUPS,
    lifetimeInSeconds: /^\d+$/,
  },
  phaseTwoConfig: {
    isCustomPhaseTwoConfig: /^true$/,
    encryptionAlgorithm: /^AES_(128|192|256)_(GCM|CBC)$/,
    authenticationAlgorithm: /^HMAC_(SHA2_256|SHA1)_128$/,
    isPfsEnabled: /^(true|false)$/,
    pfsDhGroup: GROUPS,
    lifetimeInSeconds: /^\d+$/,
  },
};

let keys;

/** A short key, as the tests sign thousands of requests. */
export const apiKey = () => (keys ??= generateKeyPairSync("rsa", { modulusLength: 1024 }));

export function refuse(status, code, message = code) {
  throw Object.assign(new Error(message), { status, code });
}

export function checkFields(body, required, optional) {
  for (const field of required) if (body[field] === undefined) refuse(400, "MissingParameter", field);
  for (const field of Object.keys(body))
    if (![...required, ...optional].includes(field))
      refuse(400, "InvalidParameter", `${field} cannot be set`);
}

export function checkShape(value, shape) {
  for (const [field, given] of Object.entries(value)) {
    if (!shape[field] || shape[field].test?.(given) === false) refuse(400, "InvalidParameter", field);
    if (!shape[field].test) checkShape(given, shape[field]);
  }
}

export function checkRoutes(routes) {
  const valid = routes.every((route) => /\/\d\d?$/.test(route) && isIPv4(route.split("/")[0]));
  if (!valid || routes.length < 1 || routes.length > 10) refuse(400, "InvalidParameter", "staticRoutes");
}

export function checkSignature({ method, url, headers }, body) {
  const fields = Object.fromEntries(
    [...(headers.authorization ?? "").matchAll(/(\w+)="([^"]*)"/g)].map((match) => match.slice(1)),
  );
  const names = (fields.headers ?? "").toLowerCase().split(" ");
  const content = ["POST", "PUT"].includes(method)
    ? ["content-type", "content-length", "x-content-sha256"]
    : [];
  const values = { ...headers, "(request-target)": `${method.toLowerCase()} ${url}` };
  const signed = Buffer.from(names.map((name) => `${name}: ${values[name]}`).join("\n"));
  const valid =
    headers.authorization?.startsWith('Signature version="1",') &&
    fields.algorithm === "rsa-sha256" &&
    fields.keyId === `${USER.tenancy}/${USER.user}/${USER.fingerprint}` &&
    ["x-date", "(request-target)", "host", ...content].every((name) => names.includes(name)) &&
    Math.abs(Date.parse(headers["x-date"]) - Date.now()) <= 5 * 60_000 &&
    (content.length === 0 ||
      headers["x-content-sha256"] === createHash("sha256").update(body).digest("base64")) &&
    verify("sha256", signed, apiKey().publicKey, Buffer.from(fields.signature ?? "", "base64"));
  if (!valid) refuse(401, "NotAuthenticated");
}
