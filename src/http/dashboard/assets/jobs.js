// The job search, with retry and delete for all that it finds.

import { act, call, explain } from "./api.js";
import { el, fields } from "./dom.js";
import { count, plural, statusName } from "./format.js";
import { ask, heading, icon, link, name, statusBadge, table, time, toast } from "./widgets.js";

/** @import { Page } from "./app.js" */
/** @import { Status } from "./history.js" */
/** @import { Job } from "./job.js" */
/** @typedef {Record<"queue" | "type" | "filter" | "status", string | undefined>} Search */

/** @type {Status[]} */
const STATUSES = ["ready", "in_flight", "scheduled", "completed", "dead"];
const PAGE_SIZE = 25;
const PREVIEW_LENGTH = 120;
const ID_PAGE_SIZE = 1000;
/** Keeps a request line under the 8 KiB that proxies commonly allow. */
const IDS_PER_REQUEST = 200;

/**
 * @param {Record<string, string | undefined>} query
 * @returns {Page}
 */
export function jobsPage({ queue, type, filter, status, from }) {
  const search = { queue, type, filter, status };
  return {
    // A search by type or payload scans the jobs, which is too much to repeat unasked.
    refresh: type || filter ? "on change" : "timed",
    controls: [heading("Jobs", "Newest first.", idForm()), searchForm(search)],
    async draw() {
      /** @type {[{jobs: Job[], pages: {next: string | null}}, ...{count: number}[]]} */
      const [{ jobs, pages }, ...replies] = await Promise.all([
        call("GET", "jobs", { query: { ...search, from, order: "desc", limit: String(PAGE_SIZE) } }),
        ...STATUSES.map((status) => call("GET", "jobs/count", { query: { ...search, status } })),
      ]);
      const counts = new Map(STATUSES.map((status, index) => [String(status), replies[index]?.count ?? 0]));
      const all = replies.reduce((sum, reply) => sum + reply.count, 0);
      const found = status ? (counts.get(status) ?? 0) : all;

      /** @type {(label: string, tone: string, size: number, only?: string) => Element} */
      const tab = (label, tone, size, only) =>
        el(`a.${tone}`, { href: link("jobs", { ...search, status: only }), "aria-current": only === status && "page" }, label, el("span.badge", {}, count(size)));
      const tabs = [...counts].map(([status, size]) => tab(statusName(status), status, size, status));
      const paging = [
        from && el("a.button", { href: link("jobs", search) }, "Newest"),
        pages.next && el("a.button", { href: link("jobs", { ...search, from: jobs.at(-1)?.id }) }, "Older"),
      ].map((button) => button || null);
      const footer = el("footer", {}, el("div.row", {}, ...bulkButtons(search)), el("div.row", {}, plural(found, "job"), ...paging));
      return [el("section.card", {}, el("nav.tabs", {}, tab("All", "violet", all), ...tabs), results(jobs), found > 0 && footer)];
    },
  };
}

/** @param {Job[]} jobs */
function results(jobs) {
  const summary = (/** @type {Job} */ { id, type, payload }) =>
    el("a", { href: link("jobs", { id }) }, name(type), el("code.clip.wide.muted", {}, JSON.stringify(payload).slice(0, PREVIEW_LENGTH)));
  return table(jobs, "No jobs match.", [
    ["Job", summary],
    ["Queue", ({ queue }) => el("a.clip", { href: link("jobs", { queue }), title: queue }, queue)],
    ["Status", (job) => statusBadge(job.status)],
    ["Failures", (job) => el("span", { class: job.attempts === 0 && "muted" }, count(job.attempts)), "number"],
    ["When", (job) => time(moment(job)), "number"],
  ]);
}

/**
 * The time that matters most in the job's present status.
 * @param {Job} job
 */
const moment = (job) =>
  ({ scheduled: job.ready_at, ready: job.ready_at, in_flight: job.dequeued_at, completed: job.completed_at, dead: job.failed_at })[job.status];

/**
 * @param {(values: Record<string, string>) => string} address
 * @returns {(event: Event) => void}
 */
const goTo = (address) => (event) => {
  event.preventDefault();
  const next = address(fields(event.currentTarget));
  if (next === location.hash) dispatchEvent(new Event("changed"));
  else location.hash = next;
};

function idForm() {
  const input = el("input.mono", { name: "id", placeholder: "Go to id", "aria-label": "Job id", size: "27", required: "" });
  return el("form", { onsubmit: goTo(({ id }) => link("jobs", { id: id?.trim() })) }, input);
}

/** @param {Search} search */
function searchForm({ queue, type, filter, status }) {
  return el(
    "form.search",
    { onsubmit: goTo((values) => link("jobs", { ...values, status })) },
    el("input", { name: "queue", value: queue, placeholder: "Queue", "aria-label": "Queue" }),
    el("input", { name: "type", value: type, placeholder: "Type", "aria-label": "Type" }),
    el("input.mono", { name: "filter", value: filter, placeholder: "jq on the payload, such as .user_id == 42", "aria-label": "jq filter", spellcheck: "false" }),
    el("button.solid.violet", {}, "Search"),
  );
}

/**
 * Lists the ids of matching jobs, newest first so that producers cannot keep the listing from ending.
 * @param {Search} search
 * @param {string} [from] the cursor
 * @returns {Promise<{ids: string[], hasMore: boolean}>}
 */
async function fetchIdPage(search, from) {
  /** @type {{jobs: Job[], pages: {next: string | null}}} */
  const { jobs, pages } = await call("GET", "jobs", { query: { ...search, from, order: "desc", limit: String(ID_PAGE_SIZE) } });
  return { ids: jobs.map((job) => job.id), hasMore: pages.next !== null };
}

/**
 * Returns the ids of all the jobs that match now, oldest first.
 * @param {Search} search
 */
async function fetchMatchingIds(search) {
  const firstPage = await fetchIdPage(search);
  const ids = new Set(firstPage.ids);
  if (firstPage.hasMore) {
    // Each page scans every shard until that shard has a page of matches, so paging across shards takes quadratic time
    // if one has few. A queue is on a single shard.
    for (const queue of search.queue ? search.queue.split(",") : (await call("GET", "queues")).queues) {
      let page;
      do {
        toast(`Counting: ${plural(ids.size, "job")} so far.`, "green");
        page = await fetchIdPage({ ...search, queue }, page?.ids.at(-1));
        for (const id of page.ids) ids.add(id);
      } while (page.hasMore);
    }
  }
  return [...ids].sort();
}

/** @typedef {{verb: string, pastTense: string, method: string, path: string, tone: string, warning: string}} BulkAction */

/** @type {BulkAction} */
const RETRY = { verb: "Retry", pastTense: "Retried", method: "POST", path: "jobs/retry", tone: "violet", warning: "" };
/** @type {BulkAction} */
const DELETE = { verb: "Delete", pastTense: "Deleted", method: "DELETE", path: "jobs", tone: "red", warning: " It cannot be undone." };

/**
 * Counts the matching jobs, asks for confirmation, and changes those of them that still match.
 * @param {BulkAction} action
 * @param {Search & {status: string}} search
 */
async function runBulkAction({ verb, pastTense, method, path, tone, warning }, search) {
  const ids = await fetchMatchingIds(search).catch((error) => toast(explain(error), "red"));
  if (!ids) return;
  const title = `${verb} ${plural(ids.length, `${statusName(search.status).toLowerCase()} job`)}?`;
  const text = `This applies to the jobs just counted, on all pages, if they still match the search.${warning}`;
  if (ids.length > 0 && !(await ask({ title, text, verb, tone }))) return;
  await act(async () => {
    let changedCount = 0;
    for (let start = 0; start < ids.length; start += IDS_PER_REQUEST) {
      if (start > 0) toast(`${pastTense} ${count(changedCount)} of ${count(ids.length)}. Keep this tab open.`, "green");
      const reply = await call(method, path, { query: { ...search, id: ids.slice(start, start + IDS_PER_REQUEST).join(",") } });
      changedCount += reply[pastTense.toLowerCase()];
    }
    return `${pastTense} ${plural(changedCount, "job")}.`;
  });
}

/**
 * Offered only within one status, so that no single click can reach every job.
 * @param {Search} search
 */
function bulkButtons(search) {
  const { status } = search;
  if (!status) return [];
  return [
    ["dead", "scheduled"].includes(status) && el("button", { onclick: () => runBulkAction(RETRY, { ...search, status }) }, icon("retry"), "Retry all"),
    el("button.red", { onclick: () => runBulkAction(DELETE, { ...search, status }) }, icon("bin"), "Delete all"),
  ];
}
