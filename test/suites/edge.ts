import "../e2e/edge.test.ts";
import "../edge/bundles.test.ts";
import "../edge/faults.test.ts";
import "../edge/kubelets.test.ts";
