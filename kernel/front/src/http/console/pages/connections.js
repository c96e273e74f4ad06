import { action } from "../actions.js";
import { quote } from "../api.js";
import { element as h } from "../dom.js";
import { count } from "../format.js";
import { pageHeading, whenLoaded } from "../parts.js";
import { watch } from "../state.js";
import { figure, sortedBy, table } from "../table.js";

const view = sortedBy("CONN");
/** @type {import("../table.js").Column[]} */
const COLUMNS = [
  { title: "Application", keyword: "APPLTAG", kind: "name" },
  { title: "User", keyword: "USERID" },
  { title: "Address", keyword: "CONNAME", kind: "spare" },
  { title: "PID", keyword: "PID", kind: "spare", show: (it) => Number(it.PID) || "" },
  { title: "Channel", keyword: "CHANNEL", kind: "spare" },
  { title: "Since (UTC)", keyword: "CONN", kind: "spare", show: (it) => `${it.CONNDA} ${it.CONNTI}` },
  figure("Handles", "HANDLES"),
  figure("Unsettled", "UNSETTLED", count, "spare"),
  { title: "Unit of work", keyword: "UOWSTATE", kind: "spare" },
  {
    title: "",
    kind: "number",
    show: ({ CONN, APPLTAG, CONNAME }) =>
      action("Stop", `STOP CONN(${quote(CONN)})`,
        `${APPLTAG} at ${CONNAME} will be disconnected, and its uncommitted work backed out.`),
  },
];

export const connectionsPage = () => [
  pageHeading("Connections"),
  h("section.card", {}, whenLoaded(watch("DISPLAY CONN(*) ALL"), (rows) =>
    table({ name: "connections", columns: COLUMNS, rows, view }))),
];
