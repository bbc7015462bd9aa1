// All plugins, and the upload of a module.

import { call } from "./api.js";
import { h } from "./dom.js";
import { counted } from "./format.js";
import { card, empty, field, form, heading, pill, route, table, time } from "./widgets.js";

/** @returns {Promise<Page>} */
export async function pluginsPage() {
  /** @type {{plugins: WasmPlugin[]}} */
  const { plugins } = await call("GET", ["plugins"]);
  const rows = plugins.map(({ name, versions: [live], failures, shadow }) => [
    h("a", { href: route("plugins", name) }, name),
    [`v${live.version}`, shadow && pill(`shadow v${shadow.version}`)],
    live.hooks.join(", "),
    time(live.uploaded_at),
    failures.length > 0
      ? h("span", { class: "bad" }, `${failures[0].cause}, `, time(failures[0].at))
      : h("span", { class: "muted" }, "none"),
  ]);
  const list =
    rows.length > 0
      ? table(["Plugin", "Version", "Hooks", "Uploaded", "Last failure"], rows)
      : empty("There are none yet. ", h("code", {}, "sortyard plugin new NAME"), " starts one.");
  const name = h("input", { required: true });
  const file = moduleInput();
  file.addEventListener("change", () => (name.value ||= file.files?.[0]?.name.replace(/\.wasm$/i, "") ?? ""));
  const add = async () => {
    const outcome = await upload(name.value, file, false);
    location.hash = route("plugins", name.value);
    return outcome;
  };
  const fields = h("div", { class: "fields" }, field("Module (.wasm)", file), field("Name", name));
  const uploader = form(add, fields, h("div", { class: "actions" }, h("button", { class: "primary" }, "Upload")));
  return {
    title: "Plugins",
    content: [heading("Plugins"), card(counted(rows.length, "plugin"), list), card("Upload", uploader)],
  };
}

export const moduleInput = () => h("input", { type: "file", accept: ".wasm", required: true });

/** @type {(name: string, input: HTMLInputElement, shadow: boolean) => Promise<string>} */
export async function upload(name, input, shadow) {
  const { version } = await call("PUT", ["plugins", name], {
    query: { shadow: String(shadow) },
    body: input.files?.[0],
  });
  return shadow ? "The shadow is running beside the live version." : `Version ${version} is live.`;
}
