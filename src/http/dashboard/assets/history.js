// The last few minutes of the server's figures. The server sends running totals; rates come from their differences.

import { call } from "./api.js";

/** @typedef {"scheduled" | "ready" | "in_flight" | "completed" | "dead"} Status */
/** @typedef {[microseconds: number, count: number][]} Histogram in ascending order, without empty buckets */
/**
 * @typedef {object} Figures
 * @property {string} version
 * @property {string} storage
 * @property {number} uptime_ms
 * @property {number} memory_bytes
 * @property {number} memory_limit_bytes
 * @property {number} disk_bytes
 * @property {number} queues
 * @property {number} queued_messages
 * @property {{requests: number, connections: number, cpu_us: number}[]} cores
 * @property {Record<"sent" | "received" | "published" | "delivered", number>} messages
 * @property {Record<Status, number>} jobs
 * @property {Record<"enqueued" | "completed" | "failed", number>} job_events
 * @property {Histogram} request_latency
 * @property {Histogram} sync_latency
 */
/** @typedef {{before: Figures, after: Figures}} Interval */

const KEPT_MS = 300000;

/** @type {Figures[]} */
let samples = [];

export const latest = () => samples.at(-1);

/** @returns {Interval[]} */
export const intervals = () => samples.slice(1).map((after, index) => ({ before: samples[index] ?? after, after }));

export async function sample() {
  /** @type {Figures} */
  const figures = await call("GET", "overview");
  const previous = latest();
  // A restart sets the totals back to zero.
  const restarted = previous && (figures.uptime_ms <= previous.uptime_ms || requests(figures) < requests(previous));
  samples = restarted ? [] : samples.filter(({ uptime_ms }) => figures.uptime_ms - uptime_ms <= KEPT_MS);
  samples.push(figures);
}

/** @param {Figures} figures */
const requests = (figures) => figures.cores.reduce((sum, core) => sum + core.requests, 0);

/**
 * How fast a total grew, per second.
 * @param {Interval} interval
 * @param {(figures: Figures) => number | undefined} total
 */
export function rate({ before, after }, total) {
  return Math.max(0, (1000 * ((total(after) ?? 0) - (total(before) ?? 0))) / (after.uptime_ms - before.uptime_ms));
}

/**
 * A percentile of what a histogram recorded in the interval, if it recorded anything.
 * @param {Interval} interval
 * @param {"request_latency" | "sync_latency"} histogram
 * @param {number} fraction
 */
export function percentile({ before, after }, histogram, fraction) {
  const earlier = new Map(before[histogram]);
  const added = after[histogram].map(([bound, count]) => ({ bound, count: count - (earlier.get(bound) ?? 0) }));
  let left = fraction * added.reduce((sum, { count }) => sum + count, 0);
  return left > 0 ? added.find(({ count }) => (left -= count) <= 0)?.bound : undefined;
}
