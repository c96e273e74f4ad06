import { perform } from "../actions.js";
import { quote } from "../api.js";
import { sparkline } from "../chart.js";
import { element as h, submitted } from "../dom.js";
import { bytes, count, duration, outlook } from "../format.js";
import { card, pageHeading, placesBar, placesLegend, queueLink } from "../parts.js";
import { state } from "../state.js";
import { figure, sortedBy, table } from "../table.js";

const view = sortedBy("CURDEPTH", true);

/** @type {import("../table.js").Column[]} */
export const QUEUE_COLUMNS = [
  { title: "Queue", keyword: "QUEUE", kind: "name", show: (queue) => queueLink(queue.QUEUE) },
  figure("Depth", "CURDEPTH"),
  {
    title: "Trend",
    kind: "spare",
    show: (queue) => sparkline(state.queueSamples.get(String(queue.QUEUE)) ?? []),
  },
  { title: "Where", kind: "wide", show: placesBar },
  figure("Size", "CURBYTES", bytes, "spare"),
  figure("Put/s", "PUTRATE", count, "spare"),
  figure("Got/s", "GETRATE", count, "spare"),
  figure("Consumers", "IPPROCS", count, "spare"),
  { ...figure("Oldest", "MSGAGE", duration, "spare"), show: (it) => !!it.CURDEPTH && duration(it.MSGAGE) },
  { title: "Outlook", keyword: "FULLIN", kind: "spare", show: outlook },
];

const define = submitted(async ({ name }, form) => {
  if (await perform(`DEFINE QLOCAL(${quote(name.trim())})`)) form.reset();
});

export const queuesPage = () => [
  pageHeading("Queues",
    h("form.buttons", { onsubmit: define },
      h("input", { name: "name", required: true, placeholder: "NEW.QUEUE", "aria-label": "Name of a new queue" }),
      h("button", {}, "Define"))),
  card("Local queues", placesLegend(),
    table({ name: "queues", columns: QUEUE_COLUMNS, rows: state.queues, view })),
];
