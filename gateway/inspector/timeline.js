/** @import { Entry, Rows, Session } from "../../js/types/index.js" */
/** @import { Panel } from "./dom.js" */
/** @import { RowView } from "./feed.js" */
import { fill, h, onChange } from "./dom.js";
import { Feed } from "./feed.js";
import * as format from "./format.js";
import { icon } from "./icons.js";
import { toolGist } from "./tool.js";
import { empty, facts, tone } from "./widgets.js";

/**
 * @param {Session} session
 * @returns {Panel}
 */
export function timeline(session) {
  /** @type {Map<string | undefined, number>} The part that each event began, by the event's id. */
  const parts = new Map();
  const feed = new Feed(session, {
    label: "Timeline",
    kind: "timeline",
    placeholder: empty("list", "No events to show", h("p", "", "Each event gets a line here. The deltas of one message share theirs.")),
    create: (order) => entryView(session, order, parts),
  });
  const filter = h("input", { type: "search", placeholder: "Filter by type or title", "aria-label": "Filter the timeline", oninput: restart });

  /** @param {Rows} rows */
  function take({ timeline: entries = [], messages = [], tools = [] }) {
    for (const row of [...messages, ...tools]) parts.set(row.sourceEventId, row.order);
    const wanted = filter.value.trim().toLowerCase();
    for (const { order, type, title, detail = "" } of entries) {
      if (!wanted || `${type} ${title} ${detail}`.toLowerCase().includes(wanted)) feed.keys.add(order);
    }
    feed.schedule();
  }
  function restart() {
    feed.clear();
    parts.clear();
    take(session.state);
  }

  restart();
  const unsubscribe = session.subscribe(({ reset, rows }) => (reset ? restart() : take(rows)));
  return {
    el: h("div", "conversation", h("div", "toolbar", h("label", "search", icon("search"), filter)), feed.el),
    close() {
      unsubscribe();
      feed.close();
    },
  };
}

/**
 * @param {Session} session
 * @param {number} order
 * @param {Map<string | undefined, number>} parts
 * @returns {RowView}
 */
function entryView(session, order, parts) {
  const summary = h("summary");
  const body = h("div", "entry-body");
  const el = h("details", { class: "entry", ontoggle: update }, summary, body);
  const draw = onChange((/** @type {Entry} */ entry, /** @type {string | undefined} */ gist, /** @type {boolean} */ open) => {
    fill(summary,
      h("time", { datetime: entry.createdAt }, format.clock(entry.createdAt)),
      h("span", { class: `dot ${tone(entry.status)}`, role: "img", "aria-label": entry.status }),
      h("code", "", entry.type),
      h("span", "entry-title", entry.title !== entry.type && entry.title, gist !== entry.title && gist && h("span", "aside", ` ${gist}`)),
      entry.subagentId && h("span", "tag", "subagent"),
      entry.eventCount > 1 && h("span", "count", `×${format.number(entry.eventCount)}`));
    fill(body, open && facts([
      ["Detail", entry.detail],
      ["Status", entry.status],
      ["Time", format.moment(entry.createdAt)],
      ["Event id", entry.sourceEventId],
      ["Sequence", entry.sequence?.toString()],
      ["Epoch", entry.epoch?.toString()],
      ["Turn", entry.turnId],
      ["Subagent", entry.subagentId],
      ["Refs", entry.refs.map((ref) => `${ref.kind} ${ref.id}`).join(", ")],
    ]));
  });
  function update() {
    const entry = /** @type {Entry} */ (session.row("timeline", order));
    const began = parts.get(entry.sourceEventId) ?? 0;
    const tool = session.row("tools", began);
    draw(entry, entry.detail || (tool ? toolGist(tool) : session.row("messages", began)?.text.slice(0, 200)), el.open);
  }
  return { el, update };
}
