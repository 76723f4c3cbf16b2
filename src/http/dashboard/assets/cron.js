// The cron schedule, by group.

import { act, call, DOTS_PROBLEM, isDots } from "./api.js";
import { el } from "./dom.js";
import { card, empty, heading, link, name, pauseButton, searchBox, table, time } from "./widgets.js";

/** @import { Page } from "./app.js" */
/**
 * @typedef {object} Entry
 * @property {string} name
 * @property {string} expression
 * @property {string} [timezone]
 * @property {boolean} paused
 * @property {{queue: string, type: string}} job
 * @property {number} [next_enqueue_at]
 * @property {number} [last_enqueue_at]
 */
/** @typedef {{name: string, timezone?: string, paused: boolean, entries: Entry[]}} Group */

const GROUPS_SHOWN = 20;
const ENTRIES_SHOWN = 200;

/** @returns {Page} */
export function cronPage() {
  let search = "";
  const box = searchBox("Find a group", (text) => (search = text));
  return {
    refresh: "timed",
    controls: [heading("Cron", "Ticks that pass while an entry is paused are not made up.", box)],
    async draw() {
      /** @type {{crons: string[]}} */
      const { crons } = await call("GET", "crons");
      const names = crons.filter((group) => group.includes(search));
      if (names.length === 0) return [el("section.card", {}, empty(search ? "No name matches." : "There are no schedules yet."))];
      const cards = await Promise.all(names.slice(0, GROUPS_SHOWN).map(fetchCard));
      return [...cards, names.length > cards.length && empty(`The first ${cards.length} of ${names.length} groups.`)];
    },
  };
}

/** @param {string} group */
async function fetchCard(group) {
  if (isDots(group)) return card(group, el("div.row"), empty(DOTS_PROBLEM));
  return groupCard(await call("GET", `crons/${encodeURIComponent(group)}`));
}

/** @param {Group} group */
function groupCard(group) {
  const path = `crons/${encodeURIComponent(group.name)}`;
  /** @type {(path: string, what: {name: string, paused: boolean}) => Element} */
  const pause = (path, what) =>
    pauseButton(what.paused, (paused) =>
      act(() => call("PATCH", path, { body: { paused } }).then(() => `${paused ? "Paused" : "Resumed"} ${what.name}.`)),
    );
  const paused = () => el("span.badge.amber", {}, "Paused");
  const entries = table(group.entries.slice(0, ENTRIES_SHOWN), "This group has no entries.", [
    ["Entry", (entry) => name(entry.name)],
    ["Schedule", (entry) => el("code.clip", { title: entry.expression }, entry.expression)],
    ["Time zone", (entry) => entry.timezone ?? group.timezone ?? el("span.muted", {}, "Server's own")],
    ["Job", ({ job: { queue, type } }) => el("a.clip", { href: link("jobs", { queue, type }) }, type, el("span.muted", {}, ` on ${queue}`))],
    ["Last run", (entry) => time(entry.last_enqueue_at), "number"],
    ["Next run", (entry) => (entry.paused || group.paused ? paused() : time(entry.next_enqueue_at)), "number"],
    ["", (entry) => pause(`${path}/entries/${encodeURIComponent(entry.name)}`, entry), "number"],
  ]);
  const more = group.entries.length > ENTRIES_SHOWN && el("footer", {}, `The first ${ENTRIES_SHOWN} of ${group.entries.length} entries.`);
  return card(group.name, el("div.row", {}, group.paused && paused(), pause(path, group)), entries, more);
}
