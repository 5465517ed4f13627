/** @import { Child, Children } from "./dom.js" */
/** @import { IconName } from "./icons.js" */
import { visibleControls } from "./ansi.js";
import { fill, h } from "./dom.js";
import { capital, count, number, reason } from "./format.js";
import { icon } from "./icons.js";
import { homeHref } from "./routes.js";

/** @typedef {"busy" | "good" | "warn" | "bad" | "quiet"} Tone */

/** @type {[Tone, string[]][]} */
const tones = [
  ["busy", ["running", "streaming", "repairing"]],
  ["good", ["completed", "final", "resolved", "live", "available"]],
  ["warn", ["waiting", "pending", "blocked", "degraded", "stale", "interrupted", "expired"]],
  ["bad", ["failed"]],
];

/** @type {Record<Tone, IconName>} */
const toneIcons = { busy: "spin", good: "check", warn: "pause", bad: "cross", quiet: "dash" };

/** @param {string} status */
export const tone = (status) => tones.find(([, statuses]) => statuses.includes(status))?.[0] ?? "quiet";

/** @param {string} status */
export const badge = (status, label = capital(status)) => h("span", `badge ${tone(status)}`, label);

/**
 * A status as a shape as well as a colour.
 * @param {string} status
 */
export function mark(status) {
  const attributes = { class: `mark ${tone(status)}`, role: "img", "aria-label": status, title: capital(status) };
  return h("span", attributes, icon(status === "interrupted" ? "alert" : toneIcons[tone(status)]));
}

/** @type {(label: string, onclick: () => unknown, kind?: string) => HTMLButtonElement} */
export const button = (label, onclick, kind = "") => h("button", { type: "button", class: `button ${kind}`, onclick }, label);

/** @type {(name: IconName, label: string, onclick: () => unknown) => HTMLButtonElement} */
export const iconButton = (name, label, onclick) =>
  h("button", { type: "button", class: "icon-button", "aria-label": label, title: label, onclick }, icon(name));

/** @type {(name: IconName, label: string, href: string, kind?: string) => HTMLAnchorElement} */
export const iconLink = (name, label, href, kind = "") => h("a", { class: `icon-button ${kind}`, href, "aria-label": label, title: label }, icon(name));

/** @param {number} failures */
export const failureBadge = (failures) => failures > 0 && badge("failed", `${number(failures)} failed`);

/** The way back to the list, on a screen too narrow for both. */
export const backLink = () => iconLink("back", "All sessions", homeHref, "back");

/** @type {(name: IconName, title: string, ...body: Child[]) => HTMLElement} */
export const empty = (name, title, ...body) => h("div", "empty", h("span", "empty-icon", icon(name)), h("h2", "", title), ...body);

/** @type {(title: string, ...body: Children) => HTMLElement} */
export const section = (title, ...body) => h("section", "section", h("h2", "", title), ...body);

/** @type {(label: string, value: string, kind?: string | false) => HTMLElement} */
export const stat = (label, value, kind) => h("div", `stat ${kind || ""}`, h("dt", "", label), h("dd", "", value));

/**
 * Names and values, without the pairs that have no value.
 * @param {[string, Child][]} pairs
 */
export function facts(pairs) {
  return h("dl", "facts", ...pairs.flatMap(([name, value]) => (value ? [h("dt", "", name), h("dd", "", value)] : [])));
}

/** @type {(columns: string[], rows: Child[][]) => HTMLElement} */
export function table(columns, rows) {
  const head = h("tr", "", ...columns.map((name) => h("th", { scope: "col" }, name)));
  const body = rows.map((cells) => h("tr", "", ...cells.map((cell, i) => h("td", { "data-label": columns[i] }, cell))));
  return h("div", "table", h("table", "", h("thead", "", head), h("tbody", "", ...body)));
}

/**
 * @param {Tone} kind
 * @param {string} title
 * @param {Children} body
 */
export const callout = (kind, title, ...body) => h("div", `callout ${kind}`, icon("alert"), h("div", "", h("strong", "", title), ...body));

/** @type {(label: string, ...body: Children) => HTMLElement} */
export const scrollingPage = (label, ...body) => h("div", { class: "page", tabindex: 0, role: "region", "aria-label": label }, ...body);

/** The most text that is laid out before a person asks for the rest. */
export const shownChars = 40_000;

/**
 * @param {string} text
 * @param {(text: string) => Child | Child[]} [render] By default every character is shown, control characters too.
 */
export function code(text, render = visibleControls) {
  const pre = h("pre", { class: "code", tabindex: 0 }, render(text.slice(0, shownChars)));
  if (text.length <= shownChars) return pre;
  const all = button(`Show all ${count(text.length, "character")}`, () => {
    fill(pre, render(text)).focus();
    all.remove();
  }, "link");
  return h("div", "", pre, all);
}

/**
 * A line that says why something could not be loaded. `attempt` runs one load at a time. What a person sends to a session
 * is reported by outcomes.js instead.
 */
export function failureLine() {
  const el = h("p", { class: "failure", role: "alert" });
  let busy = false;
  return {
    el,
    /** @param {() => Promise<unknown>} load */
    async attempt(load) {
      if (busy) return;
      busy = true;
      fill(el);
      await load().catch((error) => fill(el, reason(error)));
      busy = false;
    },
  };
}
