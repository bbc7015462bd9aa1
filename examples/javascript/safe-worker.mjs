// A worker that is safe against redelivery: a job's effect is named for its id, so doing it twice changes nothing.
// With a payment service, pass the id as its idempotency key in the same way.
// Usage: safe-worker.mjs FOLDER

import { createHash, randomUUID } from "node:crypto";
import { link, mkdir, open, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";

import { receive, settle } from "./gateway.mjs";

const folder = process.argv[2];

/** @param {import("./gateway.mjs").Message} message */
async function fileOnce({ id, body }) {
  // The publisher chooses the id, so it is not used as a file name itself.
  const invoice = join(folder, `${createHash("sha256").update(id).digest("hex")}.json`);
  const draft = join(folder, `${randomUUID()}.draft`);
  await writeFile(draft, body, { flush: true });
  // A link appears whole or not at all, and never replaces a file.
  const isNew = await link(draft, invoice).then(
    () => true,
    (error) => (error.code === "EEXIST" ? false : Promise.reject(error)),
  );
  await rm(draft);
  await directory.sync();
  return isNew;
}

await mkdir(folder, { recursive: true });
const directory = await open(folder);
for await (const message of receive("jobs")) {
  console.log((await fileOnce(message)) ? "filed" : "skipped", message.id);
  await settle("jobs", "ack", message);
}
await directory.close();
