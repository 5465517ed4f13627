/** @import { Entry, Facts, Session, Work } from "../../js/types/index.js" */
/** @import { Panel } from "./dom.js" */
/** @import { Context } from "./session.js" */
import { fill, h, onChange, patch } from "./dom.js";
import * as format from "./format.js";
import { fault } from "./parts.js";
import { summarise } from "./summary.js";
import { showValue } from "./tool.js";
import { badge, callout, scrollingPage, section, stat, table, tone } from "./widgets.js";

const newest = 200;
const namedRows = 12;

/**
 * @param {Context} context
 * @returns {Panel}
 */
export function diagnostics(context) {
  const { session, href } = context;
  const [counts, faults, epochs, about] = [h("dl", "stats"), h("div", "faults"), h("div"), h("div")];
  const body = h("div", { class: "page-body", hidden: true }, counts, section("What went wrong", faults), section("Epochs", epochs), section("Session", about));
  const drawAbout = onChange((/** @type {Facts} */ { ...known }) =>
    fill(about, Object.keys(known).length > 0 ? showValue(/** @type {{}} */ (known)) : h("p", "blank", "The runtime has reported no settings or usage.")));

  function draw() {
    const { status, eventCount, duplicates, fenced, invalid, late } = session.hydration;
    body.hidden = false;
    patch(counts,
      stat("Stream", format.capital(status), tone(status)),
      stat("Events applied", format.number(eventCount)),
      stat("Duplicates", format.number(duplicates)),
      stat("Fenced", format.number(fenced), fenced > 0 && "warn"),
      stat("Invalid", format.number(invalid), invalid > 0 && "bad"),
      stat("Late deltas", format.number(late), late > 0 && "warn"));
    const rows = session.state.diagnostics;
    const found = [
      ...interruptions(context),
      ...rows.slice(-newest).reverse().map((row) => fault(row, h("a", { href: href(row.status === "degraded" ? "timeline" : "transcript", row.order) }, "Show"))),
    ];
    patch(faults, found,
      found.length === 0 && h("p", "blank", `No failures, interruptions, gaps or invalid events${session.hasOlder ? " in the part that is loaded" : ""}.`),
      rows.length > newest && h("p", "aside", `And ${format.number(rows.length - newest)} older ones.`));
    patch(epochs, epochTable(session, session.state.timeline));
    drawAbout(session.facts);
  }

  const page = scrollingPage("Diagnostics", body);
  const { notice, close } = summarise(context, page, draw);
  return { el: h("div", "conversation", notice, page), close };
}

/**
 * Says that a runtime was lost or replaced, and names the work that this ended.
 * @param {Context} context
 */
function interruptions({ session, href }) {
  const { graph, tools, actions, messages, runtime, hydration } = session.state;
  /** @type {(rows: readonly Work[], cause: string) => Work[]} */
  const endedBy = (rows, cause) => rows.filter((row) => row.cause === cause);
  const kinds = /** @type {const} */ ([
    ["lease", hydration.status === "stale", "A runtime stopped reporting, and its lease ran out"],
    ["epoch", runtime.epoch > 1, `A new runtime took over, and the session is now in epoch ${runtime.epoch}`],
  ]);
  return kinds.flatMap(([cause, happened, title]) => {
    const ended = [graph, tools, actions, messages].flatMap((rows) => endedBy(rows, cause)).sort((a, b) => b.order - a.order);
    if (ended.length === 0 && !happened) return [];
    const named = ended.slice(0, namedRows).map(({ order, completedAt }) => {
      const node = session.row("graph", order);
      const name = node ? `${format.capital(node.nodeType)}: ${(node.nodeType === "turn" && node.promptPreview) || node.title}` : "A message";
      return h("li", "", h("a", { href: href("transcript", order) }, name), h("span", "aside", ` ${format.dotted(node?.status ?? "interrupted", format.clock(completedAt))}`));
    });
    return callout("warn", title,
      h("p", "", ended.length > 0 ? "This work was cut short:" : `No work ${session.hasOlder ? "that is loaded " : ""}was cut short.`),
      h("ul", "", named),
      ended.length > namedRows && h("p", "aside", `And ${format.number(ended.length - namedRows)} more.`));
  });
}

/**
 * @param {Session} session
 * @param {readonly Entry[]} entries
 */
function epochTable({ runtime }, entries) {
  /** @type {Map<number, {first: Entry, last: Entry, events: number}>} */
  const spans = new Map();
  for (const entry of entries) {
    if (!entry.epoch) continue;
    const span = spans.get(entry.epoch) ?? { first: entry, last: entry, events: 0 };
    span.last = entry;
    span.events += entry.eventCount;
    spans.set(entry.epoch, span);
  }
  if (spans.size === 0) return h("p", "blank", "No runtime has named an epoch.");
  return table(["Epoch", "State", "First event", "Last event", "Events"], [...spans].slice(-newest).reverse().map(([epoch, span]) => [
    format.dotted(String(epoch), epoch === runtime.epoch && runtime.epochLabel !== epoch && runtime.epochLabel?.toString()),
    epoch === runtime.epoch ? badge("live", "Current") : badge("replaced"),
    format.moment(span.first.createdAt),
    format.moment(span.last.createdAt),
    format.number(span.events),
  ]));
}
