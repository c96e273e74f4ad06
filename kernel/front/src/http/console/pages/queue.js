import { action } from "../actions.js";
import { quote } from "../api.js";
import { depthAndRates, spanChooser } from "../chart.js";
import { element as h } from "../dom.js";
import { bytes, count, duration, outlook, rate } from "../format.js";
import { card, keywords, pageHeading, placesBar, placesLegend, tile, whenLoaded } from "../parts.js";
import { state, watch } from "../state.js";
import { figure, sortedBy, table } from "../table.js";
import { messagesCard } from "./messages.js";

/** @typedef {import("../api.js").Row} Row */

const handlesView = sortedBy("APPLTAG");
/** @type {import("../table.js").Column[]} */
const HANDLE_COLUMNS = [
  { title: "Application", keyword: "APPLTAG", kind: "name" },
  { title: "User", keyword: "USERID" },
  { title: "Address", keyword: "CONNAME", kind: "spare" },
  { title: "Input", keyword: "INPUT" },
  { title: "Output", keyword: "OUTPUT" },
  { title: "Browse", keyword: "BROWSE", kind: "spare" },
  figure("Messages", "MSGS"),
];

/**
 * @param {string} name
 * @param {Row} definition
 */
function actions(name, definition) {
  const target = `QLOCAL(${quote(name)})`;
  /** @type {(keyword: string, noun: string) => Element} */
  const toggle = (keyword, noun) =>
    definition[keyword] === "ENABLED"
      ? action(`Inhibit ${noun}`, `ALTER ${target} ${keyword}(DISABLED)`, `All ${noun} will fail until they are allowed again.`)
      : action(`Allow ${noun}`, `ALTER ${target} ${keyword}(ENABLED)`);
  return h("div.buttons", {},
    toggle("PUT", "puts"),
    toggle("GET", "gets"),
    action("Clear", `CLEAR ${target}`, `Every message on ${name} will be lost.`),
    action("Delete", `DELETE ${target}`, "The queue must be empty, and nobody may have it open."));
}

/** @type {(title: string, watched: import("../state.js").Watch) => Element} */
const folded = (title, watched) =>
  h("details.card", {}, h("summary", {}, title), whenLoaded(watched, (rows) => rows.map(keywords)));

export function queuePage() {
  const name = state.shownQueue;
  const queue = state.queues.find(({ QUEUE }) => QUEUE === name);
  if (!queue) return [pageHeading(name), h("p.empty", {}, "There is no such queue, or you may not display it.")];
  const definition = watch(`DISPLAY QLOCAL(${quote(name)}) ALL`);
  const handles = watch(`DISPLAY QSTATUS(${quote(name)}) TYPE(HANDLE) ALL`);
  return [
    pageHeading(name, definition.rows?.[0] && actions(name, definition.rows[0]), spanChooser()),
    h("div.tiles", {},
      tile("Messages", count(queue.CURDEPTH), bytes(queue.CURBYTES)),
      tile("Put", rate(queue.PUTRATE), `${count(queue.OPPROCS)} open for output`),
      tile("Got", rate(queue.GETRATE), `${count(queue.IPPROCS)} open for input`),
      tile("Oldest", duration(queue.CURDEPTH ? queue.MSGAGE : "")),
      tile("Outlook", outlook(queue), `MAXDEPTH ${count(queue.MAXDEPTH)}`)),
    card("Where its messages are", placesLegend(queue), placesBar(queue)),
    h("div.pair", {}, depthAndRates(state.queueSamples.get(name) ?? [])),
    messagesCard(name),
    card("Who has it open", null, whenLoaded(handles, (rows) =>
      table({ name: "handles", columns: HANDLE_COLUMNS, rows, view: handlesView }))),
    folded("Attributes", definition),
    folded("Status", watch(`DISPLAY QSTATUS(${quote(name)}) ALL`)),
  ];
}
