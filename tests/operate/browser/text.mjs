// Names, keys, headers, errors and bodies that look like markup or like parts of a URL.

import assert from "node:assert/strict";
import { api, inConsole, settle } from "./session.mjs";

const odd = `<img src=x onerror=alert(1)><b>"a/b?c#d%20</b>`;
await api("PUT", "definitions", {
  exchanges: { [odd]: { type: "direct" } },
  queues: { [odd]: { bindings: [{ exchange: odd, key: odd }] } },
});
const message = { exchange: odd, id: odd, key: odd, body: odd, headers: { [odd]: odd }, content_type: "text/html" };
await api("POST", "batch", { messages: [message] });
await settle(odd, 1, "reject", { error: odd });

await inConsole(async ({ page, role, see, open, confirm }) => {
  const isText = async () => assert.equal(await page.locator("main img, main b, dialog img").count(), 0);
  const policy = (await open("")).headers()["content-security-policy"];
  assert.match(policy, /^default-src 'none'; script-src 'self';/);
  await role("link", odd).waitFor();
  await isText();

  await role("link", "Topology").click();
  await page.locator(".box.exchanges a").click();
  await page.getByLabel("Routing key").fill(odd);
  await role("button", "Explain").click();
  await see(`It would be queued in ${odd}.`);
  await isText();

  await role("link", "Topology").click();
  assert.equal(await page.locator(".label").innerText(), odd);
  await isText();
  await page.locator(".box.queues a").click();
  await role("button", "Dead 1").click();
  await page.locator("summary").click();
  assert.equal(await page.locator(".message pre").innerText(), odd);
  await role("button", "Delete").click();
  await isText();
  await confirm("Delete");
  await see("No dead messages.");
});
