// Requests to the queue manager. Each carries the credentials, so a restart ends no session.

/** @typedef {Record<string, import("./format.js").Datum>} Row keywords and values, as in MQSC */
/**
 * @typedef {object} Reply
 * @property {string} command
 * @property {"ok" | "failed" | "syntax_error"} outcome
 * @property {{ id: string, text: string }[]} messages
 * @property {Row[]} objects
 * @property {string[]} [text]
 * @property {string} [next]
 */
/** @typedef {{ authorization?: string, channel?: string }} Login */

/** Kept by this tab alone, until it is closed. */
const LOGIN_KEY = "highbar-login";
const READ_PATIENCE_MS = 10_000;
/** Longer than the queue manager's own. */
const COMMAND_PATIENCE_MS = 70_000;
const OBJECTS_MAX = 20_000;

export class Refusal extends Error {
  /**
   * @param {number} status of HTTP
   * @param {string} cause
   */
  constructor(status, cause) {
    super(cause);
    this.status = status;
  }
}

/** @returns {Login} */
export const login = () => JSON.parse(sessionStorage.getItem(LOGIN_KEY) ?? "{}");

/** @param {Record<string, string>} form */
export function signIn({ user, password, channel }) {
  const pair = btoa(String.fromCharCode(...new TextEncoder().encode(`${user}:${password}`)));
  const authorization = user ? `Basic ${pair}` : undefined;
  sessionStorage.setItem(LOGIN_KEY, JSON.stringify({ authorization, channel }));
}

export const signOut = () => sessionStorage.removeItem(LOGIN_KEY);

/**
 * @param {string} path
 * @param {Record<string, string>} parameters
 * @param {object} [body]
 */
export async function request(path, parameters, body) {
  const { authorization, channel } = login();
  const query = new URLSearchParams({ ...parameters, ...(channel && { channel }) });
  const response = await fetch(`api/${path}?${query}`, {
    method: body ? "POST" : "GET",
    headers: { "Content-Type": "application/json", ...(authorization && { authorization }) },
    body: body && JSON.stringify(body),
    signal: AbortSignal.timeout(body ? COMMAND_PATIENCE_MS : READ_PATIENCE_MS),
  });
  if (!response.ok) throw new Refusal(response.status, (await response.text()).trim());
  return response.json();
}

/** @type {(script: string, text?: boolean) => Promise<Reply[]>} */
export const mqsc = (script, text = false) => request("mqsc", {}, { script, text });

/** @param {Reply} reply */
export const wordsOf = (reply) => reply.messages.map(({ id, text }) => `${id}: ${text}`).join(" ");

/**
 * The objects of a display, from all of its pages.
 * @param {string} command
 */
export async function display(command) {
  /** @type {Row[]} */
  const objects = [];
  /** @type {string | undefined} */
  let next = command;
  while (next && objects.length < OBJECTS_MAX) {
    /** @type {Reply[]} */
    const [reply] = await mqsc(next);
    if (reply.outcome !== "ok") throw new Refusal(200, wordsOf(reply));
    objects.push(...reply.objects);
    next = reply.next;
  }
  return objects;
}

/**
 * A value that can end neither its quotes nor its line, wherever it came from.
 * @param {unknown} value
 */
export const quote = (value) =>
  `'${String(value).replaceAll("'", "''").replace(/[\p{Cc}\p{Zl}\p{Zp}]/gu, "?")}'`;

/** @param {unknown} error */
export const causeOf = (error) =>
  error instanceof Refusal ? error.message : "The queue manager does not answer.";
