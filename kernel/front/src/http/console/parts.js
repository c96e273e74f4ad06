// Small things that several pages show.

import { element as h } from "./dom.js";
import { count } from "./format.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {import("./api.js").Row} Row */

/** @type {Record<string, string>} Any other state is a warning. */
const MOODS = {
  RUNNING: "good", Normal: "good", STANDBY: "calm", INACTIVE: "calm",
  FAILED: "bad", HUNG: "bad", CRITICAL: "bad", RETRYING: "bad", Partitioned: "bad",
};

const PLACES = [
  { keyword: "RESMSGS", name: "Resident", colour: "amber", meaning: "in memory, and not yet in the pool" },
  { keyword: "CHKMSGS", name: "Checkpointed", colour: "green", meaning: "in memory and in the pool" },
  { keyword: "SWPMSGS", name: "Swept", colour: "blue", meaning: "only in the pool" },
];

/** @type {(word: unknown, label?: string) => Element} */
export const badge = (word, label = String(word)) =>
  h(`span.badge.${MOODS[String(word)] ?? "warning"}`, {}, label);

/** @param {unknown} name */
export const queueLink = (name) =>
  h("a", { href: `#/queues/${encodeURIComponent(String(name))}` }, String(name));

/** @type {(title: Child, beside: Child, ...content: Child[]) => Element} */
export const card = (title, beside, ...content) =>
  h("section.card", {}, h("div.heading", {}, h("h2", {}, title), beside), ...content);

/** @type {(title: string, ...beside: Child[]) => Element} */
export const pageHeading = (title, ...beside) => h("div.heading", {}, h("h1", {}, title), ...beside);

/** @type {(name: string, value: Child, note?: Child) => Element} */
export const tile = (name, value, note) =>
  h("div.card.tile", { role: "group", "aria-label": name },
    h("span.faint", {}, name), h("strong", {}, value), h("span.faint", {}, note));

/** @param {[string, Child][]} pairs */
export const facts = (pairs) =>
  h("dl", {}, pairs.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))));

/** @param {Row} row */
export const keywords = (row) =>
  facts(Object.entries(row).map(([name, it]) => [name, typeof it === "number" ? count(it) : String(it)]));

/**
 * @param {{ colour: string, value: number }[]} shares
 * @param {number} whole
 * @param {string} description
 */
export function bar(shares, whole, description) {
  let x = 0;
  const pieces = shares.map(({ colour, value }) => {
    // Whatever is there at all can be seen.
    const width = value > 0 ? Math.max(0.5, (100 * value) / whole) : 0;
    x += width;
    return h(`rect.${colour}`, { x: x - width, width, height: 1 });
  });
  const viewBox = `0 0 ${Math.max(100, x)} 1`;
  return h("svg.bar", { viewBox, preserveAspectRatio: "none", role: "img" },
    h("title", {}, description), pieces);
}

/** @param {Row} queue */
export function placesBar(queue) {
  const shares = PLACES.map(({ keyword, colour }) => ({ colour, value: Number(queue[keyword]) }));
  const words = PLACES.map(({ keyword, name }) => `${count(queue[keyword])} ${name.toLowerCase()}`);
  return bar(shares, Number(queue.CURDEPTH), words.join(", "));
}

/** @param {Row} [queue] */
export const placesLegend = (queue) =>
  h("div.legend", {}, PLACES.map(({ keyword, name, colour, meaning }) =>
    h(`span.key.${colour}`, { title: meaning }, name,
      queue && [" ", h("b", { "data-keyword": keyword }, count(queue[keyword]))])));

/**
 * @param {import("./state.js").Watch} watched
 * @param {(rows: Row[]) => Child} show
 */
export const whenLoaded = ({ rows, error }, show) =>
  rows ? show(rows) : h("p.empty", {}, error ?? "Loading…");
