/** @import { Match } from "../../js/types/index.js" */
/** @import { Panel } from "./dom.js" */
/** @import { Context } from "./session.js" */
import { withoutAnsi } from "./ansi.js";
import { h, patch } from "./dom.js";
import * as format from "./format.js";
import { icon } from "./icons.js";
import { button, scrollingPage } from "./widgets.js";

const [firstLimit, lastLimit] = [50, 1000];
const typingMs = 250;

/** @type {Record<string, string>} The view that shows each list best, if that is not the transcript. */
const homes = { timeline: "timeline", graph: "waterfall", diagnostics: "timeline" };

/**
 * Searches the whole session on the gateway, so that it also finds rows that are not loaded.
 * @param {Context} context
 * @returns {Panel}
 */
export function search({ session, state, href }) {
  const input = h("input", {
    type: "search", placeholder: "Search messages, tool calls and events", "aria-label": "Text to find", maxlength: 200, value: state.get("search", ""),
    oninput() {
      state.set("search", input.value);
      cancel();
      typing = setTimeout(() => run(firstLimit), typingMs);
    },
  });
  const note = h("p", { class: "aside", role: "status" });
  const list = h("ol", "matches");
  const more = button("Show more", () => run(lastLimit), "link");
  const page = scrollingPage("Matches", h("div", "page-body compact", note, list, more));
  const restoreScroll = state.keepScroll(page, "search");
  let typing = 0;
  let running = new AbortController();

  function cancel() {
    clearTimeout(typing);
    running.abort();
  }

  /** @param {number} limit */
  async function run(limit) {
    cancel();
    const { signal } = (running = new AbortController());
    const text = input.value.trim();
    state.set("search limit", limit);
    patch(note, text ? "Searching…" : "This searches the whole session, also what is not loaded. Of a tool's long input or output, it reads the beginning.");
    if (limit === firstLimit) patch(list);
    if (document.activeElement === more) page.focus();
    more.hidden = true;
    if (!text) return;
    try {
      const found = await session.search(text, { limit, signal });
      patch(note, found.more ? `The newest ${format.count(found.matches.length, "result")}` : format.count(found.matches.length, "result"));
      patch(list, found.matches.map(result));
      more.hidden = !found.more || limit === lastLimit;
      restoreScroll();
    } catch (error) {
      if (!signal.aborted) patch(note, h("span", "failure", format.reason(error)));
    }
  }

  /** @param {Match} match */
  function result({ list, order, label, before, text, after, createdAt }) {
    return h("li", "", h("a", { href: href(homes[list] ?? "transcript", order) },
      h("span", "match-head", h("strong", "", label), h("time", "aside", format.moment(createdAt))),
      h("span", "match-text", withoutAnsi(before), h("mark", "", text), withoutAnsi(after))));
  }

  run(state.get("search limit", firstLimit));
  queueMicrotask(() => input.focus());
  return { el: h("div", "conversation", h("div", "toolbar", h("label", "search", icon("search"), input)), page), close: cancel };
}
