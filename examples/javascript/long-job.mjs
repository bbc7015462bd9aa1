// A job that takes longer than its lease. A short lease that is extended frees the job soon if the worker dies.

import { setTimeout as sleep } from "node:timers/promises";

import { receive, settle } from "./gateway.mjs";

const LEASE_MILLIS = 3000;
const lease = `${LEASE_MILLIS}ms`;

/** @param {AbortSignal} signal Aborted once the lease is lost, since another worker will do the job. */
const work = (signal) => sleep(5000, undefined, { signal });

for await (const message of receive("jobs", lease)) {
  const lost = new AbortController();
  const extend = async () => (await settle("jobs", "extend", message, { lease })) || lost.abort();
  const heartbeat = setInterval(extend, LEASE_MILLIS / 3);
  try {
    await work(lost.signal);
    if (await settle("jobs", "ack", message)) console.log(`finished ${message.id} on attempt ${message.attempt}`);
  } catch (error) {
    if (!lost.signal.aborted) throw error;
  } finally {
    clearInterval(heartbeat);
  }
}
