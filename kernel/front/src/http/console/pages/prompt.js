import { Refusal, mqsc } from "../api.js";
import { element as h, part, submitted } from "../dom.js";
import { pageHeading } from "../parts.js";
import { redraw, refreshSoon } from "../state.js";

const ENTRIES_MAX = 300;

/** @type {{ command: string, text: string, isGood: boolean, next?: string }[]} */
let entries = [];
/** As the queue manager repeats them, which is without passwords. @type {string[]} */
let history = [];
let recalled = 0;
let isRunning = false;

/** @type {(command: string, text: string, isGood: boolean, next?: string) => void} */
function add(command, text, isGood, next) {
  entries = [...entries.slice(1 - ENTRIES_MAX), { command, text, isGood, next }];
}

/** @param {string} script */
async function run(script) {
  isRunning = true;
  redraw();
  try {
    for (const { command, text = [], outcome, next } of await mqsc(script, true)) {
      add(command, text.join("\n"), outcome === "ok", next);
      history = [...history.filter((it) => it !== command).slice(1 - ENTRIES_MAX), command];
    }
  } catch (error) {
    const lost = "There was no answer, so the commands may or may not have run.";
    add("", error instanceof Refusal ? error.message : lost, false);
  }
  [isRunning, recalled] = [false, history.length];
  redraw();
  requestAnimationFrame(() => part(".transcript")?.scrollTo(0, Number.MAX_SAFE_INTEGER));
  refreshSoon();
}

const enter = submitted(({ script }, form) => {
  if (isRunning || !script.trim()) return;
  form.reset();
  run(script);
});

/** @param {KeyboardEvent} event */
function edit(event) {
  const box = /** @type {HTMLTextAreaElement} */ (event.target);
  const step = { ArrowUp: -1, ArrowDown: 1 }[event.key];
  const continues = /[+-]\s*$/.test(box.value);
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing && !continues) {
    event.preventDefault();
    box.form?.requestSubmit();
  } else if (step && !box.value.includes("\n")) {
    event.preventDefault();
    recalled = Math.max(0, Math.min(history.length, recalled + step));
    box.value = history[recalled] ?? "";
  }
}

/** @param {typeof entries[number]} entry */
const show = ({ command, text, isGood, next }) =>
  h("div", {},
    h("pre.command", {}, command),
    h(isGood ? "pre" : "pre.error", {}, text),
    next && h("button", { onclick: () => run(next) }, "More"));

export const promptPage = () => [
  pageHeading("MQSC"),
  h("section.card", {},
    h("div.transcript", { role: "log", tabindex: 0, "aria-label": "Replies" },
      entries.length ? entries.map(show) : h("p.empty", {}, "Commands run with your own authority. HELP lists them.")),
    h("form.prompt", { onsubmit: enter },
      h("textarea", {
        name: "script", rows: 2, autofocus: true, spellcheck: "false", autocapitalize: "off",
        "aria-label": "Command", placeholder: "DISPLAY QLOCAL(*) CURDEPTH", onkeydown: edit,
      }),
      h("button.solid", { disabled: isRunning }, "Run")),
    h("p.faint", {}, "Enter runs, Shift+Enter adds a line, and the arrow keys bring back earlier commands.")),
];
