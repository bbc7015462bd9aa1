// Chooses the page, keeps polling, and asks for a token when the gateway wants one.

import { Problem, reason, token, unreadiness } from "./api.js";
import { fill, h, patch } from "./dom.js";
import { live, poll } from "./live.js";
import { pluginPage } from "./plugin.js";
import { pluginsPage } from "./plugins.js";
import { publishPage } from "./publish.js";
import { queuePage } from "./queue.js";
import { queuesPage } from "./queues.js";
import { topologyPage } from "./topology.js";
import { card, field, form, heading } from "./widgets.js";

const POLL_MILLIS = 2000;
/** A listing of thousands of queues is large, so it is asked for less often. */
const MILLIS_PER_QUEUE = 0.5;
const HIDDEN_POLL_MILLIS = 15_000;
const THEME = "sortyard-theme";
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

const find = (/** @type {string} */ selector) => /** @type {HTMLElement} */ (document.querySelector(selector));
const [main, connection, unready, signOut, theme] = ["main", "#connection", "#unready", "#sign-out", "#theme"].map(
  find,
);

/** @type {Page | undefined} */
let page;
let visits = 0;
let locked = false;

/** @type {(section: string, rest: string[]) => Page | Promise<Page>} */
function open(section, [first, second]) {
  if (section === "topology") return topologyPage();
  if (section === "publish") return publishPage(first, second);
  if (section === "plugins") return first ? pluginPage(first) : pluginsPage();
  return first ? queuePage(first, second) : queuesPage();
}

/** @param {Page} next */
function show(next) {
  page = next;
  document.title = `${next.title} · sortyard`;
  fill(main, next.content);
  next.update?.();
  scrollTo(0, 0);
  (main.querySelector("input[type=password]") ? find("input[type=password]") : main).focus({ preventScroll: true });
}

async function navigate() {
  if (locked) return;
  const visit = ++visits;
  const [section, ...rest] = location.hash.slice(2).split("/");
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.getAttribute("href") === `#/${section || "queues"}` ? "page" : null;
  }
  /** @type {Page} */
  let next;
  try {
    next = await open(section, rest.map(decodeURIComponent));
  } catch (error) {
    next = {
      title: "Error",
      content: [heading("This page cannot be shown"), h("p", { class: "notice bad" }, reason(error))],
    };
  }
  if (visit === visits) show(next);
}

/** @param {Problem} refusal */
function askForToken(refusal) {
  [locked, visits] = [true, visits + 1];
  const secret = h("input", { type: "password", required: true, autocomplete: "current-password", pattern: "[ -~]+" });
  const submit = async () => {
    token.set(secret.value.trim());
    location.reload();
  };
  const why = token.get()
    ? h(
        "p",
        { class: "notice bad" },
        refusal.status === 401 ? "The gateway does not know that token." : refusal.message,
      )
    : h("p", { class: "muted" }, "It needs “read” to look, and “admin” to change anything.");
  const login = form(
    submit,
    why,
    field("Token", secret),
    h("div", { class: "actions" }, h("button", { class: "primary" }, "Sign in")),
  );
  show({ title: "Sign in", content: h("div", { class: "narrow" }, card("This gateway needs a token", login)) });
  fill(connection);
}

/** @param {string} [failure] */
function report(failure) {
  document.body.classList.toggle("stale", Boolean(failure));
  const text = failure ? `${failure} ${live.times.length > 0 ? "These figures are old." : ""}` : "Live";
  if (connection.textContent !== text) connection.textContent = text;
}

async function reportReadiness() {
  const cause = await unreadiness().catch(() => undefined);
  unready.hidden = !cause;
  patch(unready, cause && `Publishes are refused: ${cause}`);
}

async function keepPolling() {
  for (;;) {
    void reportReadiness();
    try {
      await poll();
      report();
    } catch (error) {
      if (error instanceof Problem && [401, 403].includes(error.status)) return askForToken(error);
      report(reason(error));
    }
    if (visits === 0 && live.times.length > 0) await navigate();
    const rest = Math.max(document.hidden ? HIDDEN_POLL_MILLIS : POLL_MILLIS, live.queues.size * MILLIS_PER_QUEUE);
    await new Promise((resolve) => {
      setTimeout(resolve, rest);
      document.onvisibilitychange = resolve;
    });
  }
}

/** @param {string | null} chosen Light or dark; without a choice it follows the system. */
function setTheme(chosen) {
  const dark = chosen ? chosen === "dark" : systemIsDark.matches;
  document.documentElement.style.colorScheme = chosen ?? "";
  theme.textContent = dark ? "Light" : "Dark";
  theme.onclick = () => {
    localStorage.setItem(THEME, dark ? "light" : "dark");
    setTheme(localStorage.getItem(THEME));
  };
}

signOut.hidden = !token.get();
signOut.onclick = () => {
  token.forget();
  location.reload();
};
addEventListener("hashchange", navigate);
addEventListener("polled", () => page?.update?.());
addEventListener("keydown", (event) => {
  const filter = main.querySelector("input[type=search]");
  if (event.key !== "/" || !(filter instanceof HTMLElement) || document.activeElement?.matches("input, textarea"))
    return;
  event.preventDefault();
  filter.focus();
});
systemIsDark.onchange = () => setTheme(localStorage.getItem(THEME));
setTheme(localStorage.getItem(THEME));
void keepPolling();
