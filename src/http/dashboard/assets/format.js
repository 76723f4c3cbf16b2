// Numbers and times, as people read them.

const WHOLE = new Intl.NumberFormat("en");
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} value */
export const count = (value) => WHOLE.format(value);

/** @param {number} value */
export const compact = (value) => COMPACT.format(Math.round(value * 10) / 10);

/**
 * @param {number} value
 * @param {string} noun
 */
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/**
 * @param {number} value
 * @param {number} step
 * @param {string[]} units
 */
function scaled(value, step, units) {
  const power = Math.min(Math.floor(Math.log(Math.max(value, 1)) / Math.log(step)), units.length - 1);
  return `${Number((value / step ** power).toPrecision(3))} ${units[power]}`;
}

/** @param {number} value */
export const bytes = (value) => scaled(value, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);

/** @param {number} value */
export const microseconds = (value) => scaled(value, 1000, ["µs", "ms", "s"]);

/** @param {number} ms */
export function span(ms) {
  if (ms < 1000) return `${Math.round(ms)}ms`;
  const seconds = Math.round(ms / 1000);
  const [minutes, hours, days] = [Math.floor(seconds / 60), Math.floor(seconds / 3600), Math.floor(seconds / 86400)];
  const pair = (/** @type {string} */ large, /** @type {string} */ small) =>
    small.startsWith("0") ? large : `${large} ${small}`;
  if (days) return pair(`${days}d`, `${hours % 24}h`);
  if (hours) return pair(`${hours}h`, `${minutes % 60}m`);
  return minutes ? pair(`${minutes}m`, `${seconds % 60}s`) : `${seconds}s`;
}

/** @param {number} time */
export function relative(time) {
  const ahead = time - Date.now();
  if (Number.isNaN(new Date(time).getTime())) return "never";
  if (Math.abs(ahead) < 1000) return "now";
  return ahead > 0 ? `in ${span(ahead)}` : `${span(-ahead)} ago`;
}

/** @param {string} status */
export const statusName = (status) => status.charAt(0).toUpperCase() + status.slice(1).replace("_", " ");
