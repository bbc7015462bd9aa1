import assert from "node:assert/strict";
import { api, inConsole, settle, stats } from "./session.mjs";

await inConsole(async ({ page, role, see, open, confirm }) => {
  await open("");
  await see("There are no queues yet");
  await api("PUT", "definitions", { queues: { audit: {}, billing: { retain: { for: "1h" } } } });
  const messages = ["a", "b", "c", "d", "e", "f", "g"].map((id) => ({ id, body: `body of ${id}` }));
  await api("POST", "queues/billing/batch", { messages: [...messages, { body: "later", delay: "1h" }] });
  await settle("billing", 3, "reject", { error: "card declined" });
  await settle("billing", 1, "ack");

  await see("not consumed");
  assert.match(await page.locator("tbody tr").first().innerText(), /^billing/, "the largest backlog is on top");
  assert.deepEqual(await page.locator(".chart").first().locator("dd").allInnerTexts(), ["3", "1", "0", "3"]);
  assert.match(await page.locator("polyline.enqueued").getAttribute("points"), /,\d\d?\.\d\d/, "the rate left zero");

  await role("link", "billing").click();
  await see("Check that its consumers are running");
  await see("body of e");
  await api("POST", "queues/billing/receive?lease=1h");
  for (const [state, body] of Object.entries({ Delayed: "later", Leased: "body of e", Retained: "body of d" })) {
    await role("button", `${state} 1`).click();
    await see(body);
  }

  await role("button", "Dead 3").click();
  await see("card declined");
  await page.locator("summary").first().click();
  await see("rejected after 1 attempt");
  await role("button", "Redrive").click();
  await see("Sent 1 message back.");
  assert.equal((await stats("billing")).dead, 2);
  await role("button", "Redrive all").click();
  await confirm("Redrive");
  await see("No dead messages.");

  await role("button", "Pause").click();
  await see("Nothing is delivered until it is resumed");
  await role("button", "Ready 5").click();
  await role("button", "Purge").click();
  await confirm("Cancel");
  assert.equal((await stats("billing")).ready, 5);
  await role("button", "Purge").click();
  await confirm("Purge");
  await see("Purged 5 messages.");

  const filler = { body: "x".repeat(100_000) };
  await assert.rejects(async () => {
    for (;;) await api("POST", "queues/audit/messages", filler);
  }, /max_disk/);
  await see("Publishes are refused");

  await page.route("**/v1/queues", (route) => route.abort());
  await see("These figures are old.");
  await page.unroute("**/v1/queues");
  await see(/^Live$/);
});
