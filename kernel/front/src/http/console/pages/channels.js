import { action } from "../actions.js";
import { quote } from "../api.js";
import { element as h } from "../dom.js";
import { bytes, count } from "../format.js";
import { badge, card, pageHeading, queueLink, whenLoaded } from "../parts.js";
import { watch } from "../state.js";
import { figure, sortedBy, table } from "../table.js";

/** @typedef {import("../api.js").Row} Row */

const [sendersView, othersView] = [sortedBy("CHANNEL"), sortedBy("CHANNEL")];

/** @param {Row} status */
const isSender = (status) => status.CHLTYPE === "SDR";

/** @param {Row} sender */
function startOrStop({ CHANNEL, STATUS, XMITQ }) {
  const target = `CHANNEL(${quote(CHANNEL)})`;
  return h("div.buttons", {},
    STATUS !== "RUNNING" && action("Start", `START ${target}`),
    STATUS !== "STOPPED" && action("Stop", `STOP ${target}`, `Messages will wait on ${XMITQ} until it is started.`));
}

/** @type {import("../table.js").Column[]} */
const SENDER_COLUMNS = [
  { title: "Channel", keyword: "CHANNEL", kind: "name" },
  { title: "Status", keyword: "STATUS", show: (it) => badge(it.STATUS) },
  { title: "To", keyword: "CONNAME", kind: "spare" },
  { title: "Transmission queue", keyword: "XMITQ", kind: "spare", show: (it) => queueLink(it.XMITQ) },
  figure("Waiting", "XQMSGSA"),
  figure("Sent", "MSGS", count, "spare"),
  { title: "Last error", keyword: "LASTERR", kind: "prose.spare" },
  { title: "", kind: "number", show: startOrStop },
];

/** @type {import("../table.js").Column[]} */
const OTHER_COLUMNS = [
  { title: "Channel", keyword: "CHANNEL", kind: "name" },
  { title: "Type", keyword: "CHLTYPE", kind: "spare" },
  { title: "Status", keyword: "STATUS", show: (it) => badge(it.STATUS) },
  { title: "From", keyword: "CONNAME", kind: "spare" },
  { title: "Application", keyword: "RAPPLTAG", kind: "name.spare" },
  { title: "User", keyword: "MCAUSER", kind: "spare" },
  { title: "TLS", keyword: "SSLCIPH", kind: "spare" },
  figure("Messages", "MSGS"),
  figure("Received", "BYTSRCVD", bytes, "spare"),
  figure("Sent", "BYTSSENT", bytes, "spare"),
];

export function channelsPage() {
  const all = watch("DISPLAY CHSTATUS(*) ALL");
  // A sender that has never been started has no status.
  const defined = watch("DISPLAY CHANNEL(*) WHERE(CHLTYPE EQ SDR) CONNAME XMITQ").rows ?? [];
  /** @param {Row[]} rows */
  const senders = (rows) => {
    const unstarted = defined.filter((it) => it.XMITQ).map((it) => ({ ...it, STATUS: "INACTIVE" }));
    /** @type {Row[]} */
    const both = [...unstarted, ...rows.filter(isSender)];
    return [...new Map(both.map((it) => [it.CHANNEL, it])).values()];
  };
  return [
    pageHeading("Channels"),
    card("Senders", null, whenLoaded(all, (rows) =>
      table({ name: "senders", columns: SENDER_COLUMNS, rows: senders(rows), view: sendersView }))),
    card("Receivers and clients", null, whenLoaded(all, (rows) =>
      table({ name: "instances", columns: OTHER_COLUMNS, rows: rows.filter((it) => !isSender(it)), view: othersView }))),
  ];
}
