// One job: its payload, its failures and its facts.

import { Refusal, act, call } from "./api.js";
import { el } from "./dom.js";
import { count, span } from "./format.js";
import { ask, card, empty, heading, icon, link, statusBadge, time } from "./widgets.js";

/** @import { Page } from "./app.js" */
/** @import { Child } from "./dom.js" */
/**
 * @typedef {object} Job
 * @property {string} id
 * @property {string} type
 * @property {string} queue
 * @property {import("./history.js").Status} status
 * @property {unknown} payload
 * @property {number} priority
 * @property {number} attempts
 * @property {number} ready_at
 * @property {number} [dequeued_at]
 * @property {number} [failed_at]
 * @property {number} [completed_at]
 * @property {number} [purge_at]
 * @property {number} [retry_limit]
 * @property {number} [lost_deliveries]
 * @property {number} [timeout_ms]
 * @property {string} [unique_key]
 * @property {{key: string}} [batch]
 */
/** @typedef {{attempt: number, message: string, error_type?: string, backtrace?: string, dequeued_at: number, failed_at: number}} Failure */

const FAILURES_SHOWN = 50;

/** Longer payloads are shown without colour, which would take an element for every value. */
const COLOURED_LENGTH_MAX = 20000;

/**
 * @param {Record<string, string | undefined>} query
 * @returns {Page}
 */
export function jobPage({ id = "" }) {
  const path = `jobs/${encodeURIComponent(id)}`;
  return {
    refresh: "timed",
    async draw() {
      try {
        /** @type {[Job, {errors: Failure[]}]} */
        const [job, { errors }] = await Promise.all([
          call("GET", path),
          call("GET", `${path}/errors`, { query: { order: "desc", limit: String(FAILURES_SHOWN) } }),
        ]);
        const payload = card("Payload", null, el("pre", {}, ...coloured(JSON.stringify(job.payload, null, 2))));
        return [
          heading(job.type, `Job ${job.id}`, ...buttons(job, path)),
          el("div.split", {}, el("div.stack", {}, payload, failures(job, errors)), facts(job)),
        ];
      } catch (error) {
        if (!(error instanceof Refusal && error.status === 404)) throw error;
        const reason = "There is no such job. One that completes is removed at once, unless it asks to be kept.";
        return [heading("Job", id), el("section.card", {}, empty(reason))];
      }
    },
  };
}

/**
 * @param {Job} job
 * @param {string} path
 */
function buttons(job, path) {
  const retry = () => act(() => call("POST", `${path}/retry`).then(() => "The job is ready to run."));
  const remove = async () => {
    const text = "Its payload and its failures go with it. This cannot be undone.";
    if (!(await ask({ title: "Delete this job?", text, verb: "Delete", tone: "red" }))) return;
    await act(async () => {
      await call("DELETE", path);
      location.hash = link("jobs", { status: job.status });
      return "Deleted the job.";
    });
  };
  // Delete comes first so that it never moves into the place of a button that was just pressed.
  return [
    el("button.red", { onclick: remove }, icon("bin"), "Delete"),
    el(
      "button.solid.violet",
      { onclick: retry, disabled: !["dead", "scheduled"].includes(job.status) && "" },
      icon("retry"),
      job.status === "scheduled" ? "Run now" : "Retry",
    ),
  ];
}

/**
 * @param {string} json
 * @returns {Child[]}
 */
function coloured(json) {
  if (json.length > COLOURED_LENGTH_MAX) return [json];
  return json.split(/("(?:[^"\\]|\\.)*":?|[-\w.+]+)/).map((part, index) => {
    if (index % 2 === 0) return part;
    const tone = part.endsWith(":") ? "violet" : part.startsWith('"') ? "green" : "amber";
    return el(`span.token.${tone}`, {}, part);
  });
}

/**
 * @param {Job} job
 * @param {Failure[]} errors
 */
function failures(job, errors) {
  const entries = errors.map(({ attempt, message, error_type, backtrace, dequeued_at, failed_at }) =>
    el(
      "article.failure",
      {},
      el(
        "div.heading",
        {},
        el("h3", {}, `Attempt ${attempt}${error_type ? ` · ${error_type}` : ""}`),
        el("span.muted", {}, time(failed_at), `, after running ${span(Math.max(0, failed_at - dequeued_at))}`),
      ),
      el("pre.message", {}, message),
      backtrace ? el("pre.backtrace", {}, backtrace) : null,
    ),
  );
  const more = job.attempts > errors.length && el("span.muted", {}, `The latest ${errors.length} of ${count(job.attempts)}`);
  return card("Failures", more, ...(entries.length ? entries : [empty("This job has not failed.")]));
}

/** @param {Job} job */
function facts(job) {
  /** @type {(value: number | undefined, show: (value: number) => Child) => Child} */
  const optional = (value, show) => value !== undefined && show(value);
  const known = Object.entries({
    Queue: el("a", { href: link("jobs", { queue: job.queue }) }, job.queue),
    Priority: String(job.priority),
    Failures: count(job.attempts),
    "Retry limit": optional(job.retry_limit, count),
    "Lost deliveries": optional(job.lost_deliveries || undefined, count),
    "Time limit": optional(job.timeout_ms, span),
    "Unique key": job.unique_key,
    "Batch key": job.batch?.key,
    Ready: time(job.ready_at),
    "Last taken": optional(job.dequeued_at, time),
    "Last failed": optional(job.failed_at, time),
    Completed: optional(job.completed_at, time),
    Removed: optional(job.purge_at, time),
  }).filter(([, value]) => value);
  const rows = known.map(([label, value]) => el("div", {}, el("dt", {}, label), el("dd", {}, value)));
  return card("Details", statusBadge(job.status), el("dl.facts", {}, ...rows));
}
