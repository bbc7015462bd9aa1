// A test publish, which shows each step's decision.

import { call } from "./api.js";
import { fill, h } from "./dom.js";
import { micros } from "./format.js";
import { live } from "./live.js";
import { card, empty, field, form, heading, route } from "./widgets.js";

const SUGGESTIONS = 50;

/** @type {(kind?: string, name?: string) => Promise<Page>} */
export async function publishPage(givenKind, givenName) {
  /** @type {{exchanges: Exchange[]}} */
  const { exchanges } = await call("GET", ["exchanges"]);
  /** @type {() => string[]} */
  const names = () => (kind.value === "queues" ? [...live.queues.keys()] : exchanges.map((it) => it.name));
  /** @type {() => void} */
  const suggest = () =>
    fill(
      known,
      names()
        .filter((it) => it.includes(name.value))
        .slice(0, SUGGESTIONS)
        .map((value) => h("option", { value })),
    );
  const known = h("datalist", { id: "names" });
  const kind = h(
    "select",
    { onchange: suggest },
    h("option", { value: "exchanges" }, "Exchange"),
    h("option", { value: "queues" }, "Queue"),
  );
  const name = h("input", { list: "names", required: true, autocomplete: "off", value: givenName, oninput: suggest });
  const [key, id, orderKey] = [h("input"), h("input"), h("input")];
  const contentType = h("input", { value: "application/json" });
  const headers = h("textarea", { rows: 2, placeholder: "region: north" });
  const body = h("textarea", { rows: 8, spellcheck: "false" }, "{}");
  const outcome = h(
    "div",
    { "aria-live": "polite" },
    empty("Explain shows what each step would decide, and stores nothing."),
  );
  kind.value = (givenKind ?? (exchanges.length > 0 ? "exchanges" : "queues")) === "queues" ? "queues" : "exchanges";
  suggest();

  /** @param {string} choice */
  async function submit(choice) {
    const given = Object.entries({ key, id, order_key: orderKey, content_type: contentType }).filter(
      ([, it]) => it.value,
    );
    const fields = Object.fromEntries(given.map(([field, input]) => [field, input.value]));
    const batch = { messages: [{ ...fields, headers: parseHeaders(headers.value), body: body.value }] };
    /** @type {(dryRun: boolean) => Promise<PublishResult>} */
    const send = async (dryRun) => {
      const query = { partial: "true", dry_run: String(dryRun) };
      return (await call("POST", [kind.value, name.value, "batch"], { query, body: batch })).results[0];
    };
    fill(outcome);
    const rehearsal = await send(true);
    const real = choice === "publish";
    fill(
      outcome,
      verdict(real ? await send(false) : rehearsal, real),
      steps(rehearsal),
      real && h("small", {}, "The steps are those of a dry run made just before."),
    );
  }

  const draft = form(
    submit,
    h(
      "div",
      { class: "fields" },
      field("To", kind),
      field("Name", name),
      field("Routing key", key),
      field("Content type", contentType),
    ),
    h("div", { class: "fields" }, field("Id", id), field("Order key", orderKey)),
    field("Headers, one a line", headers),
    field("Body", body),
    h(
      "div",
      { class: "actions" },
      h("button", { class: "primary" }, "Explain"),
      h("button", { value: "publish" }, "Publish"),
    ),
    known,
  );
  const columns = h("div", { class: "columns" }, card("Message", draft), card("Decisions", outcome));
  return { title: "Test publish", content: [heading("Test publish"), columns] };
}

/** @param {string} text */
function parseHeaders(text) {
  const pairs = text
    .split("\n")
    .filter((line) => line.trim())
    .map((line) => {
      const colon = line.indexOf(":");
      if (colon < 1) throw new Error(`“${line}” is not a header; write it as “region: north”.`);
      return [line.slice(0, colon).trim(), line.slice(colon + 1).trim()];
    });
  return Object.fromEntries(pairs);
}

/** @type {(result: PublishResult, real: boolean) => HTMLElement} */
function verdict({ error, status, queues = [] }, real) {
  const was = real ? "It was" : "It would be";
  if (error) return h("p", { class: "notice bad" }, `${was} refused: ${error.detail}`);
  if (status !== "queued")
    return h("p", { class: "notice warn" }, `${was} ${status === "dropped" ? status : "skipped as a duplicate"}.`);
  const links = queues.map((queue, index) => [index > 0 && ", ", h("a", { href: route("queues", queue) }, queue)]);
  return h("p", { class: "notice good" }, `${was} queued in `, links, ".");
}

/** @param {PublishResult} result */
function steps({ error, trace = error?.trace ?? [] }) {
  const items = trace.map(({ step, plugin, decision, micros: took }) => {
    const by = plugin && h("a", { class: "plugin", href: route("plugins", plugin) }, plugin);
    return h(
      "li",
      {},
      h("div", {}, h("strong", {}, step), by, h("small", {}, micros(took))),
      h("div", { class: "lines" }, decision),
    );
  });
  return h("ol", { class: "steps" }, items);
}
