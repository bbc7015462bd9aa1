// Makes docs/console.png: fills an empty gateway with a shop's traffic, in which one consumer falls behind.
// Usage: TEST_TOOLS=$(tests/tools) SORTYARD_URL=… node tests/operate/browser/screenshot.mjs docs/console.png

import { setTimeout as sleep } from "node:timers/promises";
import { api, inConsole, settle } from "./session.mjs";

const SECONDS = 70;
const from = (exchange, key) => ({ bindings: [{ exchange, key }] });
await api("PUT", "definitions", {
  exchanges: { orders: {}, github: {} },
  queues: {
    billing: from("orders", "order.created"),
    shipping: from("orders", "order.created"),
    audit: from("orders", "#"),
    emails: from("orders", "order.*"),
    "payment-deadlines": {},
    builds: from("github", "push"),
  },
});

function publish(entry, count, fields) {
  const message = (_, number) => ({ body: JSON.stringify({ order_id: 48_200 + number, amount: 25 }), ...fields });
  return api("POST", `${entry}/batch`, { messages: Array.from({ length: count }, message) });
}

async function traffic(second) {
  const orders = Math.round(150 + 30 * Math.sin(second / 5) + second);
  await publish("exchanges/orders", orders, { key: "order.created" });
  await publish("queues/payment-deadlines", 20, { delay: "30m" });
  await publish("exchanges/github", 2, { key: "push" });
  if (second % 9 === 8) await settle("emails", 2, "reject", { error: "550 mailbox unavailable" });
  await settle("billing", second < 20 ? 1000 : 60, "ack");
  await Promise.all(["shipping", "audit", "emails", "builds"].map((queue) => settle(queue, 1000, "ack")));
}

await inConsole(
  async ({ page, open }) => {
    await open("");
    for (let second = 0; second < SECONDS; second++) await Promise.all([traffic(second), sleep(1000)]);
    await page.screenshot({ path: process.argv[2] });
  },
  { viewport: { width: 1280, height: 780 }, deviceScaleFactor: 1.5 },
);
