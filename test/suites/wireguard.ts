import "../wireguard/peers.test.ts";
import "../wireguard/delivery.test.ts";
import "../e2e/vpn.test.ts";
import "../reconcile/driver.test.ts";
