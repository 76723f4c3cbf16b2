// Picks the page from the address, and keeps it fresh.
//
// Other modules ask for a redraw by an event on the window: `changed` after an action, `token` after a new token, and
// `pointed` when the pointer moves over a chart.

import { Refusal, askForToken, explain, hasToken } from "./api.js";
import { cronPage } from "./cron.js";
import { el, update } from "./dom.js";
import { latest, sample } from "./history.js";
import { jobPage } from "./job.js";
import { jobsPage } from "./jobs.js";
import { jobQueuesPage, queuesPage, topicsPage } from "./listings.js";
import { overviewPage } from "./overview.js";
import { icon, link } from "./widgets.js";

/** @import { Child } from "./dom.js" */
/**
 * @typedef {object} Page
 * @property {"each sample" | "timed" | "on change"} refresh
 * @property {Node[]} [controls] drawn once, so that typing in them is never disturbed
 * @property {() => Child[] | Promise<Child[]>} draw
 */
/** @typedef {{path: string, title: string, icon: import("./widgets.js").Icon, open: (query: Record<string, string>) => Page}} Section */

/** @type {[Section, ...Section[]]} */
const SECTIONS = [
  { path: "", title: "Overview", icon: "overview", open: overviewPage },
  { path: "jobs", title: "Jobs", icon: "jobs", open: (query) => (query.id ? jobPage : jobsPage)(query) },
  { path: "job-queues", title: "Job queues", icon: "layers", open: jobQueuesPage },
  { path: "cron", title: "Cron", icon: "clock", open: cronPage },
  { path: "queues", title: "Queues", icon: "tray", open: queuesPage },
  { path: "topics", title: "Topics", icon: "waves", open: topicsPage },
];
const SAMPLE_EVERY_MS = 1000;
const REFRESH_EVERY_MS = 2000;
const THEME_KEY = "ringpost.theme";

const region = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @type {{page: Page, body: Element, timer?: number, draws: number}} */
let shown;

/** Why the latest sample failed, if it did. @type {unknown} */
let trouble;

function navigate() {
  const [, path, query] = /^#\/([^?]*)\??(.*)$/.exec(location.hash) ?? [];
  const section = SECTIONS.find((section) => section.path === path) ?? SECTIONS[0];
  const page = section.open(Object.fromEntries(new URLSearchParams(query)));
  shown = { page, body: el("div.stack"), draws: 0 };
  document.title = `${section.title} · Ringpost`;
  region("page").replaceChildren(...(page.controls ?? []), shown.body);
  const entry = (/** @type {Section} */ each) =>
    el("a", { href: link(each.path), "aria-current": each === section && "page" }, icon(each.icon), each.title);
  update(region("pages"), ...SECTIONS.map(entry));
  redraw();
}

/** Draws the page unless a later call overtakes this one, and sets the time of the next refresh. */
async function redraw() {
  const view = shown;
  const draw = ++view.draws;
  clearTimeout(view.timer);
  let children;
  try {
    if (trouble && view.page.refresh === "each sample") throw trouble;
    children = await view.page.draw();
  } catch (error) {
    children = [el("p.card.empty.red", { role: "alert" }, explain(error))];
  }
  if (draw !== view.draws) return;
  update(view.body, ...children);
  if (view.page.refresh === "timed") view.timer = setTimeout(() => view === shown && isWatched() && redraw(), REFRESH_EVERY_MS);
}

const needsToken = () => trouble instanceof Refusal && trouble.status === 401;
const isWatched = () => !document.hidden && !needsToken();

async function takeSample() {
  trouble = await sample().then(() => undefined, (error) => error);
  drawStatus();
  if (shown.page.refresh === "each sample") redraw();
  if (needsToken() && !document.querySelector("dialog")) {
    askForToken(hasToken() ? "The server refused that token." : "This server needs a token with the monitor or admin role.");
  }
}

async function keepSampling() {
  if (isWatched()) await takeSample();
  setTimeout(keepSampling, SAMPLE_EVERY_MS);
}

function drawStatus() {
  const state = !trouble ? "Live" : trouble instanceof Refusal && trouble.status < 500 ? "No access" : "Offline";
  const version = latest()?.version;
  const changeToken = () => askForToken("It is kept for this tab only. Leave it empty to sign out.");
  update(
    region("status"),
    el("div", {}, el(`span.dotted.${trouble ? "red" : "green"}`, {}, state), version && el("span.muted", {}, ` v${version}`)),
    el("button.bare", { title: "Access token", onclick: changeToken }, icon("key")),
    el("button.bare", { title: "Light or dark", onclick: switchTheme }, icon("theme")),
  );
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem(THEME_KEY, dataset.theme);
}

document.documentElement.dataset.theme = localStorage.getItem(THEME_KEY) ?? "";
addEventListener("hashchange", navigate);
addEventListener("changed", redraw);
addEventListener("pointed", redraw);
addEventListener("token", () => takeSample().then(redraw));
document.addEventListener("visibilitychange", () => shown.page.refresh === "timed" && isWatched() && redraw());
navigate();
keepSampling();
