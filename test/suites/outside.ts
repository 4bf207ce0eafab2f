import "../wan/links.test.ts";
import "../teleport/clusters.test.ts";
