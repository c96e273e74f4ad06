// What is known of the queue manager, and how it is kept fresh.

import { Refusal, causeOf, display, request } from "./api.js";

/** @typedef {import("./api.js").Row} Row */
/**
 * @typedef {object} Sample
 * @property {number} time_ms
 * @property {number} depth
 * @property {number} [puts_per_s]
 * @property {number} [gets_per_s]
 * @property {number} [mqm_entries]
 * @property {number | null} [checkpoint_us]
 */
/** @typedef {{ time_ms: number, user: string, qmgr: Row, ha: Row | null, dr: Row | null }} Summary */
/** @typedef {{ rows?: Row[], error?: string, dueMs: number, isLoading?: boolean }} Watch */

const SAMPLES_MAX = 900;
/** Busy queues whose past is kept, beside the one that is being looked at. */
const TRACKED_QUEUES_MAX = 200;
const WATCH_INTERVAL_MS = 2000;
/** After a slow answer we rest so many times as long, so as not to add to the trouble. */
export const REST_FACTOR = 4;

export const state = {
  /** @type {Summary | undefined} */
  summary: undefined,
  /** @type {Row[]} */
  queues: [],
  /** @type {Sample[]} */
  samples: [],
  /** @type {Map<string, Sample[]>} */
  queueSamples: new Map(),
  shownQueue: "",
  /** @type {{ status?: number, text: string } | undefined} why the last refresh failed */
  trouble: undefined,
  /** @type {{ isGood: boolean, text: string } | undefined} of the last action */
  outcome: undefined,
  spanMs: 60_000,
  /** @type {number | undefined} the time under the pointer, in every chart */
  pointedMs: undefined,
};

/** @type {Map<string, Watch>} */
const watches = new Map();
/** @type {Set<string>} */
const watchedLately = new Set();

/** Fires `change` when the page should be drawn again, and `stale` when it should be fetched. */
export const events = new EventTarget();
export const redraw = () => void events.dispatchEvent(new Event("change"));

export function refreshSoon() {
  for (const watch of watches.values()) watch.dueMs = 0;
  events.dispatchEvent(new Event("stale"));
}

export function forget() {
  Object.assign(state, { summary: undefined, queues: [], samples: [], outcome: undefined });
  state.queueSamples.clear();
  watches.clear();
}

export async function refresh() {
  const after = state.samples.at(-1)?.time_ms ?? 0;
  try {
    const { summary, keywords, queues } = await request("overview", { after: String(after) });
    /** @type {(values: unknown[]) => Row} */
    const named = (values) => Object.fromEntries(values.map((it, index) => [keywords[index], it]));
    // A clock that was set back, or another machine's after a failover.
    if (summary.time_ms < after) forget();
    Object.assign(state, { summary, queues: queues.map(named), trouble: undefined });
    state.samples = [...state.samples, ...summary.samples].slice(-SAMPLES_MAX);
    trackQueues(summary.time_ms);
  } catch (error) {
    const status = error instanceof Refusal ? error.status : undefined;
    state.trouble = { status, text: causeOf(error) };
  }
  for (const command of watches.keys()) if (!watchedLately.has(command)) watches.delete(command);
  watchedLately.clear();
}

/** @param {number} timeMs */
function trackQueues(timeMs) {
  /** @type {(queue: Row) => number} */
  const weight = ({ QUEUE, CURDEPTH, PUTRATE, GETRATE }) =>
    QUEUE === state.shownQueue
      ? Number.MAX_VALUE
      : Number(CURDEPTH) + Number(PUTRATE) + Number(GETRATE) +
        Number(state.queueSamples.has(String(QUEUE)));
  const busiest = state.queues.filter(weight).sort((one, other) => weight(other) - weight(one));
  const tracked = new Map();
  for (const { QUEUE, CURDEPTH, PUTRATE, GETRATE } of busiest.slice(0, TRACKED_QUEUES_MAX)) {
    const past = state.queueSamples.get(String(QUEUE)) ?? [];
    const sample = { time_ms: timeMs, depth: CURDEPTH, puts_per_s: PUTRATE, gets_per_s: GETRATE };
    tracked.set(QUEUE, [...past.slice(1 - SAMPLES_MAX), sample]);
  }
  state.queueSamples = tracked;
}

/**
 * The latest answer to a display, which is asked again for as long as a page keeps calling this.
 * @param {string} command
 * @returns {Watch}
 */
export function watch(command, intervalMs = WATCH_INTERVAL_MS) {
  const watched = watches.get(command) ?? { dueMs: 0 };
  watches.set(command, watched);
  watchedLately.add(command);
  const startedMs = performance.now();
  if (!watched.isLoading && startedMs >= watched.dueMs && !state.trouble) {
    watched.isLoading = true;
    display(command)
      .then((rows) => Object.assign(watched, { rows, error: undefined }))
      .catch((error) => Object.assign(watched, { rows: undefined, error: causeOf(error) }))
      .finally(() => {
        const restMs = Math.max(intervalMs, (performance.now() - startedMs) * REST_FACTOR);
        Object.assign(watched, { isLoading: false, dueMs: performance.now() + restMs });
        redraw();
      });
  }
  return watched;
}
