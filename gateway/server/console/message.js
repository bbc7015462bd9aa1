// One message: a line, which opens to show all of it.

import { h } from "./dom.js";
import { counted } from "./format.js";
import { facts, pill, table, time } from "./widgets.js";

const EXCERPT_LETTERS = 200;
/** More than this makes a page slow, and is better read from the download. */
const SHOWN_LETTERS = 100_000;

/** @type {(it: Message, state: State, actions: Child) => HTMLElement} */
export function message(it, state, actions) {
  const death = state === "dead" ? it.deaths[0] : undefined;
  const error = death ? (death.error ?? death.note) : it.last_error;
  const summary = h(
    "summary",
    {},
    h("code", {}, it.id),
    h("span", {}, it.key),
    h(
      "span",
      { class: error ? "bad" : "muted" },
      death && pill(death.cause, "bad"),
      (error ?? it.body ?? "(not text)").slice(0, EXCERPT_LETTERS),
    ),
    time(death?.at ?? it.due_at ?? it.published_at),
  );
  const details = h("details", {}, summary);
  details.addEventListener("toggle", () => details.append(inFull(it, actions)), { once: true });
  return details;
}

/** @type {(it: Message, actions: Child) => HTMLElement} */
function inFull(it, actions) {
  const text = it.body ?? `base64:${it.body_base64}`;
  const headers = Object.entries(it.headers).map(([name, value]) => h("div", {}, h("code", {}, `${name}: ${value}`)));
  const about = facts([
    ["Id", it.id],
    ["Published", it.published_at],
    ["Exchange", it.exchange],
    ["Routing key", it.key],
    ["Order key", it.order_key],
    ["Priority", it.priority],
    ["Attempts", it.attempts],
    ["Last error", it.deaths[0]?.error !== it.last_error && it.last_error],
    ["Due", it.due_at],
    ["Lease ends", it.lease_expires_at],
    ["Content type", it.content_type],
    ["Headers", headers.length > 0 && headers],
  ]);
  const deaths = it.deaths.map(({ at, queue, cause, attempts, error, note }) => [
    time(at),
    queue,
    `${cause} after ${counted(attempts, "attempt")}`,
    [error, note].map((words) => words && h("div", { class: "lines" }, words)),
  ]);
  return h(
    "div",
    { class: "message" },
    about,
    h(
      "pre",
      { tabindex: 0 },
      text.slice(0, SHOWN_LETTERS),
      text.length > SHOWN_LETTERS && "… (the download has the rest)",
    ),
    deaths.length > 0 && table(["Died", "In queue", "Cause", "Error and note"], deaths),
    h("div", { class: "actions" }, h("button", { onclick: () => download(it) }, "Download body"), actions),
  );
}

/** @param {Message} it */
function download({ id, body, body_base64: encoded = "" }) {
  const bytes = body ?? Uint8Array.from(atob(encoded), (letter) => letter.charCodeAt(0));
  // Never the message's own content type, under which a browser might run it.
  const href = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
  h("a", { href, download: `${id}.bin` }).click();
  URL.revokeObjectURL(href);
}
