// An object for each hook that wit/world.wit exports.
// For an editor's sake, `npx jco guest-types wit -o types` writes out the types.

import { config } from "sortyard:plugin/host@0.1.0";

/** @type {typeof import("sortyard:plugin/publish@0.1.0")} */
export const publish = {
  onPublish(message) {
    const amount = Number(message.field("/amount") || NaN);
    if (Number.isNaN(amount)) {
      return { tag: "reject", val: "the body has no number at /amount" };
    }
    if (amount > Number(config("limit") ?? Infinity)) {
      return { tag: "reject", val: "the amount is past the limit" };
    }
    return { tag: "accept" };
  },
};

/** @type {typeof import("sortyard:plugin/dedup@0.1.0")} */
export const dedup = {
  onDedup(message) {
    const key = message.header("request-id");
    return key ? { key } : undefined;
  },
};
