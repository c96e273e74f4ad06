// Figures as people read them. MQSC leaves blank what is not known, which is shown as a dash.

/** @typedef {string | number | boolean | undefined} Datum */

export const RECORD_BYTES = 4096;
const UNKNOWN = "–";
const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const THREE_DIGITS = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
/** @type {[string, number][]} */
const TIME_UNITS = [["d", 86400], ["h", 3600], ["min", 60], ["s", 1]];
const YEAR_S = 365 * 86400;

/** @type {(format: (value: number) => string) => (datum: Datum) => string} */
const ifKnown = (format) => (datum) => (typeof datum === "number" ? format(datum) : UNKNOWN);

export const count = ifKnown(WHOLE.format);
export const short = ifKnown(SHORT.format);
export const rate = ifKnown((value) => `${WHOLE.format(value)}/s`);

export const bytes = ifKnown((value) => {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, value)) / 10));
  return `${THREE_DIGITS.format(value / 1024 ** power)} ${["B", "KB", "MB", "GB", "TB"][power]}`;
});

export const records = ifKnown((value) => bytes(value * RECORD_BYTES));

export const milliseconds = ifKnown((value) =>
  value < 1000 ? `${THREE_DIGITS.format(value)} ms` : `${THREE_DIGITS.format(value / 1000)} s`,
);

export const duration = ifKnown((seconds) => {
  if (seconds > YEAR_S) return "over a year";
  const index = TIME_UNITS.findIndex(([, size]) => seconds >= size || size === 1);
  const [[unit, size], [lesserUnit, lesserSize] = ["", Infinity]] = TIME_UNITS.slice(index);
  const lesser = Math.floor((seconds % size) / lesserSize);
  return `${Math.floor(seconds / size)} ${unit}${lesser ? ` ${lesser} ${lesserUnit}` : ""}`;
});

/** @param {number} timeMs */
export const clock = (timeMs) => new Date(timeMs).toLocaleTimeString("en-GB");

/** @param {number} timeMs */
export const moment = (timeMs) => new Date(timeMs).toLocaleString("sv-SE");

/** @param {Record<string, Datum>} subject a queue, or the queue manager */
export function outlook({ FULLIN, EMPTYIN, CURDEPTH }) {
  if (typeof FULLIN === "number") return `Full in ${duration(FULLIN)}`;
  if (typeof EMPTYIN === "number" && CURDEPTH) return `Drained in ${duration(EMPTYIN)}`;
  return CURDEPTH ? "Steady" : "Empty";
}
