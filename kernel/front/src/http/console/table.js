// Tables that can be searched and sorted. Only one page of rows is ever made into nodes.

import { element as h } from "./dom.js";
import { count } from "./format.js";
import { redraw } from "./state.js";

/** @typedef {import("./api.js").Row} Row */
/**
 * @typedef {object} Column
 * @property {string} title
 * @property {string} [keyword] what it is sorted by, and what it shows unless `show` says
 * @property {(row: Row) => import("./dom.js").Child} [show]
 * @property {string} [kind] classes: `number`, and `spare` for what a narrow window leaves out
 */
/** @typedef {{ sort: string, isDescending: boolean, filter: string, page: number }} View */
/**
 * @typedef {object} Table
 * @property {string} name of what the rows are, in the plural
 * @property {Column[]} columns
 * @property {Row[]} rows
 * @property {View} view
 * @property {number} [rowsMax] shows only the first so many, and no search
 */

const ROWS_PER_PAGE = 50;

/** @type {(sort: string, isDescending?: boolean) => View} */
export const sortedBy = (sort, isDescending = false) => ({ sort, isDescending, filter: "", page: 0 });

/** @type {(title: string, keyword: string, format?: typeof count, kind?: string) => Column} */
export const figure = (title, keyword, format = count, kind = "") => ({
  title,
  keyword,
  kind: `number.${kind}`,
  show: (row) => format(row[keyword]),
});

/**
 * What is blank comes last, whichever the direction.
 * @param {Row[]} rows
 * @param {View} view
 */
function chosen(rows, { sort, isDescending, filter }) {
  const wanted = filter.trim().toLowerCase();
  /** @type {(value: unknown) => boolean} */
  const matches = (value) => typeof value === "string" && value.toLowerCase().includes(wanted);
  const passed = rows.filter((row) => !wanted || Object.values(row).some(matches));
  return passed.sort((one, other) => {
    const [a, b] = [one[sort] ?? "", other[sort] ?? ""];
    if (a === "" || b === "") return Number(a === "") - Number(b === "");
    return (Number(a > b) - Number(a < b)) * (isDescending ? -1 : 1);
  });
}

/** @type {(view: View, change: Partial<View>) => void} */
function alter(view, change) {
  Object.assign(view, { page: 0 }, change);
  redraw();
}

/** @type {(column: Column, view: View) => Element} */
function heading({ title, keyword, kind = "" }, view) {
  const isSorted = keyword === view.sort;
  const isDescending = isSorted ? !view.isDescending : kind.includes("number");
  const onclick = () => alter(view, { sort: keyword, isDescending });
  const order = isSorted && (view.isDescending ? "descending" : "ascending");
  return h(`th.${kind}`, { scope: "col", "aria-sort": order },
    keyword ? h("button", { onclick }, title) : title);
}

/** @type {(name: string, total: number, view: View) => Element} */
function toolbar(name, total, view) {
  const first = view.page * ROWS_PER_PAGE;
  const last = Math.min(total, first + ROWS_PER_PAGE);
  /** @type {(label: string, step: number, isPossible: boolean) => Element} */
  const turner = (label, step, isPossible) =>
    h("button", { disabled: !isPossible, onclick: () => alter(view, { page: view.page + step }) }, label);
  return h("div.toolbar", {},
    h("input", {
      type: "search",
      placeholder: `Search ${name}  ( / )`,
      "aria-label": `Search ${name}`,
      value: view.filter,
      oninput: (event) => alter(view, { filter: event.target.value }),
    }),
    h("span.faint", {}, total > 0 && `${count(first + 1)}–${count(last)} of ${count(total)}`),
    total > ROWS_PER_PAGE && h("div.chooser", {},
      turner("Previous", -1, first > 0), turner("Next", 1, last < total)));
}

/** @param {Table} table */
export function table({ name, columns, rows, view, rowsMax }) {
  const all = chosen(rows, view);
  view.page = Math.max(0, Math.min(view.page, Math.ceil(all.length / ROWS_PER_PAGE) - 1));
  const shown = all.slice(view.page * ROWS_PER_PAGE).slice(0, rowsMax ?? ROWS_PER_PAGE);
  /** @type {(row: Row) => Element} */
  const line = (row) =>
    h("tr", {}, columns.map(({ keyword = "", kind = "", show }) =>
      h(`td.${kind}`, { "data-keyword": keyword }, show ? show(row) : String(row[keyword] ?? ""))));
  return h("div", {},
    !rowsMax && toolbar(name, all.length, view),
    h("div.scroller", {},
      h("table", { "aria-label": name },
        h("thead", {}, h("tr", {}, columns.map((column) => heading(column, view)))),
        h("tbody", {}, shown.map(line)))),
    all.length === 0 && h("p.empty", {}, rows.length ? `No ${name} match.` : `There are no ${name}.`));
}
