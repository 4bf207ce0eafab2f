import { Hash } from "@smithy/hash-node";
import { SignatureV4 } from "@smithy/signature-v4";

/** Checks an STS request with the AWS SDK's signer, not with the one that made it. Header names are lowercase. */
export async function isSignedByAws({ method, url, headers, body }, region, credentials) {
  const signer = new SignatureV4({
    service: "sts",
    region,
    credentials,
    sha256: Hash.bind(null, "sha256"),
    applyChecksum: false,
  });
  const names = /SignedHeaders=([^,]+)/.exec(headers.authorization)[1].split(";");
  const { hostname, pathname: path, searchParams } = new URL(url);
  const request = {
    method,
    protocol: "https:",
    hostname,
    path,
    query: Object.fromEntries(searchParams),
    body,
  };
  const signingDate = new Date(headers["x-amz-date"].replace(/(....)(..)(..T..)(..)(..)/, "$1-$2-$3:$4:$5"));
  const signed = Object.fromEntries(names.map((name) => [name, String(headers[name])]));
  return (
    (await signer.sign({ ...request, headers: signed }, { signingDate })).headers.authorization ===
    headers.authorization
  );
}
