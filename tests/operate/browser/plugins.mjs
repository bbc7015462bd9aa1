import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { api, inConsole, stats } from "./session.mjs";

const wasm = readFileSync(new URL("../../../plugins/built/order-rules.wasm", import.meta.url));
const withEmptySection = Buffer.concat([wasm, Buffer.from([0, 2, 1, 120])]);
const file = (buffer) => ({ name: "rules.wasm", mimeType: "application/wasm", buffer });
const order = (id) => ({ order_id: id, amount: 500 });

await inConsole(async ({ page, role, see, open, confirm }) => {
  async function configure(config) {
    await open("plugins/rules");
    await page.getByLabel("Config, as JSON").fill(JSON.stringify(config));
    await page.getByLabel("CPU time for a call").fill("5s");
    const saved = page.waitForResponse((answer) => answer.request().method() === "PATCH");
    await role("button", "Save").click();
    assert.deepEqual((await (await saved).json()).config, config);
  }
  async function publish(choice, body) {
    await open("publish/exchanges/orders");
    await page.getByLabel("Routing key").fill("order.created");
    await page.getByLabel("Body").fill(JSON.stringify(body));
    await role("button", choice).click();
  }

  await open("plugins");
  await page.getByLabel("Module").setInputFiles(file(Buffer.from("not a module")));
  await role("button", "Upload").click();
  await page.locator(".toast.bad").waitFor();
  await page.getByLabel("Module").setInputFiles(file(wasm));
  await role("button", "Upload").click();
  await see("Version 1 is live.");
  await api("PUT", "definitions", {
    exchanges: { orders: { plugins: ["rules"] } },
    queues: { billing: { bindings: [{ exchange: "orders", key: "#" }], dead_letter: { queue: "review" } }, review: {} },
  });
  await configure({ threshold: "100", review_queue: "review" });

  await open("topology");
  await page.locator(".box.exchanges .plugin").waitFor();
  assert.deepEqual(await page.locator(".label").allInnerTexts(), ["#", "dead letters"]);

  await publish("Explain", order("1"));
  await see("It would be queued in billing, review.");
  const steps = new Set(await page.locator(".steps strong").allInnerTexts());
  assert.deepEqual([...steps], ["keys", "publish", "dedup", "bindings", "route", "commit"]);
  assert.equal((await stats("billing")).ready, 0);
  await publish("Explain", {});
  await see('It would be refused: plugin "rules" refused');
  await publish("Publish", order("1"));
  await see("It was queued in billing, review.");

  await configure({ threshold: "100", review_queue: "missing" });
  await publish("Publish", order("2"));
  await see("It was refused");
  await configure({});
  await see('there is no queue named "missing"');

  await page.getByLabel("Module").setInputFiles(file(withEmptySection));
  await role("button", "Run as shadow").click();
  await role("button", "Promote").waitFor();
  await api("POST", "exchanges/orders/messages", order("3"));
  await page.locator("dt:text('Compared') + dd", { hasText: /^[1-9]/ }).waitFor();
  await role("button", "Promote").click();
  await confirm("Promote");
  await see("Version 2 is live.");
  await role("button", "Roll back").click();
  await confirm("Roll back");
  await see("Version 1 is live.");
  assert.equal((await api("GET", "plugins/rules")).version, 1);
});
