/** @import { Panel } from "./dom.js" */
/** @import { Context } from "./session.js" */
/** @import { Span } from "./spans.js" */
import { h, onChange, patch } from "./dom.js";
import { Rows } from "./feed.js";
import * as format from "./format.js";
import { icon } from "./icons.js";
import { spans } from "./spans.js";
import { summarise } from "./summary.js";
import { badge, empty, failureBadge, mark, tone } from "./widgets.js";

const childrenShown = 120;
const rootsOpen = 3;
const deepest = 16;

/**
 * A span in its place. With `hidden`, it stands for that many siblings that are left out, of which it is the nearest.
 * @typedef {object} Line
 * @property {Span} span
 * @property {number} depth
 * @property {boolean} open
 * @property {number} hidden
 * @property {[from: number, to: number]} scale The times at the two ends of the track.
 */

/**
 * Turns, model calls, tools and subagents as a tree, each with a bar for its time. Every outermost span has its own scale,
 * since hours may pass between two turns.
 * @param {Context} context
 * @returns {Panel}
 */
export function waterfall(context) {
  const { session, index, state, href } = context;
  const totals = h("div", "toolbar waterfall-totals");
  const rows = new Rows(h("div", { role: "tree", "aria-label": "Spans", tabindex: -1, onkeydown }), (key) => lineView(() => lines.get(key), () => key === current(), click));
  const nothing = empty("waterfall", "No work to draw", h("p", "", "Turns, model calls, tools and subagents appear here as they start."));
  const scroller = h("div", { class: "page waterfall", role: "region", "aria-label": "Waterfall" }, rows.el, nothing);
  /** @type {ReturnType<typeof spans>} */
  let tree = { roots: [], byOrder: new Map() };
  /** @type {Map<number, Line>} By the span's order, which is negated for a line that stands for hidden ones. */
  let lines = new Map();
  /** @type {number | undefined} */
  let selected;
  let [drawn, revealing] = [false, false];
  nothing.hidden = true;

  const selectedSpan = () => (selected === undefined ? undefined : (tree.byOrder.get(index.subject(selected)) ?? tree.byOrder.get(selected)));
  const current = () => selectedSpan()?.order;

  function draw() {
    tree = spans(session, index);
    lines = layOut(tree.roots, context);
    rows.show([...lines.keys()]);
    const tabStop = lines.has(current() ?? 0) ? current() : lines.keys().next().value;
    for (const [key, { el }] of rows.views) el.tabIndex = key === tabStop ? 0 : -1;
    nothing.hidden = lines.size > 0;
    rows.el.hidden = totals.hidden = lines.size === 0;
    drawTotals();
    // At first the newest turn is in view.
    if (!drawn && lines.size > 0) rows.views.get(tree.roots[tree.roots.length - 1].order)?.el.scrollIntoView({ block: "nearest" });
    drawn ||= lines.size > 0;
  }

  /** Opens the way to the selected span and scrolls to it, if a link has led there. */
  function revealSelected() {
    const target = selectedSpan();
    if (revealing && target) {
      for (let /** @type {Span | undefined} */ span = target; span && !lines.has(span.order); span = span.parent) {
        moveWindow(context, span, span.parent?.children ?? tree.roots);
        if (span.parent) state.set(`span ${span.parent.order}`, true);
      }
      draw();
      rows.views.get(target.order)?.el.scrollIntoView({ block: "nearest" });
    }
    revealing = false;
  }

  function drawTotals() {
    const all = [...new Set(tree.byOrder.values())];
    const counted = (/** @type {string} */ kind, noun = kind) => {
      const { length } = all.filter((span) => span.kind === kind);
      return length > 0 && format.count(length, noun);
    };
    const failed = all.filter((span) => span.status === "failed").map((span) => span.order).sort((a, b) => a - b);
    patch(totals,
      h("span", "aside", format.dotted(counted("turn"), counted("model", "model call"), counted("tool", "tool call"), counted("subagent"))),
      failureBadge(failed.length),
      failed.length > 0 && h("a", { href: href("waterfall", failed.find((order) => order > (current() ?? 0)) ?? failed[0]) }, "Next failure"));
  }

  /** @type {(span: Span, open: boolean) => void} */
  function setOpen(span, open) {
    state.set(`span ${span.order}`, open);
    draw();
    if (!open) return;
    // As many of its children come into view as fit without pushing it out.
    for (const shown of [span.children.at(-1), span]) rows.views.get(shown?.order ?? 0)?.el.scrollIntoView({ block: "nearest" });
  }

  /** @param {Line | undefined} line */
  function choose(line) {
    if (!line) return;
    const { span, hidden } = line;
    if (hidden > 0) moveWindow(context, span, span.parent?.children ?? tree.roots);
    draw();
    rows.views.get(span.order)?.el.focus();
    location.replace(href("waterfall", span.order));
  }

  /** @type {(line: Line, onToggle: boolean) => void} */
  function click(line, onToggle) {
    if (!onToggle) choose(line);
    if (line.hidden === 0 && line.span.children.length > 0 && (onToggle || !line.open)) setOpen(line.span, !line.open);
  }

  /** @param {KeyboardEvent} event */
  function onkeydown(event) {
    const list = [...lines.values()];
    const at = [...rows.el.children].indexOf(/** @type {Element} */ (event.target));
    const line = list[at];
    /** @type {Record<string, () => void>} */
    const moves = {
      ArrowDown: () => choose(list[at + 1]),
      ArrowUp: () => choose(list[at - 1]),
      ArrowRight: () => (line.open ? choose(list[at + 1]) : click(line, true)),
      ArrowLeft: () => (line.open ? setOpen(line.span, false) : choose(lines.get(line.span.parent?.order ?? 0))),
      Home: () => choose(list[0]),
      End: () => choose(list.at(-1)),
      Enter: () => click(line, false),
      " ": () => click(line, true),
    };
    if (!line || !Object.hasOwn(moves, event.key)) return;
    event.preventDefault();
    moves[event.key]();
  }

  const { notice, close } = summarise(context, scroller, draw, revealSelected);
  // The bars of open work grow even while no event comes.
  const ticker = setInterval(() => session.connection.status === "live" && scroller.querySelector(".span.busy, .span.warn") && draw(), 1000);
  return {
    el: h("div", "conversation", notice, totals, scroller),
    select(order, reveal) {
      [selected, revealing] = [order, reveal];
      if (!drawn) return;
      draw();
      revealSelected();
    },
    close() {
      clearInterval(ticker);
      close();
    },
  };
}

/**
 * Of many siblings only some are shown, at first the newest. This shows those around one of them.
 * @type {(context: Context, span: Span, siblings: Span[]) => void}
 */
function moveWindow({ state }, span, siblings) {
  state.set(`spans from ${span.parent?.order ?? 0}`, siblings[Math.max(0, siblings.indexOf(span) - childrenShown / 2)].order);
}

/**
 * Returns the lines that are shown, each before its children.
 * @type {(roots: Span[], context: Context) => Map<number, Line>}
 */
function layOut(roots, { state }) {
  /** @type {Map<number, Line>} */
  const lines = new Map();
  /** @type {(siblings: Span[], parent?: Line) => void} */
  const visit = (siblings, parent) => {
    const from = state.get(`spans from ${parent?.span.order ?? 0}`, Infinity);
    const start = Math.max(0, Math.min(siblings.findLastIndex((span) => span.order < from) + 1, siblings.length - childrenShown));
    const end = Math.min(siblings.length, start + childrenShown);
    const depth = parent ? parent.depth + 1 : 0;
    /** @type {(span: Span | undefined, hidden: number) => unknown} */
    const leaveOut = (span, hidden) => span && lines.set(-span.order, { span, depth, open: false, hidden, scale: [0, 0] });
    leaveOut(siblings[start - 1], start);
    for (let i = start; i < end; i++) {
      const span = siblings[i];
      const usual = parent ? depth < deepest && (span.children.length <= 8 || span.status === "running") : i >= siblings.length - rootsOpen;
      const line = { span, depth, open: span.children.length > 0 && state.get(`span ${span.order}`, usual), hidden: 0, scale: parent?.scale ?? extent(span) };
      lines.set(span.order, line);
      // What has been seen open stays open, so that nothing folds up under the reader.
      if (line.open && span.status === "running") state.set(`span ${span.order}`, true);
      if (line.open) visit(span.children, line);
    }
    leaveOut(siblings[end], siblings.length - end);
  };
  visit(roots);
  return lines;
}

/**
 * Returns the first and the last time of a span and all below it. Background work may outlast its turn.
 * @type {(root: Span) => [number, number]}
 */
function extent(root) {
  let [from, to] = [Infinity, -Infinity];
  const all = [root];
  for (const { queued, end, children } of all) {
    if (queued < from) from = queued;
    if (end > to) to = end;
    for (const child of children) all.push(child);
  }
  return [from, to];
}

/**
 * @param {() => Line | undefined} read
 * @param {() => boolean} isSelected
 * @param {(line: Line, onToggle: boolean) => void} click
 */
function lineView(read, isSelected, click) {
  const [name, meta, queue, bar] = [h("span", "span-name"), h("span", "span-meta"), h("span", "span-queue"), h("span", "span-bar")];
  const onclick = (/** @type {MouseEvent} */ { target }) => {
    const line = read();
    if (line) click(line, line.span.children.length > 0 && target instanceof Element && Boolean(target.closest(".span-toggle")));
  };
  const el = h("div", { role: "treeitem", onclick }, name, h("span", "span-track", queue, bar), meta);

  /** @type {(kind: string, title: string, gist: string, status: string, failures: number, parent: boolean) => void} */
  const drawName = onChange((kind, title, gist, status, failures, parent) => patch(name,
    h("span", "span-toggle", parent && icon("chevron")),
    kind && mark(status),
    h("span", "span-title", h("strong", "", title), " ", h("span", "aside", gist)),
    kind !== "" && !["turn", "model", "tool"].includes(kind) && h("span", "tag", kind),
    status === "failed" && failures === 0 ? badge("failed") : failureBadge(failures)));
  const drawMeta = onChange((/** @type {string} */ usage, /** @type {string} */ took) => patch(meta, h("span", "span-usage", usage), h("span", "span-time", took)));

  function update() {
    const { span, depth, open, hidden, scale: [from, to] } = /** @type {Line} */ (read());
    const parent = hidden === 0 && span.children.length > 0;
    el.className = hidden > 0 ? "span more" : `span ${span.kind} ${tone(span.status)}${depth === 0 ? " root" : ""}`;
    el.ariaLevel = String(depth + 1);
    el.ariaSelected = String(isSelected());
    el.ariaExpanded = parent ? String(open) : null;
    el.style.setProperty("--depth", String(Math.min(depth, 8)));
    if (hidden > 0) return drawName("", `${format.number(hidden)} more`, "", "", 0, false);
    drawName(span.kind, span.title, span.gist, span.status, span.failures, parent);
    const took = span.durationMs ?? span.end - span.start;
    drawMeta(format.dotted(format.tokens(span.usage), format.cost(span.costUsd)), took > 0 ? format.duration(took) : "");
    const percent = (/** @type {number} */ ms) => `${(Math.max(0, ms / (to - from)) * 100 || 0).toFixed(2)}%`;
    Object.assign(queue.style, { left: percent(span.queued - from), width: percent(span.start - span.queued) });
    Object.assign(bar.style, { left: percent(span.start - from), width: percent(span.end - span.start) });
  }
  return { el, update };
}
