const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const fine = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

/** @param {number} value */
export const count = (value) => whole.format(value);

/** @param {number} value */
export const short = (value) => compact.format(value);

/** @param {number} value */
export const rate = (value) => (Number.isNaN(value) ? "–" : `${(value < 10 ? fine : whole).format(value)}/s`);

/** @param {number} value @param {string} noun */
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {number} value */
export const micros = (value) => (value < 1000 ? `${fine.format(value)} µs` : `${fine.format(value / 1000)} ms`);

/**
 * The two largest units, such as "3h 20m".
 * @param {number} seconds
 */
export function duration(seconds) {
  const all = Math.max(0, Math.round(seconds));
  const parts = [all / 86400, (all / 3600) % 24, (all / 60) % 60, all % 60].map(Math.floor);
  const first = parts.findIndex(Boolean);
  const shown = parts.flatMap((part, unit) => (part && unit <= first + 1 ? [part + "dhms"[unit]] : []));
  return shown.join(" ") || "0s";
}

/** @param {string} time In RFC 3339. */
export function relative(time) {
  const seconds = (Date.now() - Date.parse(time)) / 1000;
  return seconds < -1 ? `in ${duration(-seconds)}` : `${duration(seconds)} ago`;
}

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${fine.format(bytes / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}
