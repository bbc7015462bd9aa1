// A queue's messages in each state. Looking takes nothing.

import { call, reason } from "./api.js";
import { fill, h } from "./dom.js";
import { count, counted } from "./format.js";
import { live, poll } from "./live.js";
import { message } from "./message.js";
import { button, confirm, empty, route } from "./widgets.js";

/** @type {State[]} */
const STATES = ["ready", "delayed", "leased", "dead", "retained"];
const PAGE = "20";

/** @param {string} queue @param {string} [wanted] A state. */
export function messages(queue, wanted) {
  let state = STATES.find((it) => it === wanted) ?? "ready";
  /** @type {string | null} */
  let cursor = null;
  let loads = 0;
  const list = h("div", { class: "messages", tabindex: -1 });
  const tabs = STATES.map((it) => h("button", { onclick: () => show(it) }));
  const more = button("Show more", () => load(cursor));
  const redrive = button("Redrive all", redriveAll, "primary");
  const purge = button("Purge", purgeAll, "danger");
  const actions = h(
    "div",
    { class: "actions" },
    button("Refresh", () => load(null)),
    redrive,
    purge,
  );
  const bar = h(
    "div",
    { class: "bar" },
    h("div", { class: "tabs", role: "group", "aria-label": "State" }, tabs),
    actions,
  );
  const held = (/** @type {State} */ it) => live.queues.get(queue)?.queue.stats[it] ?? 0;

  /** @param {State} chosen */
  function show(chosen) {
    state = chosen;
    history.replaceState(null, "", route("queues", queue, state));
    more.hidden = true;
    fill(list, empty("Loading…"));
    update();
    void load(null);
  }

  /** @param {string | null} from */
  async function load(from) {
    const mine = ++loads;
    const query = { state, limit: PAGE, ...(from && { cursor: from }) };
    /** @type {{messages: Message[], cursor?: string | null, failure?: string}} */
    const page = await call("GET", ["queues", queue, "messages"], { query }).catch((error) => ({
      messages: [],
      failure: reason(error),
    }));
    if (mine !== loads) return;
    cursor = page.cursor ?? null;
    more.hidden = !cursor;
    const rows = page.messages.map((it) => message(it, state, actionsOn(it)));
    if (from && !page.failure) list.append(...rows);
    else fill(list, rows.length > 0 ? rows : empty(page.failure ?? `No ${state} messages.`));
  }

  /** @type {(method: string, path: string[], body?: object) => Promise<any>} */
  async function change(method, path, body) {
    const answer = await call(method, ["queues", queue, ...path], { body });
    await Promise.all([load(null), poll()]);
    list.focus({ preventScroll: true });
    return answer;
  }

  /** @param {object} choice */
  async function redriveSome(choice) {
    const { moved } = await change("POST", ["redrive"], choice);
    return `Sent ${counted(moved, "message")} back.`;
  }

  /** @param {Message} it */
  function actionsOn({ id }) {
    const remove = async () => {
      if (!(await confirm(`Delete every message with the id “${id}” from “${queue}” for good?`, "Delete"))) return;
      await change("DELETE", ["messages", id]);
      return "Deleted.";
    };
    return [
      state === "dead" && button("Redrive", () => redriveSome({ ids: [id] }), "primary"),
      state !== "leased" && state !== "retained" && button("Delete", remove, "danger"),
    ];
  }

  async function redriveAll() {
    const question = `Send ${counted(held("dead"), "dead letter")} back to “${queue}”, with fresh attempts?`;
    if (await confirm(question, "Redrive", "primary")) return redriveSome({ all: true });
  }

  async function purgeAll() {
    const doomed = state;
    if (!(await confirm(`Delete ${counted(held(doomed), `${doomed} message`)} from “${queue}” for good?`, "Purge")))
      return;
    const { purged } = await change("POST", ["purge"], { state: doomed });
    return `Purged ${counted(purged, "message")}.`;
  }

  function update() {
    STATES.forEach((it, index) => {
      tabs[index].ariaPressed = String(it === state);
      tabs[index].textContent = `${it[0].toUpperCase()}${it.slice(1)} ${count(held(it))}`;
    });
    redrive.hidden = state !== "dead" || held("dead") === 0;
    purge.hidden = held(state) === 0;
  }

  more.hidden = true;
  void load(null);
  return { element: h("section", { class: "card", "aria-label": "Messages" }, bar, list, more), update };
}
