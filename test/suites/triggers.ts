import "../e2e/triggers.test.ts";
import "../e2e/wan.test.ts";
import "../e2e/teleport.test.ts";
import "../e2e/faults.test.ts";
