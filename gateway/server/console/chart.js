// Line charts of a history of samples.

import { h, patch, svg } from "./dom.js";
import { count, duration, rate, short } from "./format.js";
import { live } from "./live.js";

const SHORTEST_WINDOW = 30;
const VIEW = { viewBox: "0 0 100 100", preserveAspectRatio: "none" };
/** Tops of a time axis whose halves are round too. */
const ROUND_SECONDS = [10, 30, 60, 120, 240, 600, 1200, 1800, 3600, 7200, 14400, 28800, 43200, 86400];

/** @typedef {{value: (it: number) => string, tick: (it: number) => string, top: (most: number) => number}} Scale */

/** @param {number} most */
function roundUp(most) {
  const power = 10 ** Math.floor(Math.log10(Math.max(2, most)));
  return power * ([2, 4, 6, 8].find((step) => step * power >= most) ?? 10);
}

/** @type {Record<"rate" | "count" | "age", Scale>} */
const SCALES = {
  rate: { value: rate, tick: short, top: roundUp },
  count: { value: count, tick: short, top: roundUp },
  age: {
    value: duration,
    tick: duration,
    top: (most) => ROUND_SECONDS.find((top) => top >= most) ?? roundUp(most / 86400) * 86400,
  },
};

/**
 * How far across the chart each of the last samples is, from 0 to 100.
 * @param {number} samples
 */
function timeline(samples) {
  const times = live.times.slice(-samples);
  const end = times[times.length - 1];
  const span = Math.max(SHORTEST_WINDOW, end - times[0]);
  return { span, across: times.map((time) => 100 - ((end - time) / span) * 100) };
}

/** @type {(values: number[], across: number[], top: number) => string} */
function points(values, across, top) {
  const pairs = values.map((value, index) => [across[index], 100 - (value / top) * 100]);
  return pairs.flatMap(([x, y]) => (Number.isNaN(y) ? [] : [`${x.toFixed(2)},${y.toFixed(2)}`])).join(" ");
}

/** @param {Sample[]} history */
export function sparkline(history) {
  const values = history.slice(-60).map((sample) => sample.ready);
  const line = points(values, timeline(values.length).across, Math.max(1, ...values));
  return svg("svg", { ...VIEW, class: "sparkline", "aria-hidden": "true" }, svg("polyline", { points: line }));
}

/**
 * The legend gives the latest values, or those under the pointer.
 * @param {string} title
 * @param {Scale} scale
 * @param {[keyof Sample, string][]} series Each measure with its label.
 * @param {() => Sample[]} read
 */
function chart(title, scale, series, read) {
  const element = h("figure", { class: "card chart" });
  /** @type {number | undefined} */
  let pointer;

  function update() {
    const history = read();
    if (history.length === 0) return;
    const { span, across } = timeline(history.length);
    const chosen = across.findIndex((x) => pointer !== undefined && x >= pointer);
    const shown = history.at(chosen) ?? history[0];
    const values = series.map(([name]) => history.map((sample) => sample[name]));
    const top = scale.top(Math.max(...values.flat().map((value) => value || 0)));
    // Lines that lie on zero would only hide each other.
    const lines = series.map(
      ([name], index) =>
        (index === 0 || values[index].some(Boolean)) &&
        svg("polyline", { class: name, points: points(values[index], across, top) }),
    );
    const rules = [0, 50, 100].map((y) => svg("line", { x1: 0, x2: 100, y1: y, y2: y }));
    if (chosen >= 0)
      rules.push(svg("line", { class: "pointer", x1: across[chosen], x2: across[chosen], y1: 0, y2: 100 }));
    const legend = series.map(([name, label]) =>
      h("div", { class: name }, h("dt", {}, label), h("dd", {}, scale.value(shown[name]))),
    );
    patch(
      element,
      h("figcaption", {}, h("h2", {}, title), h("dl", { class: "legend" }, legend)),
      h(
        "div",
        { class: "axis y", "aria-hidden": "true" },
        [top, top / 2, 0].map((it) => h("span", {}, scale.tick(it))),
      ),
      svg(
        "svg",
        { ...VIEW, role: "img", "aria-label": `${title} over the last ${duration(span)}` },
        rules,
        lines.reverse(),
      ),
      h(
        "div",
        { class: "axis x", "aria-hidden": "true" },
        h("span", {}, `${duration(span)} ago`),
        h("span", {}, "now"),
      ),
    );
  }

  element.addEventListener("pointermove", ({ clientX }) => {
    const plot = element.querySelector("svg")?.getBoundingClientRect();
    pointer = plot && ((clientX - plot.left) / plot.width) * 100;
    update();
  });
  element.addEventListener("pointerleave", () => {
    pointer = undefined;
    update();
  });
  return { element, update };
}

/**
 * Rates, depth and age, side by side.
 * @param {() => Sample[]} read
 */
export function charts(read) {
  const all = [
    chart(
      "Depth",
      SCALES.count,
      [
        ["ready", "Ready"],
        ["delayed", "Delayed"],
        ["leased", "Leased"],
        ["dead", "Dead"],
      ],
      read,
    ),
    chart(
      "Rates",
      SCALES.rate,
      [
        ["enqueued", "In"],
        ["acked", "Acked"],
        ["nacked", "Failed"],
      ],
      read,
    ),
    chart("Age", SCALES.age, [["oldest", "Oldest ready message"]], read),
  ];
  return {
    element: h(
      "div",
      { class: "charts" },
      all.map(({ element }) => element),
    ),
    update: () => all.forEach(({ update }) => update()),
  };
}
