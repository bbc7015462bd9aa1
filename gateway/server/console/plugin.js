// One plugin: its versions, settings, shadow and failures.

import { call } from "./api.js";
import { fill, h, patch } from "./dom.js";
import { count, micros, size } from "./format.js";
import { moduleInput, upload } from "./plugins.js";
import { button, card, confirm, empty, facts, field, form, heading, pill, route, table, time } from "./widgets.js";

/** @type {(name: string) => Promise<Page>} */
export async function pluginPage(name) {
  const path = ["plugins", name];
  /** @type {WasmPlugin} */
  let plugin = await call("GET", path);
  const [versions, failures, results] = [h("div"), h("div"), h("div")];

  /** @type {(question: string, verb: string, method: string, action: string) => Promise<string | void>} */
  async function act(question, verb, method, action) {
    if (!(await confirm(question, verb, "primary"))) return;
    await call(method, [...path, action]);
    await reload();
    return `Version ${plugin.version} is live.`;
  }

  const rollBack = button("Roll back", () =>
    act(`Go back to version ${plugin.versions[1].version}?`, "Roll back", "POST", "rollback"),
  );
  const promote = button(
    "Promote",
    () => act("Make the shadow the live version?", "Promote", "POST", "promote"),
    "primary",
  );
  const discard = button("Discard", () =>
    act("Stop the shadow and forget its results?", "Discard", "DELETE", "shadow"),
  );
  const shadow = card("Shadow", results, h("div", { class: "actions" }, promote, discard));
  const remove = async () => {
    if (!(await confirm(`Delete the plugin “${name}” with all its versions?`, "Delete"))) return;
    await call("DELETE", path);
    location.hash = route("plugins");
  };

  function draw() {
    [rollBack.hidden, shadow.hidden] = [plugin.versions.length === 1, !plugin.shadow];
    patch(versions, versionTable(plugin));
    patch(results, plugin.shadow_results && shadowResults(plugin.shadow_results));
    const rows = plugin.failures.map((it) => [
      time(it.at),
      `v${it.version}`,
      it.hook,
      pill(it.cause, "bad"),
      h("div", { class: "lines" }, it.detail),
    ]);
    patch(
      failures,
      rows.length > 0
        ? table(["When", "Version", "Hook", "Cause", "Detail"], rows)
        : empty("None since the gateway started."),
    );
  }

  async function reload() {
    plugin = await call("GET", path);
    draw();
  }

  const file = moduleInput();
  const replace = (/** @type {string} */ choice) => upload(name, file, choice === "shadow").finally(reload);
  const choices = [h("button", { class: "primary", value: "shadow" }, "Run as shadow"), h("button", {}, "Make live")];
  const hint = h("p", { class: "muted" }, "A shadow runs beside the live version and decides nothing.");
  const uploader = form(replace, field("Module (.wasm)", file), hint, h("div", { class: "actions" }, choices));
  draw();
  const content = [
    heading(name, h("div", { class: "actions" }, rollBack, button("Delete", remove, "danger"))),
    card("Versions", versions),
    shadow,
    card("Last failures", failures),
    h("div", { class: "columns" }, card("Settings", settings(plugin)), card("New version", uploader)),
  ];
  // The header already says so when the gateway does not answer.
  return { title: name, content, update: () => void reload().catch(() => {}) };
}

/** @param {WasmPlugin} plugin */
function versionTable(plugin) {
  /** @type {(it: PluginVersion, role?: Child) => Child[]} */
  const row = (it, role) => [
    [`v${it.version}`, role],
    it.hooks.join(", "),
    size(it.size),
    time(it.uploaded_at),
    h("code", { title: it.sha256 }, it.sha256.slice(0, 12)),
  ];
  const shadow = plugin.shadow ? [row(plugin.shadow, pill("shadow"))] : [];
  const rows = [...shadow, ...plugin.versions.map((it, index) => row(it, index === 0 && pill("live", "good")))];
  return table(["Version", "Hooks", "Size", "Uploaded", "SHA-256"], rows);
}

/** @param {ShadowResults} results */
function shadowResults({ compared, differed, skipped, live_micros: live, shadow_micros: shadow, differences }) {
  const rows = differences.map((it) => [time(it.at), it.hook, h("code", {}, it.message_id), it.live, it.shadow]);
  return [
    facts([
      ["Compared", count(compared)],
      ["Differed", count(differed)],
      ["Skipped", count(skipped)],
      ["Mean time", `${micros(live)} live, ${micros(shadow)} shadow`],
    ]),
    rows.length > 0 && table(["When", "Hook", "Message", "Live", "Shadow"], rows),
  ];
}

/** @param {WasmPlugin} plugin */
function settings(plugin) {
  let stored = plugin.config;
  const config = h("textarea", { rows: 6, spellcheck: "false" });
  fill(config, JSON.stringify(stored, null, 2));
  const [timeout, memory] = [h("input", { value: plugin.timeout }), h("input", { value: plugin.memory })];
  const save = async () => {
    const body = { config: mergePatch(stored, JSON.parse(config.value)), timeout: timeout.value, memory: memory.value };
    stored = (await call("PATCH", ["plugins", plugin.name], { body })).config;
    return "Saved.";
  };
  const limits = h("div", { class: "fields" }, field("CPU time for a call", timeout), field("Memory", memory));
  return form(
    save,
    field("Config, as JSON", config),
    limits,
    h("div", { class: "actions" }, h("button", { class: "primary" }, "Save")),
  );
}

/**
 * The JSON merge patch that turns `old` into `wanted`. What is unchanged is not sent, so a number that JavaScript
 * cannot hold exactly stays as it is.
 * @type {(old: any, wanted: any) => unknown}
 */
function mergePatch(old, wanted) {
  if (![old, wanted].every((it) => it && typeof it === "object" && !Array.isArray(it))) return wanted;
  const changed = Object.keys({ ...old, ...wanted }).filter(
    (key) => JSON.stringify(old[key]) !== JSON.stringify(wanted[key]),
  );
  return Object.fromEntries(
    changed.map((key) => [key, Object.hasOwn(wanted, key) ? mergePatch(old[key], wanted[key]) : null]),
  );
}
