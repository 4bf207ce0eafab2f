import "../nebula/issuance.test.ts";
import "../nebula/revocation.test.ts";
import "../nebula/faults.test.ts";
import "../nebula/rotation.test.ts";
import "../nebula/import.test.ts";
import "../e2e/mesh.test.ts";
