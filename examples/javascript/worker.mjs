// Acks a job that is done, rejects one that can never be done, and has any other failure retried.

import { receive, settle } from "./gateway.mjs";

/** @param {string} body */
async function work(body) {
  const { amount, account } = JSON.parse(body);
  console.log(`paid ${amount} to ${account}`);
}

for await (const message of receive("jobs")) {
  await work(message.body).then(
    () => settle("jobs", "ack", message),
    (error) => settle("jobs", error instanceof SyntaxError ? "reject" : "nack", message, { error: String(error) }),
  );
}
