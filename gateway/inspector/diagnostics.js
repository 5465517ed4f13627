/** @import { Diagnostic, Entry, Facts, Hydration, Session } from "../../js/types/index.js" */
/** @import { Panel } from "./dom.js" */
import { fill, h, onChange } from "./dom.js";
import * as format from "./format.js";
import { fault } from "./parts.js";
import { summarise } from "./summary.js";
import { showValue } from "./tool.js";
import { badge, section, stat, table, tone } from "./widgets.js";

const newest = 200;

/**
 * @param {Session} session
 * @returns {Panel}
 */
export function diagnostics(session) {
  const [counts, faults, epochs, about] = [h("dl", "stats"), h("div", "faults"), h("div"), h("div")];

  const drawCounts = onChange((/** @type {Hydration} */ { status, eventCount, duplicates, fenced, invalid, late }) =>
    fill(counts,
      stat("Stream", format.capital(status), tone(status)),
      stat("Events applied", format.number(eventCount)),
      stat("Duplicates dropped", format.number(duplicates)),
      stat("Fenced", format.number(fenced), fenced > 0 && "warn"),
      stat("Invalid", format.number(invalid), invalid > 0 && "bad"),
      stat("Late deltas", format.number(late), late > 0 && "warn")));
  const drawFaults = onChange((/** @type {readonly Diagnostic[]} */ rows) =>
    fill(faults,
      rows.length === 0 && h("p", "blank", "No failures, gaps or invalid events."),
      ...rows.slice(-newest).reverse().map(fault),
      rows.length > newest && h("p", "aside", `And ${format.number(rows.length - newest)} older ones.`)));
  const drawEpochs = onChange((/** @type {readonly Entry[]} */ entries) => fill(epochs, epochTable(session, entries)));
  const drawAbout = onChange((/** @type {Facts} */ { ...known }) =>
    fill(about, Object.keys(known).length > 0 ? showValue(/** @type {{}} */ (known)) : h("p", "blank", "The runtime has reported no settings or usage.")));

  const { notice, close } = summarise(session, () => {
    drawCounts(session.hydration);
    drawFaults(session.state.diagnostics);
    drawEpochs(session.state.timeline);
    drawAbout(session.facts);
  });
  const body = h("div", "page-body", counts, section("Diagnostics", faults), section("Epochs", epochs), section("Session", about));
  return { el: h("div", { class: "page", tabindex: 0, role: "region", "aria-label": "Diagnostics" }, notice, body), close };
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
