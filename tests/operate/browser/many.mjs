import assert from "node:assert/strict";
import { api, inConsole } from "./session.mjs";

const queue = (_, number) => [`tenant-${number}`, { bindings: [{ exchange: "events", key: `t${number}` }] }];
const queues = Object.fromEntries(Array.from({ length: 10_000 }, queue));
await api("PUT", "definitions", { exchanges: { events: {} }, queues });
await api("POST", "exchanges/events/messages?key=t7777", {});

await inConsole(async ({ page, role, see, open }) => {
  const isSmall = async () => assert((await page.locator("main *").count()) < 2000);
  await open("");
  await see("10,000 queues, page 1 of 200");
  assert.match(await page.locator("tbody tr").first().innerText(), /^tenant-7777/);
  await isSmall();
  await role("button", "Next").click();
  await see("page 2 of 200");
  await page.getByLabel("Filter queues").fill("tenant-999");
  await see(/^11 queues$/);

  await role("link", "Topology").click();
  await see("Showing 150 of 10,001");
  await isSmall();
  await page.getByLabel("Filter by name").fill("tenant-7777");
  assert.deepEqual((await page.locator(".box a").allInnerTexts()).sort(), ["events", "tenant-7777"]);
  await role("link", "tenant-7777").click();
  await see("Ready 1");
});
