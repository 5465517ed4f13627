/** @import { Entry, Rows } from "../../js/types/index.js" */
/** @import { Panel } from "./dom.js" */
/** @import { RowView } from "./feed.js" */
/** @import { Context } from "./session.js" */
import { withoutAnsi } from "./ansi.js";
import { h, onChange, patch } from "./dom.js";
import { Feed } from "./feed.js";
import * as format from "./format.js";
import { icon } from "./icons.js";
import { outputText, toolGist } from "./tool.js";
import { empty, tone } from "./widgets.js";

const gistChars = 200;
const personsTypes = ["turn.submitted", "prompt.sent", "action.answered", "cancel.requested"];

/**
 * @param {Context} context
 * @returns {Panel}
 */
export function timeline(context) {
  const { session, index, state } = context;
  const feed = new Feed(context, {
    label: "Timeline",
    kind: "timeline",
    placeholder: empty("list", "No events to show", h("p", "", "Each event gets a line here. The deltas of one message share theirs.")),
    create: (order) => entryView(context, order),
  });
  const filter = h("input", { type: "search", placeholder: "Filter", "aria-label": "Filter the timeline", value: state.get("filter", ""), oninput: restart });
  /** @type {Map<number, Set<number>>} The entries whose line shows something of a row, by that row's order. */
  const readers = new Map();

  /** @param {Rows} rows */
  function take({ timeline: entries = [], messages = [], tools = [], actions = [], graph = [] }) {
    const words = filter.value.toLowerCase().split(/\s+/).filter(Boolean);
    const orders = new Set(entries.map((entry) => entry.order));
    for (const row of readers.size > 0 ? [...messages, ...tools, ...actions, ...graph] : []) readers.get(row.order)?.forEach((order) => orders.add(order));
    for (const order of orders) {
      if (words.length === 0 || matches(order, words)) feed.keys.add(order);
      else feed.keys.delete(order);
    }
    feed.schedule();
  }

  /** @type {(order: number, words: string[]) => boolean} */
  function matches(order, words) {
    const subject = index.subject(order);
    readers.set(subject, (readers.get(subject) ?? new Set()).add(order));
    const shown = line(context, order).join(" ").toLowerCase();
    return words.every((word) => shown.includes(word));
  }

  function restart() {
    state.set("filter", filter.value);
    feed.clear();
    readers.clear();
    take(session.state);
  }

  restart();
  const unsubscribe = session.subscribe(({ reset, rows }) => (reset ? restart() : take(rows)));
  return {
    el: h("div", "conversation", h("div", "toolbar", h("label", "search", icon("search"), filter)), feed.el),
    select(order, reveal) {
      const target = order && (session.row("timeline", order) ?? index.entry(order))?.order;
      // A link must lead to its row even if the filter hides it.
      if (reveal && target && !feed.keys.has(target)) {
        filter.value = "";
        restart();
      }
      const key = order && (target ?? feed.keys.nearest(order));
      feed.select(key, reveal ? key : undefined);
    },
    close() {
      unsubscribe();
      feed.close();
    },
  };
}

/**
 * Returns all the text of an entry's line, so that the filter matches exactly what is shown.
 * @type {(context: Context, order: number) => [time: string, type: string, who: string, what: string, detail: string, meta: string]}
 */
function line({ session, index }, order) {
  const entry = /** @type {Entry} */ (session.row("timeline", order));
  const subject = index.subject(order);
  const [tool, action, node, part] = [session.row("tools", subject), session.row("actions", subject), session.row("graph", subject), session.row("messages", subject)];
  const answer = entry.type === "action.answered" ? action?.answer : undefined;
  const subagent = entry.subagentId && (session.row("graph", index.orderOf("subagent", entry.subagentId))?.title ?? entry.subagentId);
  const who = personsTypes.includes(entry.type) && !subagent ? answer?.by || "User" : subagent || "Agent";
  const named = node?.nodeType === "turn" ? node.promptPreview : node?.nodeType === "subagent" ? "" : node?.title;
  const what = (entry.title !== entry.type && entry.title) || named || "";
  const { from = "", to = "", verdict } = session.row("laneEvents", order) ?? {};
  const failure = tone(entry.status) === "bad" && (session.row("diagnostics", index.orderOf("fault", entry.sourceEventId))?.detail || (tool && outputText(tool)));
  const said = entry.detail || failure || "";
  const detail = format.dotted(
    tool ? toolGist(tool) : part?.text !== what && part?.text.slice(0, gistChars),
    (from || to) && `${from} → ${to}`,
    verdict,
    answer && format.dotted(format.decision(answer.decision), answer.text),
    entry.type === "action.resolved" && action?.decision,
    said !== part?.text && said.slice(0, gistChars));
  const work = node ?? part;
  const ended = work && work.completedAt === entry.createdAt && work.rev >= entry.rev && !/(started|required|delta|args)$/.test(entry.type);
  const meta = entry.eventCount > 1 ? `×${format.number(entry.eventCount)}` : ended ? format.took(work) : "";
  return [format.clock(entry.createdAt), entry.type, who, what, withoutAnsi(detail), meta];
}

/** @type {(context: Context, order: number) => RowView} */
function entryView(context, order) {
  const el = h("a", { class: "entry", href: context.href("timeline", order), "data-order": order });
  /** @type {(status: string, ...texts: ReturnType<typeof line>) => void} */
  const draw = onChange((status, time, type, who, what, detail, meta) => patch(el,
    h("time", "", time),
    h("span", { class: `dot ${tone(status)}`, role: "img", "aria-label": status }),
    h("code", "", type),
    h("span", "entry-who", who),
    h("span", "entry-title", what, what && " ", h("span", tone(status) === "bad" ? "failure-text" : "aside", detail)),
    h("span", "count", meta)));
  return { el, update: () => draw(context.session.row("timeline", order)?.status ?? "", ...line(context, order)) };
}
