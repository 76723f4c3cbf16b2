// The first page: totals, live charts, and the load on each core.

import { chart } from "./chart.js";
import { el } from "./dom.js";
import { bytes, compact, count, microseconds, plural, span, statusName } from "./format.js";
import { intervals, latest, percentile, rate } from "./history.js";
import { card, heading, link, meter, table } from "./widgets.js";

/** @import { Figures, Interval, Status } from "./history.js" */
/** @import { Page } from "./app.js" */

/** @returns {Page} */
export const overviewPage = () => ({ refresh: "each sample", draw });

function draw() {
  const figures = latest();
  if (!figures) return [];
  const history = intervals();
  const times = history.map(({ after }) => after.uptime_ms);

  /** @type {(name: string, tone: string, total: (figures: Figures) => number) => import("./chart.js").Series} */
  const rates = (name, tone, total) => ({ name, tone, values: history.map((interval) => rate(interval, total)) });
  const percentiles = (/** @type {"request_latency" | "sync_latency"} */ histogram) =>
    Object.entries({ green: 50, amber: 99, red: 99.9 }).map(([tone, percent]) => ({
      name: `p${percent}`,
      tone,
      values: history.map((interval) => percentile(interval, histogram, percent / 100)),
    }));

  const messages = [
    rates("Sent", "violet", ({ messages }) => messages.sent),
    rates("Received", "green", ({ messages }) => messages.received),
    rates("Published", "amber", ({ messages }) => messages.published),
    rates("Delivered", "blue", ({ messages }) => messages.delivered),
  ];
  const jobs = [
    rates("Enqueued", "blue", ({ job_events }) => job_events.enqueued),
    rates("Completed", "green", ({ job_events }) => job_events.completed),
    rates("Failed", "red", ({ job_events }) => job_events.failed),
  ];
  const connections = figures.cores.reduce((sum, core) => sum + core.connections, 0);
  const facts = [
    `Up ${span(figures.uptime_ms)}`,
    plural(figures.cores.length, "core"),
    plural(connections, "connection"),
    figures.storage === "memory" ? "nothing kept on disk" : `${bytes(figures.disk_bytes)} on disk`,
  ];
  return [
    heading("Overview", facts.join(" · ")),
    tiles(figures),
    el(
      "div.halves",
      {},
      chart("Jobs a second", times, jobs, compact),
      chart("Messages a second", times, messages, compact),
      chart("Request latency", times, percentiles("request_latency"), microseconds),
      figures.storage !== "memory" && chart("Disk sync latency", times, percentiles("sync_latency"), microseconds),
    ),
    cores(figures, history.at(-1)),
  ];
}

/** @param {Figures} figures */
function tiles(figures) {
  /** @type {(label: string, tone: string, value: string, note: string, href?: string) => Element} */
  const tile = (label, tone, value, note, href) =>
    el(`${href ? "a" : "div"}.card.tile.${tone}`, { href }, el("span.dotted.muted", {}, label), el("strong", {}, value), el("small", {}, note));
  const jobs = (/** @type {Status} */ status, /** @type {string} */ note) =>
    tile(statusName(status), status, count(figures.jobs[status]), note, link("jobs", { status }));
  return el(
    "div.tiles",
    {},
    jobs("ready", "waiting for a worker"),
    jobs("in_flight", "with a worker"),
    jobs("scheduled", "due later"),
    jobs("dead", "out of retries"),
    tile("Messages", "green", count(figures.queued_messages), `in ${plural(figures.queues, "queue")}`, link("queues")),
    tile("Memory", "violet", bytes(figures.memory_bytes), `of ${bytes(figures.memory_limit_bytes)} allowed`),
  );
}

/**
 * @param {Figures} figures
 * @param {Interval | undefined} interval
 */
function cores(figures, interval) {
  const rows = figures.cores.map(({ connections }, index) => ({
    index,
    connections,
    busy: interval ? Math.min(1, rate(interval, ({ cores }) => cores[index]?.cpu_us) / 1e6) : 0,
    requests: interval ? rate(interval, ({ cores }) => cores[index]?.requests) : 0,
  }));
  return card(
    "Load by core",
    null,
    table(rows, "", [
      ["Core", ({ index }) => String(index)],
      ["Processor", ({ busy }) => el("div.row", {}, meter(busy, busy > 0.9 ? "amber.long" : "violet.long"), `${Math.round(100 * busy)}%`)],
      ["Requests a second", ({ requests }) => compact(requests), "number"],
      ["Connections", ({ connections }) => count(connections), "number"],
    ]),
  );
}
