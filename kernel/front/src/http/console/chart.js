// Charts over time. The plot stretches to any width, so its labels are outside the SVG.

import { element as h } from "./dom.js";
import { clock, count, rate, short } from "./format.js";
import { redraw, state } from "./state.js";

/** @typedef {import("./state.js").Sample} Sample */
/**
 * @typedef {object} Series
 * @property {string} name
 * @property {string} colour a class
 * @property {(sample: Sample) => number | undefined} read
 */
/**
 * @typedef {object} Chart
 * @property {string} title
 * @property {Sample[]} samples
 * @property {Series[]} series
 * @property {(value: number | undefined) => string} format for the legend
 * @property {(value: number) => string} [axisFormat]
 * @property {number} [top] in place of a round number above the highest value
 * @property {{ name: string, values: number[] }} [marks]
 * @property {boolean} [isOfEvents] a stroke for each value, and no line between them
 */

/** Of the SVG's own square. */
const SIDE = 1000;
/** Samples that are farther apart than this are not joined: nothing is known of the time between. */
const GAP_MS = 15_000;
/** @type {[string, number][]} */
const SPANS = [["1 min", 60_000], ["5 min", 300_000], ["15 min", 900_000]];

/** Its half is round too. @param {number} value */
function roundAbove(value) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(value, 2)));
  const steps = [10, 12, 16, 20, 30, 40, 60, 80].map((step) => (step * unit) / 10);
  return steps.find((step) => step >= value && step % 2 === 0) ?? 10 * unit;
}

/**
 * @param {Sample[]} samples
 * @param {Series["read"]} read
 * @param {number} top
 */
function stretches(samples, read, top) {
  const endMs = state.summary?.time_ms ?? 0;
  /** @type {[string, string][][]} */
  const found = [];
  let lastMs = -Infinity;
  for (const sample of samples) {
    const value = read(sample);
    if (value === undefined) continue;
    if (sample.time_ms - lastMs > GAP_MS) found.push([]);
    lastMs = sample.time_ms;
    const x = SIDE * (1 - (endMs - lastMs) / state.spanMs);
    found.at(-1)?.push([x.toFixed(1), (SIDE * (1 - value / top)).toFixed(1)]);
  }
  return found;
}

/** @type {(samples: Sample[], series: Series, top: number, isOfEvents?: boolean) => Element[]} */
function paths(samples, { read, colour }, top, isOfEvents) {
  const all = stretches(samples, read, top);
  if (isOfEvents) {
    const d = all.flat().map(([x, y]) => `M${x},${SIDE}V${y}`).join("");
    return [h(`path.event.${colour}`, { d })];
  }
  const line = all.map((points) => `M${points.join("L")}`);
  const area = all.map((points, index) => `${line[index]}V${SIDE}H${points[0][0]}Z`);
  return [
    h(`path.area.${colour}`, { d: area.join("") }),
    h(`path.line.${colour}`, { d: line.join("") }),
  ];
}

/** @param {Sample[]} samples */
function inSpan(samples) {
  const startMs = (state.summary?.time_ms ?? 0) - state.spanMs;
  return samples.slice(Math.max(0, samples.findLastIndex((it) => it.time_ms <= startMs)));
}

const SQUARE = { viewBox: `0 0 ${SIDE} ${SIDE}`, preserveAspectRatio: "none" };

/** @param {PointerEvent} event */
function point(event) {
  const { left, width } = /** @type {Element} */ (event.currentTarget).getBoundingClientRect();
  const agoMs = state.spanMs * (1 - (event.clientX - left) / width);
  state.pointedMs = event.type === "pointermove" ? (state.summary?.time_ms ?? 0) - agoMs : undefined;
  redraw();
}

/** @param {Chart} chart */
export function chart({ title, series, format, axisFormat = short, marks, ...rest }) {
  const [samples, endMs] = [inSpan(rest.samples), state.summary?.time_ms ?? 0];
  const values = series.flatMap(({ read }) => samples.map((sample) => read(sample) ?? 0));
  const top = rest.top ?? roundAbove(Math.max(0, ...values));
  const shownMs = state.pointedMs ?? Infinity;
  /** @type {(series: Series) => Element} */
  const legend = ({ name, colour, read }) => {
    const sample = samples.findLast((it) => it.time_ms <= shownMs && read(it) !== undefined);
    return h(`span.key.${colour}`, {}, `${name} `, h("b", {}, format(sample && read(sample))));
  };
  /** @type {(value: number) => string} */
  const level = (value) => `M0,${SIDE * (1 - value / top)}H${SIDE}`;
  const pointerX = SIDE * (1 - (endMs - shownMs) / state.spanMs);
  return h("section.card.chart", {},
    h("div.heading", {},
      h("h2", {}, title, state.pointedMs !== undefined && h("small", {}, ` at ${clock(shownMs)}`)),
      h("div.legend", {}, series.map(legend), marks && h("span.key.mark", {}, marks.name))),
    h("div.plot", {},
      h("div.levels", {}, [top, top / 2, 0].map((value) => h("span", {}, axisFormat(value)))),
      h("svg", { ...SQUARE, role: "img", "aria-label": title, onpointermove: point, onpointerleave: point },
        h("path.grid", { d: [0, top / 2, top].map(level).join("") }),
        series.flatMap((one) => paths(samples, one, top, rest.isOfEvents)),
        h("path.mark", { d: marks?.values.map(level).join("") }),
        state.pointedMs !== undefined && h("path.pointer", { d: `M${pointerX},0V${SIDE}` })),
      h("div.times", {}, [1, 0.5, 0].map((ago) => h("span", {}, clock(endMs - ago * state.spanMs))))));
}

/** @type {Series} */
const DEPTH = { name: "Messages", colour: "blue", read: (sample) => sample.depth };

/** @param {Sample[]} samples */
export const depthAndRates = (samples) => [
  chart({ title: "Depth", samples, series: [DEPTH], format: count }),
  chart({
    title: "Rates",
    samples,
    format: rate,
    series: [
      { name: "Put", colour: "violet", read: (sample) => sample.puts_per_s },
      { name: "Got", colour: "green", read: (sample) => sample.gets_per_s },
    ],
  }),
];

/** @param {Sample[]} all */
export function sparkline(all) {
  const samples = inSpan(all);
  const top = 1.05 * Math.max(1, ...samples.map((it) => Math.max(it.depth, it.gets_per_s ?? 0)));
  return h("svg.sparkline", { ...SQUARE, "aria-hidden": "true" }, paths(samples, DEPTH, top));
}

export const spanChooser = () =>
  h("div.chooser", { role: "group", "aria-label": "Span of the charts" },
    SPANS.map(([label, spanMs]) => {
      const onclick = () => {
        state.spanMs = spanMs;
        redraw();
      };
      return h("button", { "aria-pressed": String(spanMs === state.spanMs), onclick }, label);
    }));
