// Buttons that give a command. The dangerous ones ask first, and show the command.

import { Refusal, mqsc, wordsOf } from "./api.js";
import { element as h, part } from "./dom.js";
import { redraw, refreshSoon, state } from "./state.js";

/**
 * @param {string} label
 * @param {string} command
 * @param {string} [warning] what may be lost or broken
 */
export function action(label, command, warning) {
  const onclick = () => (warning ? confirmFirst(label, command, warning) : perform(command));
  return h(warning ? "button.danger" : "button", { type: "button", title: command, onclick }, label);
}

/** @param {string} command */
export async function perform(command) {
  try {
    const [reply] = await mqsc(command);
    state.outcome = { isGood: reply.outcome === "ok", text: wordsOf(reply) || "Done." };
  } catch (error) {
    const lost = `There was no answer, so ${command} may or may not have run.`;
    state.outcome = { isGood: false, text: error instanceof Refusal ? error.message : lost };
  }
  redraw();
  refreshSoon();
  return state.outcome.isGood;
}

/**
 * @param {string} label
 * @param {string} command
 * @param {string} warning
 */
function confirmFirst(label, command, warning) {
  const dialog = /** @type {HTMLDialogElement} */ (part("dialog"));
  const go = () => {
    dialog.close();
    perform(command);
  };
  dialog.replaceChildren(
    h("h2", { id: "question" }, `${label}?`),
    h("p", {}, warning),
    h("pre", {}, command),
    h("div.buttons", {},
      h("button", { autofocus: true, onclick: () => dialog.close() }, "Cancel"),
      h("button.danger.solid", { onclick: go }, label)),
  );
  dialog.showModal();
}
