// Publishes three jobs. Once `post` returns, the job is on disk.

import { post } from "./gateway.mjs";

for (const number of [1, 2, 3]) {
  const { id, status } = await post(`queues/jobs/messages?id=javascript-${number}`, {
    account: "shop",
    amount: number,
  });
  console.log(id, status);
}
