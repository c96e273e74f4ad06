// Browsing. It reads only when asked, since a browse may bring swept messages back to memory.

import { causeOf, request } from "../api.js";
import { element as h } from "../dom.js";
import { bytes, count, moment } from "../format.js";
import { card, facts } from "../parts.js";
import { redraw } from "../state.js";

/**
 * @typedef {object} Message
 * @property {number} bytes
 * @property {boolean} persistent
 * @property {number} priority
 * @property {number} backouts
 * @property {number} put_ms
 * @property {number | null} expiry_ms
 * @property {[string, string][]} fields
 * @property {string} body
 * @property {boolean} is_hex
 * @property {boolean} is_cut
 */

const SUMMARY_LENGTH = 200;

/** @type {{ queue: string, skips: number[], messages?: Message[], next?: number | null, note?: string }} */
let shown = { queue: "", skips: [] };

/**
 * @param {string} queue
 * @param {number[]} skips where each page so far began, this one last
 */
async function browse(queue, skips) {
  const asked = { ...(shown.queue === queue && shown), queue, skips, note: "Reading…" };
  shown = asked;
  redraw();
  try {
    const page = await request("browse", {}, { queue, skip: skips.at(-1) });
    Object.assign(asked, page, { note: page.messages.length ? "" : "There are no messages here." });
  } catch (error) {
    Object.assign(asked, { messages: [], next: null, note: causeOf(error) });
  }
  redraw();
}

/** @type {(message: Message, number: number) => Element} */
const entry = (message, number) =>
  h("details.message", { "data-key": `${number} ${message.put_ms}` },
    h("summary", {},
      h("span.faint", {}, count(number)),
      h("code", {}, message.is_hex ? "(binary)" : message.body.slice(0, SUMMARY_LENGTH)),
      h("span.faint.spare", {}, `${bytes(message.bytes)} · ${moment(message.put_ms)}`)),
    facts([
      ["Put", moment(message.put_ms)],
      ["Length", `${count(message.bytes)} bytes`],
      ["Persistent", message.persistent ? "Yes" : "No"],
      ["Priority", message.priority],
      ["Backouts", message.backouts],
      ["Expires", message.expiry_ms === null ? "Never" : moment(message.expiry_ms)],
    ]),
    message.fields.length > 0 && facts(message.fields),
    h("pre", {}, message.body),
    message.is_cut && h("p.faint", {}, "That is only its start. highbar browse --to writes whole messages to files."));

/** @param {string} queue */
export function messagesCard(queue) {
  const none = { skips: [], messages: [], next: null, note: "Browsing leaves the messages on the queue." };
  const { skips, messages = [], next, note } = shown.queue === queue ? shown : none;
  const first = (skips.at(-1) ?? 0) + 1;
  /** @type {(label: string, to: number[] | false) => Element} */
  const button = (label, to) => h("button", { disabled: !to, onclick: () => to && browse(queue, to) }, label);
  return card("Messages",
    h("div.chooser", {},
      button("Browse", [0]),
      button("Earlier", skips.length > 1 && skips.slice(0, -1)),
      button("Later", typeof next === "number" && [...skips, next])),
    h("div", {}, messages.map((message, index) => entry(message, first + index))),
    note && h("p.empty", {}, note));
}
