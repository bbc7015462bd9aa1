// Calls to the gateway that served this page.

const TOKEN = "sortyard-token";
const PATIENCE_MILLIS = 30_000;

/** An error answer, or with status 0 no answer. */
export class Problem extends Error {
  /** @param {number} status @param {string} detail */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

/** Kept for this tab alone. */
export const token = {
  get: () => sessionStorage.getItem(TOKEN),
  /** @param {string} secret */
  set: (secret) => sessionStorage.setItem(TOKEN, secret),
  forget: () => sessionStorage.removeItem(TOKEN),
};

/**
 * @param {string} method
 * @param {string[]} path The segments after /v1.
 * @param {{query?: Record<string, string>, body?: object}} options A body is a file, or is sent as JSON.
 * @returns {Promise<any>}
 */
export async function call(method, path, { query, body } = {}) {
  const url = `v1/${path.map(encodeURIComponent).join("/")}${query ? `?${new URLSearchParams(query)}` : ""}`;
  const headers = new Headers({ "content-type": body instanceof Blob ? "application/wasm" : "application/json" });
  if (token.get()) headers.set("authorization", `Bearer ${token.get()}`);
  const response = await fetch(url, {
    method,
    headers,
    body: body instanceof Blob ? body : JSON.stringify(body),
    cache: "no-store",
    // A gateway that hangs must show as one, not as figures that stand still.
    signal: method === "GET" ? AbortSignal.timeout(PATIENCE_MILLIS) : null,
  }).catch(() => Promise.reject(new Problem(0, "The gateway does not answer.")));
  const answer = await response.json().catch(() => null);
  if (!response.ok) throw new Problem(response.status, answer?.detail ?? `The gateway answered ${response.status}.`);
  return answer;
}

/** @returns {Promise<string | undefined>} Why publishes are refused, if they are. */
export async function unreadiness() {
  const response = await fetch("readyz", { cache: "no-store", signal: AbortSignal.timeout(PATIENCE_MILLIS) });
  return (await response.json()).detail;
}

/** @param {unknown} error */
export const reason = (error) => (error instanceof Error ? error.message : String(error));
