// Talks to the server. The dashboard has no powers of its own: each call carries the user's token, if there is one.

import { el } from "./dom.js";
import { ask, queryString, toast } from "./widgets.js";

const TOKEN_KEY = "ringpost.token";
const PATIENCE_MS = 120000;

/** A reply that is not a success. */
export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const DOTS_PROBLEM = 'A browser cannot ask for the names "." and "..". Use the command line.';

/**
 * Whether a browser would fold this name out of a path, however it is escaped.
 * @param {string} name
 */
export const isDots = (name) => name === "." || name === "..";

/**
 * @param {string} method
 * @param {string} path relative, so that the dashboard works under a proxy's prefix
 * @param {{query?: Record<string, string | undefined>, body?: object}} [options]
 * @returns {Promise<any>} the reply, whose shape the caller declares
 */
export async function call(method, path, { query = {}, body } = {}) {
  if (path.split("/").some(isDots)) throw new Refusal(400, DOTS_PROBLEM);
  const token = sessionStorage.getItem(TOKEN_KEY);
  const request = fetch(path + queryString(query), {
    method,
    headers: {
      Accept: "application/json",
      "Ringpost-Dashboard": "1",
      ...(body && { "Content-Type": "application/json" }),
      ...(token && { Authorization: `Bearer ${token}` }),
    },
    body: body ? JSON.stringify(body) : null,
    cache: "no-store",
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  const unreachable = () => Promise.reject(new Refusal(503, "The server cannot be reached."));
  const response = await request.catch(unreachable);
  const text = await response.text().catch(unreachable);
  const isJson = response.headers.get("Content-Type")?.startsWith("application/json");
  const reply = isJson && text ? parse(text) : undefined;
  if (!response.ok) throw new Refusal(response.status, reply?.error ?? `The server answered ${response.status}.`);
  return reply;
}

/**
 * Parses a reply, keeping every digit of the numbers in its jobs' payloads.
 * @param {string} text
 */
function parse(text) {
  const reply = JSON.parse(text);
  const jobsIn = (/** @type {any} */ parsed) => (Array.isArray(parsed.jobs) ? parsed.jobs : parsed.id ? [parsed] : []);
  if (jobsIn(reply).length > 0) {
    for (const [index, { payload }] of jobsIn(JSON.parse(text, keepDigits)).entries()) jobsIn(reply)[index].payload = payload;
  }
  return reply;
}

/**
 * Keeps a number that JavaScript would round as its own text, which `JSON.stringify` writes back unchanged.
 * @param {string} _key
 * @param {unknown} value
 * @param {{source?: string}} [context]
 */
function keepDigits(_key, value, context) {
  const changed = typeof value === "number" && context?.source && context.source !== String(value);
  return changed ? Reflect.get(JSON, "rawJSON")(context.source) : value;
}

/** @param {unknown} error */
export function explain(error) {
  if (error instanceof Refusal) return error.message;
  reportError(error);
  return `The dashboard failed: ${error}`;
}

/**
 * Makes a change, says how it went, and has the page redrawn.
 * @param {() => Promise<string>} action gives the message for a success
 */
export async function act(action) {
  try {
    toast(await action(), "green");
  } catch (error) {
    toast(explain(error), "red");
  }
  dispatchEvent(new Event("changed"));
}

export const hasToken = () => sessionStorage.getItem(TOKEN_KEY) !== null;

/**
 * Asks for a token, and keeps it for this tab only. An empty one signs out.
 * @param {string} text
 */
export async function askForToken(text) {
  const input = el("input", { name: "token", type: "password", "aria-label": "Token", pattern: "\\s*[!-~]*\\s*" });
  const token = (await ask({ title: "Access token", text, verb: "Use token", tone: "violet", input }))?.token?.trim();
  if (token === undefined) return;
  if (token) sessionStorage.setItem(TOKEN_KEY, token);
  else sessionStorage.removeItem(TOKEN_KEY);
  dispatchEvent(new Event("token"));
}
