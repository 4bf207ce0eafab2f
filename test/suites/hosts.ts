import "../e2e/agents.test.ts";
import "../hosts/enroll.test.ts";
import "../hosts/protocol.test.ts";
