// The frame around the pages, the choice of page, and the beat on which it is refreshed.

import { login, signOut } from "./api.js";
import { element as h, part, show } from "./dom.js";
import { clock } from "./format.js";
import { channelsPage } from "./pages/channels.js";
import { connectionsPage } from "./pages/connections.js";
import { doctorPage, findings } from "./pages/doctor.js";
import { overviewPage } from "./pages/overview.js";
import { promptPage } from "./pages/prompt.js";
import { queuePage } from "./pages/queue.js";
import { queuesPage } from "./pages/queues.js";
import { replicationPage } from "./pages/replication.js";
import { signInPage } from "./pages/sign-in.js";
import { badge } from "./parts.js";
import { REST_FACTOR, events, redraw, refresh, state } from "./state.js";

/** @typedef {import("./state.js").Summary} Summary */

const BEAT_MS = 1000;
const REST_MS_MAX = 10_000;
/** @type {{ path: string, title: string, draw: (summary: Summary) => import("./dom.js").Child }[]} */
const PAGES = [
  { path: "", title: "Overview", draw: overviewPage },
  { path: "queues", title: "Queues", draw: () => (state.shownQueue ? queuePage() : queuesPage()) },
  { path: "connections", title: "Connections", draw: connectionsPage },
  { path: "channels", title: "Channels", draw: channelsPage },
  { path: "doctor", title: "Doctor", draw: doctorPage },
  { path: "replication", title: "HA and DR", draw: replicationPage },
  { path: "mqsc", title: "MQSC", draw: promptPage },
];

let page = PAGES[0];
let isDrawDue = false;
let isRefreshing = false;
let timer = 0;

/** Trying again would only fill the log with refusals. */
const isShutOut = () => [401, 403, 421].includes(state.trouble?.status ?? 0);

function route() {
  const [, path, name = ""] = location.hash.split("/");
  page = PAGES.find((it) => it.path === path) ?? PAGES[0];
  try {
    state.shownQueue = decodeURIComponent(name);
  } catch {
    state.shownQueue = name;
  }
  Object.assign(state, { outcome: undefined, pointedMs: undefined });
  draw();
  const typedInto = /** @type {HTMLElement | null} */ (document.querySelector("main [autofocus]"));
  (typedInto ?? part("main")).focus({ preventScroll: true });
}

/** @param {Summary} summary */
function header({ qmgr, ha, dr, user }) {
  const found = findings().rows?.length;
  /** @type {(it: typeof page) => Element} */
  const link = ({ path, title }) =>
    h("a", { href: `#/${path}`, "aria-current": path === page.path && "page" }, title,
      path === "doctor" && !!found && badge("WARNING", String(found)));
  const leave = () => {
    signOut();
    location.reload();
  };
  return [
    h("b.name", {}, String(qmgr.QMNAME)),
    state.trouble ? badge("FAILED", "NO ANSWER") : badge(qmgr.STATUS),
    ha && badge(ha.HASTATUS, `HA ${ha.HASTATUS}`),
    dr && badge(dr.DRSTATUS, `DR ${dr.DRSTATUS}`),
    h("span.user.faint", {}, user),
    !!login().authorization && h("button", { onclick: leave }, "Sign out"),
    h("nav", { "aria-label": "Pages" }, PAGES.map(link)),
  ];
}

function notices() {
  const { summary, trouble, outcome } = state;
  if (isShutOut()) return [];
  const since = summary ? ` These figures are from ${clock(summary.time_ms)}.` : "";
  const { STATUS, VOLUME = "OK" } = summary?.qmgr ?? {};
  const active = summary?.ha?.PARTROLE === "Primary" && summary.ha.PARTADDR;
  const dismiss = () => {
    state.outcome = undefined;
    redraw();
  };
  return [
    trouble && h("p.bad", {}, `${trouble.text} Trying again.${since}`),
    VOLUME !== "OK" && h("p.bad", {}, `Nothing is being confirmed. The volume is ${VOLUME}`),
    STATUS === "STANDBY" && h("p.calm", {}, "This is a standby: it can be looked at, but serves no clients.",
      active && ` Its partner is at ${active}.`),
    outcome && h(outcome.isGood ? "p.good.outcome" : "p.bad.outcome", {}, outcome.text,
      h("button", { onclick: dismiss }, "Dismiss")),
  ];
}

function draw() {
  isDrawDue = false;
  const summary = isShutOut() ? undefined : state.summary;
  const content = summary ? page.draw(summary) : isShutOut() && signInPage();
  const logo = h("span.logo", {}, h("img", { src: "icon.svg", alt: "" }), "Highbar");
  show(part("header"), logo, summary && header(summary));
  show(part("#notices"), notices());
  show(part("main"), h("div.page", { "data-key": summary ? location.hash : "" }, content));
  part("main").classList.toggle("stale", Boolean(summary && state.trouble));
  const title = summary && `${state.shownQueue || page.title} · ${summary.qmgr.QMNAME} · `;
  document.title = `${title ?? ""}Highbar`;
}

async function beat() {
  if (isRefreshing) return;
  clearTimeout(timer);
  const startedMs = performance.now();
  isRefreshing = true;
  await refresh();
  isRefreshing = false;
  const restMs = state.trouble ? 0 : Math.min(REST_MS_MAX, (performance.now() - startedMs) * REST_FACTOR);
  if (!isShutOut() && !document.hidden) timer = setTimeout(beat, Math.max(BEAT_MS, restMs));
  draw();
}

events.addEventListener("change", () => {
  if (!isDrawDue) requestAnimationFrame(draw);
  isDrawDue = true;
});
events.addEventListener("stale", beat);
document.addEventListener("visibilitychange", () => document.hidden || isShutOut() || beat());
addEventListener("hashchange", route);
addEventListener("keydown", (event) => {
  const search = /** @type {HTMLElement | null} */ (document.querySelector("[type=search]"));
  if (event.key !== "/" || !search || document.activeElement?.matches("input, textarea")) return;
  event.preventDefault();
  search.focus();
});
route();
beat();
