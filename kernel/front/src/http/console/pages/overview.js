import { action } from "../actions.js";
import { chart, depthAndRates, spanChooser } from "../chart.js";
import { element as h } from "../dom.js";
import { bytes, count, milliseconds, outlook, rate, records } from "../format.js";
import { bar, card, facts, pageHeading, placesLegend, tile } from "../parts.js";
import { state } from "../state.js";
import { sortedBy, table } from "../table.js";
import { QUEUE_COLUMNS } from "./queues.js";

/** @typedef {import("../api.js").Row} Row */

const DEEPEST_QUEUES = 6;
const deepest = sortedBy("CURDEPTH", true);

/**
 * @param {Row} qmgr
 * @param {import("../state.js").Sample[]} samples
 */
function memory({ MQMTOTAL, MQMSWPL, MQMSWPT }, samples) {
  const top = Number(MQMTOTAL);
  return chart({
    title: "MQM",
    samples,
    series: [{ name: "In use", colour: "amber", read: (sample) => sample.mqm_entries }],
    format: records,
    axisFormat: records,
    top,
    marks: {
      name: `Sweeps from ${MQMSWPL}% to ${MQMSWPT}%`,
      values: [MQMSWPL, MQMSWPT].map((percent) => (top * Number(percent)) / 100),
    },
  });
}

const checkpoints = () =>
  chart({
    title: "Checkpoints",
    samples: state.samples,
    series: [{
      name: "Took",
      colour: "green",
      read: ({ checkpoint_us: us }) => (typeof us === "number" ? us / 1000 : undefined),
    }],
    format: milliseconds,
    axisFormat: milliseconds,
    isOfEvents: true,
  });

/** @type {(used: Row[string], whole: Row[string]) => import("../dom.js").Child} */
function gauge(used, whole) {
  const words = `${records(used)} of ${records(whole)}`;
  return [words, bar([{ colour: "blue", value: Number(used) }], Number(whole), words)];
}

/** @param {Row} qmgr */
const volume = (qmgr) =>
  card("Queue manager", action("Checkpoint now", "CHECKPOINT QMGR"), facts([
    ["Pool", gauge(qmgr.POOLUSED, qmgr.POOLMAX)],
    ["Recovery log", gauge(qmgr.LOGUSED, qmgr.LOGTOTAL)],
    ["MQM", gauge(qmgr.MQMINUSE, qmgr.MQMTOTAL)],
    ["Connections", count(qmgr.CONNS)],
    ["Checkpoints", `${count(qmgr.CHKPTS)}, the longest ${milliseconds(qmgr.CHKPTHI)}`],
    ["Read and written", `${records(qmgr.RECREAD)} and ${records(qmgr.RECWRITE)}`],
    ["Damaged records", count(qmgr.RECBAD)],
    ["Started", `${qmgr.STARTDA} ${qmgr.STARTTI} UTC, in ${milliseconds(qmgr.RSTTIME)}`],
    ["Version", String(qmgr.VERSION)],
  ]));

/** @param {import("../state.js").Summary} summary */
export function overviewPage({ qmgr, time_ms }) {
  /** @type {(keyword: string) => number} */
  const total = (keyword) => state.queues.reduce((sum, queue) => sum + Number(queue[keyword]), 0);
  // So that the charts end on the figures above them.
  const now = { time_ms, depth: Number(qmgr.CURDEPTH), mqm_entries: Number(qmgr.MQMINUSE) };
  const samples = [...state.samples, now];
  const rows = state.queues.filter((it) => it.CURDEPTH || !String(it.QUEUE).startsWith("SYSTEM."));
  return [
    pageHeading("Overview", spanChooser()),
    h("div.tiles", {},
      tile("Messages", count(qmgr.CURDEPTH), `${bytes(total("CURBYTES"))} on ${count(state.queues.length)} queues`),
      tile("Put", rate(qmgr.PUTRATE), `${count(total("OPPROCS"))} open for output`),
      tile("Got", rate(qmgr.GETRATE), `${count(total("IPPROCS"))} open for input`),
      tile("Memory", records(qmgr.MQMINUSE), `of ${records(qmgr.MQMTOTAL)} MQM`),
      tile("Outlook", outlook(qmgr), `${records(qmgr.POOLUSED)} of ${records(qmgr.POOLMAX)} on disk`)),
    h("div.pair", {}, depthAndRates(samples), memory(qmgr, samples), checkpoints()),
    card("Deepest queues", placesLegend(),
      table({ name: "queues", columns: QUEUE_COLUMNS, rows, view: deepest, rowsMax: DEEPEST_QUEUES })),
    volume(qmgr),
  ];
}
