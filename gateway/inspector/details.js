// The pane that explains the selected row in any view: what it is, where the other views show it, and its raw events.
/** @import { Child } from "./dom.js" */
/** @import { Context } from "./session.js" */
import { fill, h, onChange, patch, throttled } from "./dom.js";
import * as format from "./format.js";
import { toolValues } from "./tool.js";
import { badge, button, code, facts, failureLine, iconButton } from "./widgets.js";

/**
 * @param {Context} context
 * @param {(order: number | undefined, reveal: boolean) => void} select Called once the row is loaded.
 */
export function details(context, select) {
  const { session, index, href } = context;
  const [about, values] = [h("div"), h("div")];
  const event = rawEvent(context);
  const failure = failureLine();
  const onkeydown = (/** @type {KeyboardEvent} */ { key }) => key === "Escape" && dismiss();
  const el = h("aside", { class: "details", "aria-label": "Selected row", tabindex: 0, hidden: true, onkeydown },
    iconButton("cross", "Close the details", dismiss), about, failure.el, values, event.el);
  /** @type {{tab: string, order?: number, reveal: boolean, found: boolean}} */
  let wanted = { tab: "", reveal: false, found: false };
  /** @type {ReturnType<typeof toolValues> | undefined} */
  let call;

  function dismiss() {
    const row = el.parentElement?.querySelector('[aria-current="location"], [aria-selected="true"]');
    const stop = row?.matches("a, [tabindex]") ? row : row?.querySelector(":scope > a");
    /** @type {HTMLElement | null | undefined} */ (stop ?? el.parentElement?.closest("[tabindex]"))?.focus({ preventScroll: true });
    location.replace(href(wanted.tab));
  }

  const showCall = onChange((/** @type {number | undefined} */ order) => fill(values, (call = order ? toolValues(session, order) : undefined)?.el));

  function draw() {
    const { tab, order } = wanted;
    el.hidden = !order;
    if (!order) return;
    const held = index.holds(order);
    const subject = index.subject(order);
    showCall(session.row("tools", subject)?.order);
    call?.update();
    event.el.hidden = !held;
    if (!held) {
      const missing = session.loaded && !session.hasOlder;
      patch(about, h("h2", "", missing ? "There is no such row" : "Loading earlier rows…"),
        missing && h("p", "aside", "The link may be from before the session was rebuilt or deleted."));
      return;
    }
    const links = ["transcript", "waterfall", "timeline"].filter((name) => name !== tab);
    patch(about, describe(context, order, h("p", "details-links", links.map((name) => h("a", { href: href(name, order) }, `Show in ${name}`)))));
    if (wanted.found) return;
    wanted.found = true;
    event.show(order);
    select(order, wanted.reveal);
  }

  async function find() {
    while (wanted.order && !index.holds(wanted.order) && session.hasOlder) await session.loadOlder();
    draw();
  }

  const drawSoon = throttled(200, draw);
  session.subscribe(({ reset }) => {
    if (reset) wanted.found = false;
    // The views subscribe later, and must have the rows before one of them is selected.
    if (reset) queueMicrotask(() => failure.attempt(find));
    else if (wanted.order) drawSoon();
  });
  return {
    el,
    /** @type {(tab: string, order: number | undefined, reveal: boolean) => void} */
    show(tab, order, reveal) {
      wanted = { tab, order, reveal, found: false };
      if (!order) select(undefined, false);
      draw();
      failure.attempt(find);
    },
    close: () => void (wanted.order = undefined),
  };
}

/** @type {(context: Context, order: number, links: HTMLElement) => Child[]} */
function describe({ session, index }, order, links) {
  const subject = index.subject(order);
  const [node, part, fault] = [session.row("graph", subject), session.row("messages", subject), session.row("diagnostics", order)];
  const work = session.row("tools", subject) ?? session.row("actions", subject) ?? node ?? part;
  const entry = subject === order && work ? undefined : session.row("timeline", order);
  const status = fault?.status ?? entry?.status ?? node?.status ?? part?.state;
  const partName = part && (part.role === "user" ? "Prompt" : part.type === "text" ? "Reply" : format.capital(part.type.replace("-", " ")));
  return [
    h("p", "eyebrow", fault ? "diagnostic" : entry ? "event" : (node?.nodeType ?? "message")),
    h("h2", "", fault?.title || entry?.type || node?.title || node?.nodeId || partName),
    status && badge(status),
    links,
    facts([
      ["About", entry && node?.title],
      ["Detail", fault?.detail ?? entry?.detail],
      ["Id", node?.nodeId ?? part?.messageId],
      ["Role", node?.role],
      ["Time", format.moment(entry?.createdAt ?? node?.startedAt ?? (work ?? fault)?.createdAt)],
      ["Queued for", format.between(node?.createdAt, node?.startedAt)],
      ["Took", work && format.took(work)],
      ...Object.entries(node?.usage ?? {}).map(([name, n]) => /** @type {[string, Child]} */ (
        [format.capital(name.replace(/[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`)), format.number(n)])),
      ["Cost", format.cost(node?.costUsd)],
      ["Stop reason", node?.stopReason],
      ["Ended by", work?.cause],
      ["Epoch", (entry ?? work)?.epoch?.toString()],
      ["Prompt", node?.promptPreview],
      ["Summary", node?.summary],
    ]),
  ];
}

/**
 * The event behind a row, and a way to step to its neighbours.
 * @param {Context} context
 */
function rawEvent({ session, index }) {
  let [number, order] = [0, 0];
  const heading = h("h3");
  const body = h("div");
  const [previous, next] = [button("Previous", () => load(number - 1), "link"), button("Next", () => load(number + 1), "link")];
  const [first, latest] = [button("First", () => load(ends().first ?? number), "link"), button("Latest", () => load(ends().latest), "link")];

  /** Returns the numbers of the row's events. An entry for many deltas knows only that of the last one. */
  function ends() {
    const entry = index.entry(order);
    const revs = /** @type {const} */ (["tools", "actions", "graph", "messages", "timeline", "diagnostics", "artifacts", "evidence"])
      .map((list) => session.row(list, order));
    const row = revs.find(Boolean);
    // What a deadline or an invalid event changed carries the number of the next event, which had no part in it.
    const inferred = row && (("cause" in row && row.cause === "lease") || ("position" in row && row.position));
    const first = entry?.eventCount === 1 ? entry.rev : undefined;
    return { first, latest: inferred ? (entry?.rev ?? 0) : Math.min(row?.rev ?? 0, session.hydration.eventCount) };
  }

  /** @param {number} n */
  async function load(n) {
    if (n > session.hydration.eventCount || (n < 1 && number > 0)) return;
    number = n;
    const known = ends();
    first.hidden = latest.hidden = known.first === undefined || known.first === known.latest;
    previous.hidden = next.hidden = n < 1;
    patch(heading, n < 1 ? "Raw event" : `Raw event ${format.number(n)}`);
    fill(body, h("p", "aside", n < 1 ? "This row comes from no accepted event. To see the whole log, run agentfold replay --raw." : "Loading…"));
    if (n < 1) return;
    const shown = await session.event(n).then((value) => code(format.pretty(value)), (error) => h("p", "failure", format.reason(error)));
    if (n === number) fill(body, shown);
  }

  return {
    el: h("div", "value raw-event", heading, h("p", "details-links", previous, next, first, latest), body),
    /** @param {number} selected */
    show(selected) {
      [order, number] = [selected, 0];
      load(ends().first ?? ends().latest);
    },
  };
}
