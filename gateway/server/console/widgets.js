// The parts that several pages are made of.

import { reason } from "./api.js";
import { h } from "./dom.js";
import { relative } from "./format.js";

const TOAST_MILLIS = 6000;

/** @param {...string} segments */
export const route = (...segments) => `#/${segments.map(encodeURIComponent).join("/")}`;

/** @type {(title: Child, ...rest: Child[]) => HTMLElement} */
export const heading = (title, ...rest) => h("div", { class: "heading" }, h("h1", {}, title), rest);

/** @type {(title: string, ...children: Child[]) => HTMLElement} */
export const card = (title, ...children) => h("section", { class: "card" }, h("h2", {}, title), children);

/** @type {(text: string, tone?: string) => HTMLElement} */
export const pill = (text, tone = "") => h("span", { class: `pill ${tone}` }, text);

/** @type {(...children: Child[]) => HTMLElement} */
export const empty = (...children) => h("div", { class: "empty" }, children);

/** @type {(label: string, input: HTMLElement) => HTMLElement} */
export const field = (label, input) => h("label", { class: "field" }, h("span", {}, label), input);

/** @param {string} at */
export const time = (at) => h("time", { datetime: at, title: at }, relative(at));

/** @type {(label: string, oninput: () => void) => HTMLInputElement} */
export const search = (label, oninput) =>
  h("input", { type: "search", "aria-label": label, placeholder: `${label}  ( / )`, oninput });

/** @type {(headings: string[], rows: Child[][]) => HTMLElement} */
export function table(headings, rows) {
  const head = h(
    "tr",
    {},
    headings.map((text) => h("th", { scope: "col" }, text)),
  );
  const body = rows.map((cells) =>
    h(
      "tr",
      {},
      cells.map((cell) => h("td", {}, cell)),
    ),
  );
  return h("div", { class: "scroll" }, h("table", {}, h("thead", {}, head), h("tbody", {}, body)));
}

/**
 * Names and values; those without a value are left out.
 * @param {[string, Child][]} pairs
 */
export function facts(pairs) {
  const given = pairs.filter(([, value]) => value);
  return h(
    "dl",
    {},
    given.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]),
  );
}

/**
 * An error stays until it is dismissed.
 * @param {string} text
 */
export function toast(text, failed = false) {
  /** @type {HTMLElement} */
  const dismiss = h("button", { class: "quiet", "aria-label": "Dismiss", onclick: () => note.remove() }, "×");
  const note = h("div", { class: failed ? "toast bad" : "toast" }, h("span", {}, text), dismiss);
  document.getElementById("toasts")?.replaceChildren(note);
  if (!failed) setTimeout(() => note.remove(), TOAST_MILLIS);
}

/**
 * Runs `work` once at a time, and reports the text that it gives or its failure.
 * @type {(control: HTMLElement, work: () => Promise<string | void>) => Promise<void>}
 */
async function perform(control, work) {
  // A disabled control would lose the keyboard's focus.
  if (control.ariaBusy) return;
  control.ariaBusy = "true";
  try {
    const outcome = await work();
    if (outcome) toast(outcome);
  } catch (error) {
    toast(reason(error), true);
  }
  control.ariaBusy = null;
}

/** @type {(label: string, work: () => Promise<string | void>, style?: string) => HTMLButtonElement} */
export function button(label, work, style) {
  const control = h("button", { type: "button", class: style }, label);
  control.addEventListener("click", () => perform(control, work));
  return control;
}

/**
 * `work` is given the value of the button that sent the form.
 * @type {(work: (choice: string) => Promise<string | void>, ...children: Child[]) => HTMLFormElement}
 */
export function form(work, ...children) {
  const element = h("form", {}, children);
  element.addEventListener("submit", (event) => {
    event.preventDefault();
    void perform(element, () => work(event.submitter?.getAttribute("value") ?? ""));
  });
  return element;
}

/**
 * Cancel has the focus, so a stray Enter destroys nothing.
 * @type {(question: string, verb: string, style?: string) => Promise<boolean>}
 */
export function confirm(question, verb, style = "danger") {
  const choices = [h("button", { autofocus: true }, "Cancel"), h("button", { value: "yes", class: style }, verb)];
  const answer = h("form", { method: "dialog", class: "actions" }, choices);
  const dialog = h("dialog", { "aria-label": verb }, h("p", {}, question), answer);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    });
  });
}
