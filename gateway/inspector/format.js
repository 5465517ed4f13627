/** @import { Json, Usage } from "../../js/types/index.js" */

const whole = new Intl.NumberFormat();
const short = new Intl.NumberFormat(undefined, { notation: "compact", maximumFractionDigits: 1 });
const time = new Intl.DateTimeFormat(undefined, { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" });
const day = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });
const dayAndTime = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

/** @param {number} n */
export const number = (n) => whole.format(n);

/** @type {(n: number, noun: string) => string} */
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;

/** @param {string | undefined} at */
export const clock = (at) => (at && Date.parse(at) ? time.format(Date.parse(at)) : "");

/** @param {string | undefined} at */
export const moment = (at) => (at && Date.parse(at) ? dayAndTime.format(Date.parse(at)) : "");

/** @param {string} at */
export function ago(at) {
  if (!(Date.parse(at) > 0)) return "";
  const minutes = Math.floor((Date.now() - Date.parse(at)) / 60_000);
  if (minutes < 1) return "now";
  if (minutes < 60) return `${minutes}m`;
  return minutes < 24 * 60 ? `${Math.floor(minutes / 60)}h` : day.format(Date.parse(at));
}

/** @param {number} ms */
export function duration(ms) {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 60_000) return `${(ms / 1000).toFixed(1)} s`;
  const minutes = Math.floor(ms / 60_000);
  if (minutes < 60) return `${minutes} min ${Math.floor(ms / 1000) % 60} s`;
  return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/** @param {number} bytes */
export function size(bytes) {
  const unit = Math.min(4, Math.floor(Math.log2(bytes || 1) / 10));
  return unit === 0 ? `${bytes} B` : `${(bytes / 1024 ** unit).toFixed(1)} ${"KMGT"[unit - 1]}iB`;
}

/** @type {(from: string | undefined, to: string | undefined) => string} */
export function between(from = "", to = "") {
  const ms = Date.parse(to) - Date.parse(from);
  return ms > 0 ? duration(ms) : "";
}

/**
 * How long some work ran, without the time that it waited in a queue.
 * @param {{createdAt?: string, startedAt?: string, completedAt?: string, durationMs?: number}} work
 */
export const took = ({ createdAt, startedAt = createdAt, completedAt, durationMs }) =>
  durationMs ? duration(durationMs) : between(startedAt, completedAt);

/**
 * The number of requests that still wait for a person.
 * @param {{pendingActions: number, answeredActions?: number}} counts
 */
export const unanswered = ({ pendingActions, answeredActions = 0 }) => pendingActions - answeredActions;

/** @type {Map<string | undefined, string>} */
const decisions = new Map([["allow", "Allowed"], ["deny", "Denied"], ["answer", "Answered"], [undefined, "Answered"]]);

/** @param {string | undefined} word */
export const decision = (word) => decisions.get(word || undefined) ?? capital(word ?? "");

/** @param {Usage | undefined} usage */
export function tokens({ inputTokens = 0, outputTokens = 0, cacheReadTokens = 0, cacheWriteTokens = 0 } = {}) {
  const total = inputTokens + outputTokens + cacheReadTokens + cacheWriteTokens;
  return total > 0 ? `${short.format(total)} tokens` : "";
}

/** @param {unknown} usd */
export const cost = (usd) => (typeof usd === "number" && usd > 0 ? `$${usd.toFixed(usd < 0.1 ? 4 : 2)}` : "");

/** @param {(string | false | undefined)[]} facts */
export const dotted = (...facts) => facts.filter(Boolean).join(" · ");

/** @param {string} word */
export const capital = (word) => word.charAt(0).toUpperCase() + word.slice(1);

/** @param {Json | undefined} value */
export const text = (value) => (typeof value === "string" ? value : "");

/** @param {Json | undefined} value */
export const members = (value) => (typeof value === "object" && value !== null && !Array.isArray(value) ? value : {});

/** @param {Json | undefined} value */
export const items = (value) => (Array.isArray(value) ? value : []);

/** @param {Json | undefined} value */
export const pretty = (value) => (typeof value === "string" ? value : (JSON.stringify(value, null, 2) ?? ""));

/** @param {unknown} error */
export function reason(error) {
  // That is how fetch reports every fault of the network.
  if (error instanceof TypeError) return "The gateway cannot be reached.";
  return capital(error instanceof Error ? error.message : String(error)).replace(/(?<![.!?])$/, ".");
}
