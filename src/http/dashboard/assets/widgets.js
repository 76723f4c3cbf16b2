// The parts that pages share.

import { el, fields } from "./dom.js";
import { relative, statusName } from "./format.js";

/** @import { Child } from "./dom.js" */

const ICONS = {
  overview: "M3 12h4l3-8 4 16 3-8h4",
  jobs: "M3 6l2 2 3-4M3 16l2 2 3-4M12 7h9M12 17h9",
  layers: "M12 3l9 5-9 5-9-5zM3 12.5l9 5 9-5M3 17l9 5 9-5",
  clock: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18zM12 7v5l3 2",
  tray: "M3 13l3-8h12l3 8v6H3zM3 13h5l1 3h6l1-3h5",
  waves: "M12 11.5v1M8.5 8a6 6 0 0 0 0 8M15.5 8a6 6 0 0 1 0 8M5 5a10.5 10.5 0 0 0 0 14M19 5a10.5 10.5 0 0 1 0 14",
  theme: "M20 14.5A8.5 8.5 0 1 1 9.5 4 7 7 0 0 0 20 14.5z",
  key: "M8 11a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9zM11.5 12.5L20 4M16 8l3 3",
  retry: "M20 12a8 8 0 1 1-2.5-5.8L20 8.5M20 3.5v5h-5",
  bin: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13",
  pause: "M9 5v14M15 5v14",
  play: "M7 5l12 7-12 7z",
};

/** @typedef {keyof typeof ICONS} Icon */

/** @param {Icon} name */
export const icon = (name) => el("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": "true" }, el("path", { d: ICONS[name] }));

/**
 * @param {string} title
 * @param {string} subtitle
 * @param {Child[]} controls
 */
export const heading = (title, subtitle, ...controls) =>
  el("div.heading", {}, el("div", {}, el("h1", {}, title), el("p.muted", {}, subtitle)), el("div.row", {}, ...controls));

/**
 * @param {string} title
 * @param {Child} aside
 * @param {Child[]} body
 */
export const card = (title, aside, ...body) =>
  el("section.card", {}, el("header", {}, el("h2", {}, title), aside), ...body);

/** @param {string} text */
export const empty = (text) => el("p.empty", {}, text);

/** @param {string} status */
export const statusBadge = (status) => el(`span.badge.${status}`, {}, statusName(status));

/** @param {number | undefined} at */
export const time = (at) =>
  at === undefined ? el("span.muted", {}, "–") : el("span", { title: new Date(at).toString() }, relative(at));

/**
 * A name, cut to fit its column.
 * @param {string} text
 * @param {string} [href]
 */
export const name = (text, href) => el(`${href ? "a" : "span"}.clip.wide.name`, { title: text, href }, text);

/**
 * @param {number} fraction
 * @param {string} tone
 */
export const meter = (fraction, tone) =>
  el(`div.meter.${tone}`, {}, el("div", { style: `width: ${Math.min(100, 100 * fraction || 0).toFixed(1)}%` }));

/**
 * @param {boolean} paused
 * @param {(paused: boolean) => unknown} set
 */
export const pauseButton = (paused, set) =>
  el("button", { onclick: () => set(!paused) }, icon(paused ? "play" : "pause"), paused ? "Resume" : "Pause");

/**
 * A box that has the page redrawn as the user types.
 * @param {string} label
 * @param {(text: string) => unknown} set
 */
export function searchBox(label, set) {
  const oninput = (/** @type {Event} */ { currentTarget }) => {
    set(fields(currentTarget).search ?? "");
    dispatchEvent(new Event("changed"));
  };
  return el("div", { oninput }, el("input", { name: "search", type: "search", placeholder: label, "aria-label": label }));
}

/**
 * @template Row
 * @typedef {[title: string, cell: (row: Row) => Child, align?: "number"]} Column
 */

/**
 * @template Row
 * @param {Row[]} rows
 * @param {string} whenEmpty
 * @param {Column<Row>[]} columns
 */
export function table(rows, whenEmpty, columns) {
  if (rows.length === 0) return empty(whenEmpty);
  const head = el("tr", {}, ...columns.map(([title, , align]) => el("th", { class: align }, title)));
  const body = rows.map((row) => el("tr", {}, ...columns.map(([, cell, align]) => el("td", { class: align }, cell(row)))));
  return el("div.scroll", {}, el("table", {}, el("thead", {}, head), el("tbody", {}, ...body)));
}

/**
 * @param {string} text
 * @param {"green" | "red"} tone
 */
export function toast(text, tone) {
  const note = el(`div.card.toast.${tone}`, { role: "status" }, text);
  document.querySelector(".toast")?.remove();
  document.body.append(note);
  setTimeout(() => note.remove(), tone === "red" ? 10000 : 3000);
}

/**
 * Asks in a dialog. Gives its fields if the user agrees.
 * @param {{title: string, text: string, verb: string, tone: string, input?: Child}} question
 * @returns {Promise<Record<string, string> | undefined>}
 */
export function ask({ title, text, verb, tone, input }) {
  const buttons = [el(`button.solid.${tone}`, { value: "yes" }, verb), el("button", { autofocus: !input && "" }, "Cancel")];
  const form = el("form.stack", { method: "dialog" }, el("h2", {}, title), el("p.muted", {}, text), input);
  form.append(el("div.row", {}, ...buttons));
  const dialog = document.body.appendChild(document.createElement("dialog"));
  dialog.append(form);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes" ? fields(form) : undefined);
    };
  });
}

/**
 * The address of a page.
 * @param {string} page
 * @param {Record<string, string | undefined>} [query]
 */
export const link = (page, query = {}) => `#/${page}${queryString(query)}`;

/** @param {Record<string, string | undefined>} query */
export function queryString(query) {
  const given = Object.entries(query).flatMap(([key, value]) => (value ? [[key, value]] : []));
  return given.length ? `?${new URLSearchParams(given)}` : "";
}
