import { action } from "../actions.js";
import { quote } from "../api.js";
import { element as h } from "../dom.js";
import { bytes, count } from "../format.js";
import { badge, card, pageHeading, queueLink, whenLoaded } from "../parts.js";
import { watch } from "../state.js";
import { figure, sortedBy, table } from "../table.js";

/** @typedef {import("../api.js").Row} Row */

const [sendersView, othersView] = [sortedBy("CHANNEL"), sortedBy("CHANNEL")];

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
  { title: "Type", keyword: "CHLTYPE" },
  { title: "From", keyword: "CONNAME", kind: "spare" },
  { title: "Application", keyword: "RAPPLTAG", kind: "name" },
  { title: "User", keyword: "MCAUSER", kind: "spare" },
  { title: "TLS", keyword: "SSLCIPH", kind: "spare" },
  figure("Messages", "MSGS"),
  figure("Received", "BYTSRCVD", bytes, "spare"),
  figure("Sent", "BYTSSENT", bytes, "spare"),
];

export function channelsPage() {
  const all = watch("DISPLAY CHSTATUS(*) ALL");
  /** @type {(isSender: boolean, rows: Row[]) => Row[]} */
  const only = (isSender, rows) => rows.filter((it) => (it.CHLTYPE === "SDR") === isSender);
  return [
    pageHeading("Channels"),
    card("Senders", null, whenLoaded(all, (rows) =>
      table({ name: "senders", columns: SENDER_COLUMNS, rows: only(true, rows), view: sendersView }))),
    card("Receivers and clients", null, whenLoaded(all, (rows) =>
      table({ name: "instances", columns: OTHER_COLUMNS, rows: only(false, rows), view: othersView }))),
  ];
}
