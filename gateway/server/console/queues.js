// The first page: all queues, with the largest backlog on top.

import { charts, sparkline } from "./chart.js";
import { h, patch } from "./dom.js";
import { count, counted, duration, rate } from "./format.js";
import { findings } from "./health.js";
import { latest, live } from "./live.js";
import { empty, heading, pill, route, search } from "./widgets.js";

const PAGE_ROWS = 50;

/** @type {[keyof Sample, string, (value: number) => string][]} */
const COLUMNS = [
  ["ready", "Ready", count],
  ["oldest", "Oldest", duration],
  ["enqueued", "In", rate],
  ["acked", "Acked", rate],
  ["delayed", "Delayed", count],
  ["leased", "Leased", count],
  ["dead", "Dead", count],
];

/** Outlasts a visit to another page. @type {{order: keyof Sample | "name", filter: string, page: number}} */
const choice = { order: "ready", filter: "", page: 0 };

/** @returns {Page} */
export function queuesPage() {
  const graphs = charts(() => live.history);
  const [rows, summary, welcome] = [h("tbody"), h("span", { class: "muted" }), firstSteps()];
  const filter = search("Filter queues", () => choose({ filter: filter.value, page: 0 }));
  filter.value = choice.filter;
  const previous = h("button", { onclick: () => choose({ page: choice.page - 1 }) }, "Previous");
  const next = h("button", { onclick: () => choose({ page: choice.page + 1 }) }, "Next");
  const pager = h("div", { class: "actions" }, previous, next);
  /** @type {(order: typeof choice.order, label: string) => HTMLElement} */
  const sortable = (order, label) =>
    h("th", { scope: "col", "data-order": order }, h("button", { onclick: () => choose({ order, page: 0 }) }, label));
  const head = [
    sortable("name", "Queue"),
    h("th", { scope: "col" }, "Trend"),
    COLUMNS.map(([it, label]) => sortable(it, label)),
  ];
  const table = h("table", { class: "queues" }, h("thead", {}, h("tr", {}, head)), rows);
  const list = h(
    "section",
    { class: "card" },
    h("div", { class: "bar" }, filter, summary, pager),
    h("div", { class: "scroll" }, table),
  );
  /** @type {string[]} */
  let shown = [];

  /** @param {Partial<typeof choice>} change */
  function choose(change) {
    Object.assign(choice, change);
    arrange();
    draw();
  }

  function arrange() {
    const names = ranked();
    const pages = Math.max(1, Math.ceil(names.length / PAGE_ROWS));
    choice.page = Math.min(choice.page, pages - 1);
    shown = names.slice(choice.page * PAGE_ROWS, (choice.page + 1) * PAGE_ROWS);
    summary.textContent =
      counted(names.length, "queue") + (pages > 1 ? `, page ${choice.page + 1} of ${count(pages)}` : "");
    [pager.hidden, previous.disabled, next.disabled] = [pages === 1, choice.page === 0, choice.page === pages - 1];
    for (const cell of table.querySelectorAll("th[data-order]")) {
      const direction = choice.order === "name" ? "ascending" : "descending";
      cell.ariaSort = cell.getAttribute("data-order") === choice.order ? direction : null;
    }
  }

  function draw() {
    patch(rows, shown.flatMap((name) => live.queues.get(name) ?? []).map(row));
  }

  function update() {
    [welcome.hidden, list.hidden] = [live.queues.size > 0, live.queues.size === 0];
    graphs.update();
    // Rows do not change places under the pointer or the keyboard's focus.
    if (!rows.matches(":hover, :focus-within")) arrange();
    draw();
  }

  return { title: "Queues", content: [heading("Queues"), graphs.element, list, welcome], update };
}

function ranked() {
  const { order, filter } = choice;
  const wanted = filter.trim().toLowerCase();
  const found = [...live.queues.values()].filter(({ queue }) => queue.name.toLowerCase().includes(wanted));
  if (order !== "name") found.sort((a, b) => latest(b.history)[order] - latest(a.history)[order]);
  return found.map(({ queue }) => queue.name);
}

/** @param {import("./live.js").Watched} watched */
function row(watched) {
  const { name } = watched.queue;
  const sample = latest(watched.history);
  const cells = COLUMNS.map(([measure, , format]) => {
    const text = format(sample[measure]);
    const toDead = measure === "dead" && sample.dead > 0;
    const content = toDead ? h("a", { class: "bad", href: route("queues", name, "dead") }, text) : text;
    return h("td", { class: sample[measure] ? "" : "muted" }, content);
  });
  const link = h("a", { href: route("queues", name) }, h("bdi", {}, name));
  const pills = findings(watched).map(({ label, tone }) => pill(label, tone));
  return h("tr", {}, h("th", { scope: "row" }, link, pills), h("td", {}, sparkline(watched.history)), cells);
}

function firstSteps() {
  const commands = "sortyard queues create jobs\nsortyard publish -q jobs 'hello'";
  return h(
    "section",
    { class: "card" },
    empty(h("p", {}, "There are no queues yet. To make one:"), h("pre", {}, commands)),
  );
}
