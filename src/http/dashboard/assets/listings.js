// The tables of job queues, queues and topics. The server sends the largest few whose names match.

import { act, call } from "./api.js";
import { el } from "./dom.js";
import { bytes, count, span, statusName } from "./format.js";
import { heading, link, meter, name, pauseButton, searchBox, table } from "./widgets.js";

/** @import { Page } from "./app.js" */
/** @import { Status } from "./history.js" */
/** @import { Column } from "./widgets.js" */

/**
 * @template {{name: string}} Row
 * @param {{path: string, title: string, subtitle: string, columns: (rows: Row[]) => Column<Row>[]}} listing
 * @returns {Page}
 */
function listingPage({ path, title, subtitle, columns }) {
  let search = "";
  const box = searchBox("Find by name", (text) => (search = text));
  return {
    refresh: "timed",
    controls: [heading(title, subtitle, box)],
    async draw() {
      /** @type {{rows: Row[], total: number}} */
      const { rows, total } = await call("GET", `overview/${path}`, { query: { search } });
      // In order of size, a row could move from under the pointer just as its button is pressed.
      rows.sort((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }));
      const whenEmpty = search ? "No name matches." : `There are no ${title.toLowerCase()} yet.`;
      const more = total > rows.length && el("footer", {}, `The largest ${rows.length} of ${count(total)}. Find others by name.`);
      return [el("section.card", {}, table(rows, whenEmpty, columns(rows)), more)];
    },
  };
}

/**
 * A column of bars, each as long as its share of the largest.
 * @template Row
 * @param {Row[]} rows
 * @param {(row: Row) => number} size
 * @returns {Column<Row>}
 */
function bars(rows, size) {
  const largest = Math.max(...rows.map(size));
  return ["", (row) => meter(size(row) / largest, "violet")];
}

/** @typedef {{name: string, paused: boolean, jobs: Record<Status, number>, oldest_ready_age_ms: number | null}} JobQueue */

export function jobQueuesPage() {
  /** @type {(status: Status) => Column<JobQueue>} */
  const jobs = (status) => [
    statusName(status),
    ({ name: queue, jobs }) => {
      const style = jobs[status] === 0 ? "muted" : status === "dead" && "alarm";
      return el("a", { href: link("jobs", { queue, status }), class: style }, count(jobs[status]));
    },
    "number",
  ];
  const setPaused = (/** @type {string} */ queue, /** @type {boolean} */ paused) =>
    act(async () => {
      await call("POST", `queues/${encodeURIComponent(queue)}/${paused ? "pause" : "resume"}`);
      return `${paused ? "Paused" : "Resumed"} ${queue}.`;
    });
  return listingPage({
    path: "job-queues",
    title: "Job queues",
    subtitle: "A paused queue still accepts jobs, but gives none to workers.",
    /** @returns {Column<JobQueue>[]} */
    columns: () => [
      ["Queue", (queue) => el("div.row", {}, name(queue.name, link("jobs", { queue: queue.name })), queue.paused && el("span.badge.amber", {}, "Paused"))],
      .../** @type {Status[]} */ (["ready", "in_flight", "scheduled", "completed", "dead"]).map(jobs),
      ["Oldest ready", ({ oldest_ready_age_ms: age }) => (age === null ? el("span.muted", {}, "–") : span(age)), "number"],
      ["", (queue) => pauseButton(queue.paused, (paused) => setPaused(queue.name, paused)), "number"],
    ],
  });
}

/** @typedef {{name: string, messages: number, bytes: number, sent: number, received: number}} Queue */

export const queuesPage = () =>
  listingPage({
    path: "queues",
    title: "Queues",
    subtitle: "Plain messages, first in, first out.",
    /** @type {(rows: Queue[]) => Column<Queue>[]} */
    columns: (rows) => [
      ["Queue", (queue) => name(queue.name)],
      ["Messages", (queue) => count(queue.messages), "number"],
      bars(rows, (queue) => queue.messages),
      ["Size", (queue) => bytes(queue.bytes), "number"],
      ["Sent", (queue) => count(queue.sent), "number"],
      ["Received", (queue) => count(queue.received), "number"],
    ],
  });

/** @typedef {{name: string, subscribers: number}} Topic */

export const topicsPage = () =>
  listingPage({
    path: "topics",
    title: "Topics",
    subtitle: "Topics that have subscribers by exact name.",
    /** @type {(rows: Topic[]) => Column<Topic>[]} */
    columns: (rows) => [
      ["Topic", (topic) => name(topic.name)],
      ["Subscribers", (topic) => count(topic.subscribers), "number"],
      bars(rows, (topic) => topic.subscribers),
    ],
  });
