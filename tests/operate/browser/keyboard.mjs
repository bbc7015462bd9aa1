// Signs in and redrives, with no pointer and in the dark.

import assert from "node:assert/strict";
import { api, inConsole, settle, stats } from "./session.mjs";

await api("PUT", "definitions", { queues: { audit: {}, billing: {} } });
await api("POST", "queues/billing/messages", { order: 1 });
await settle("billing", 1, "reject");

async function scenario({ page, role, see, open }) {
  const focused = () => page.evaluate(() => document.activeElement.innerText);
  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  async function tabTo(text) {
    for (let presses = 0; !text.test(await focused()); presses++) {
      assert(presses < 80, `Tab never reaches ${text}`);
      await page.keyboard.press("Tab");
    }
  }
  async function choose(text) {
    await tabTo(text);
    await page.keyboard.press("Enter");
  }

  await open("");
  await see("This gateway needs a token");
  await page.keyboard.type("not-the-token\n");
  await see("does not know that token");
  await page.keyboard.type(`${process.env.SORTYARD_TOKEN}\n`);
  await see("2 queues");
  await page.keyboard.type("/bill");
  await see(/^1 queue$/);

  await tabTo(/^billing$/);
  await api("POST", "queues/billing/batch", { messages: Array(77).fill({ body: "x" }) });
  await role("cell", "77").waitFor();
  assert.equal(await focused(), "billing", "a refresh keeps the focus");
  await page.keyboard.press("Enter");
  await see("Dead 1");
  await choose(/^Dead 1$/);
  await choose(/^Redrive all$/);
  assert.equal(await focused(), "Cancel");
  await choose(/^Redrive$/);
  await see("Sent 1 message back.");
  assert.equal((await stats("billing")).ready, 78);

  assert.equal(await background(), "rgb(15, 18, 23)");
  await choose(/^Light$/);
  assert.equal(await background(), "rgb(244, 245, 247)");
  await choose(/^Sign out$/);
  await see("This gateway needs a token");
}

await inConsole(scenario, { colorScheme: "dark" });
