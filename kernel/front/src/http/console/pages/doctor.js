import { element as h } from "../dom.js";
import { badge, card, pageHeading, queueLink, whenLoaded } from "../parts.js";
import { watch } from "../state.js";

/** The doctor looks at every queue and connection. */
const INTERVAL_MS = 10_000;

export const findings = () => watch("DISPLAY DOCTOR", INTERVAL_MS);

/** @param {import("../api.js").Row} finding */
const entry = ({ FINDING, SEVERITY, QUEUE, TEXT, ADVICE }) =>
  card([badge(SEVERITY), ` ${FINDING}`], !!QUEUE && queueLink(QUEUE),
    h("p", {}, String(TEXT)),
    h("p.faint", {}, String(ADVICE)));

export const doctorPage = () => [
  pageHeading("Doctor"),
  whenLoaded(findings(), (rows) =>
    rows.length ? rows.map(entry) : h("p.card.empty", {}, "The doctor found nothing wrong.")),
];
