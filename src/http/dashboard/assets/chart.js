// Live line charts, drawn as SVG that stretches to its card.

import { el } from "./dom.js";
import { span } from "./format.js";
import { card } from "./widgets.js";

/** @typedef {{name: string, tone: string, values: (number | undefined)[]}} Series */

/** The chart that the pointer is over, and how far across it. @type {{title: string, across: number} | undefined} */
let pointer;

const WINDOW_STEP_MS = 30000;

/**
 * @param {string} title
 * @param {number[]} times of the values, in milliseconds
 * @param {Series[]} series a value that is undefined is left out
 * @param {(value: number) => string} format
 */
export function chart(title, times, series, format) {
  const [first, now] = [times[0] ?? 0, times.at(-1) ?? 0];
  const window = Math.max(1, Math.ceil((now - first) / WINDOW_STEP_MS)) * WINDOW_STEP_MS;
  const xs = times.map((time) => 100 - (100 * (now - time)) / window);
  const top = roundUp(Math.max(1, ...series.flatMap(({ values }) => values.map((value) => value ?? 0))));

  const across = pointer?.title === title ? pointer.across : undefined;
  const pointed = across === undefined ? -1 : xs.findIndex((x) => x >= across);
  const legend = series.map(({ name, tone, values }) => {
    const value = values.at(pointed);
    return el(`span.dotted.${tone}`, {}, name, el("b", {}, value === undefined ? "–" : format(value)));
  });

  const lines = series.flatMap(({ tone, values }) => {
    const points = values.flatMap((value, index) => (value === undefined ? [] : [[xs[index], 100 - (100 * value) / top]]));
    const line = points.length ? `M${points.join("L")}` : "";
    const area = line && `${line}V100H${points[0]?.[0]}Z`;
    return [el(`path.area.${tone}`, { d: area }), el(`path.line.${tone}`, { d: line })];
  });

  /** @param {MouseEvent} event */
  const point = ({ type, clientX, currentTarget }) => {
    const box = /** @type {Element} */ (currentTarget).getBoundingClientRect();
    pointer = type === "pointermove" ? { title, across: (100 * (clientX - box.left)) / box.width } : undefined;
    dispatchEvent(new Event("pointed"));
  };
  const plot = el(
    "svg",
    { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": title, onpointermove: point, onpointerleave: point },
    el("path.grid", { d: "M0 0H100M0 50H100M0 100H100" }),
    ...lines,
    pointed >= 0 && el("path.cursor", { d: `M${xs[pointed]} 0V100` }),
  );
  const labels = (/** @type {string[]} */ texts) => texts.map((text) => el("span", {}, text));
  const scale = el("div.scale", {}, ...labels([format(top), format(top / 2), "0"]));
  const axis = el("div.times", {}, ...labels([`${span(window)} ago`, `${span(window / 2)} ago`, "now"]));
  return card(title, el("div.legend", {}, ...legend), el("div.chart", {}, scale, plot, axis));
}

/**
 * The next round number whose half is round too.
 * @param {number} value
 */
function roundUp(value) {
  const magnitude = 10 ** Math.floor(Math.log10(value));
  return magnitude * ([1, 1.2, 1.6, 2, 3, 4, 5, 6, 8].find((step) => step * magnitude >= value) ?? 10);
}
