/** @import { GraphNode, Session, Tool } from "../../js/types/index.js" */
/** @import { Panel } from "./dom.js" */
import { fill, h, onChange, svg } from "./dom.js";
import * as format from "./format.js";
import { summarise } from "./summary.js";
import { toolGist, valueView } from "./tool.js";
import { badge, empty, facts, iconButton, tone } from "./widgets.js";

const box = { width: 204, height: 46, column: 240, row: 56, margin: 24 };
const childrenShown = 40;
const rootsOpen = 3;
const deepest = 32;

/**
 * A node in its place. With `earlier`, it stands for that many siblings that are left out.
 * @typedef {object} Placed
 * @property {GraphNode} node
 * @property {number} id
 * @property {number} depth
 * @property {number} row
 * @property {number} children
 * @property {boolean} open
 * @property {number} earlier
 * @property {Placed} [parent]
 */

/**
 * The execution graph as a tree that grows to the right, with time running down.
 * @param {Session} session
 * @returns {Panel}
 */
export function graph(session) {
  const canvas = h("div", "graph-canvas");
  const details = h("aside", { class: "graph-details", "aria-label": "Selected node" });
  /** @type {Map<number, boolean>} The nodes that the reader has opened or closed. */
  const opened = new Map();
  /** @type {Map<number, number>} How many children are shown, by the parent's order. */
  const limits = new Map();
  /** @type {Placed[]} */
  let placed = [];
  /** @type {number | undefined} */
  let selected;
  const dismiss = iconButton("cross", "Close the details", () => {
    details.hidden = true;
    selected = undefined;
  });
  const [input, output] = [valueView(session, "Input"), valueView(session, "Output")];
  const drawDetails = onChange((/** @type {GraphNode} */ node, /** @type {Tool | undefined} */ tool) => {
    input.update(tool?.input, tool?.inputPreview, tool?.inputRef);
    output.update(tool?.output, tool?.outputPreview, tool?.outputRef);
    fill(details, dismiss, ...describe(node), tool && input.el, tool && output.el);
  });

  /** @param {readonly GraphNode[]} nodes */
  function draw(nodes) {
    const hadFocus = canvas.contains(document.activeElement);
    const first = placed.length === 0;
    placed = layOut(nodes, opened, limits);
    const current = placed.find((place) => place.id === selected) ?? placed.findLast((place) => !place.parent);
    details.hidden = current?.id !== selected || !current || current.earlier > 0;
    if (!current) {
      fill(canvas, session.loaded && empty("graph", "No work to draw", h("p", "", "Turns, tools, tasks and subagents appear here as they start.")));
      return;
    }
    const width = 2 * box.margin + box.width + placed.reduce((most, place) => Math.max(most, place.depth), 0) * box.column;
    const height = 2 * box.margin + box.height + (placed.at(-1)?.row ?? 0) * box.row;
    fill(canvas, svg("svg", { width, height, role: "tree", "aria-label": "Execution graph", onkeydown },
      svg("path", { class: "edges", d: edges(placed) }),
      ...placed.map((place) => nodeShape(session, place, place === current, () => activate(place)))));
    drawDetails(current.node, current.node.nodeType === "tool" ? session.row("tools", current.node.order) : undefined);
    const shape = /** @type {SVGElement} */ (canvas.querySelector('[tabindex="0"]'));
    if (hadFocus) shape.focus({ preventScroll: true });
    if (first) canvas.scrollTop = corner(current).y - canvas.clientHeight / 2;
  }

  /** @param {Placed | undefined} place */
  function select(place) {
    if (!place) return;
    selected = place.id;
    draw(session.state.graph);
    canvas.querySelector('[tabindex="0"]')?.scrollIntoView({ block: "nearest", inline: "nearest" });
  }

  /**
   * The first click on an open node selects it, and the next closes it.
   * @param {Placed} place
   */
  function activate(place) {
    const parent = place.parent?.id ?? 0;
    if (place.earlier > 0) limits.set(parent, (limits.get(parent) ?? childrenShown) + 5 * childrenShown);
    else opened.set(place.id, !place.open || place.id !== selected);
    select(place.earlier > 0 ? { ...place, id: place.node.order } : place);
  }

  /** @param {KeyboardEvent} event */
  function onkeydown(event) {
    const at = [...canvas.querySelectorAll("[role=treeitem]")].indexOf(/** @type {Element} */ (event.target));
    const place = placed[at];
    /** @type {Record<string, () => void>} */
    const moves = {
      ArrowDown: () => select(placed[at + 1]),
      ArrowUp: () => select(placed[at - 1]),
      ArrowRight: () => (place.open ? select(placed[at + 1]) : activate(place)),
      ArrowLeft: () => (place.open ? opened.set(place.id, false) && select(place) : select(place.parent)),
      Home: () => select(placed[0]),
      End: () => select(placed.at(-1)),
      Enter: () => activate(place),
      " ": () => activate(place),
    };
    if (!place || !Object.hasOwn(moves, event.key)) return;
    event.preventDefault();
    moves[event.key]();
  }

  const redraw = onChange(draw);
  const { notice, close } = summarise(session, () => session.loaded && redraw(session.state.graph));
  details.hidden = true;
  return { el: h("div", "conversation", notice, h("div", "graph", canvas, details)), close };
}

/**
 * Returns the nodes that are shown, each before its children. A node shares its row with its first child.
 * @param {readonly GraphNode[]} nodes
 * @param {Map<number, boolean>} opened
 * @param {Map<number, number>} limits
 */
function layOut(nodes, opened, limits) {
  /** @type {Map<number, GraphNode[]>} */
  const children = new Map([[0, []], ...nodes.map((node) => /** @type {[number, GraphNode[]]} */ ([node.order, []]))]);
  for (const node of nodes) (children.get(node.parentOrder ?? 0) ?? children.get(0))?.push(node);

  /** @type {Placed[]} */
  const placed = [];
  let row = 0;
  /** @param {Placed} [parent] */
  const visit = (parent) => {
    const all = children.get(parent?.id ?? 0) ?? [];
    const earlier = Math.max(0, all.length - (limits.get(parent?.id ?? 0) ?? childrenShown));
    const depth = parent ? parent.depth + 1 : 0;
    if (earlier > 0) {
      const node = all[earlier - 1];
      placed.push({ node, id: -node.order, depth, row: row++, children: 0, open: false, earlier, parent });
    }
    for (let i = earlier; i < all.length; i++) {
      const node = all[i];
      const count = children.get(node.order)?.length ?? 0;
      const usual = parent ? depth < deepest && (count <= 8 || node.status === "running") : i >= all.length - rootsOpen;
      const place = { node, id: node.order, depth, row, children: count, open: count > 0 && (opened.get(node.order) ?? usual), earlier: 0, parent };
      placed.push(place);
      if (place.open) visit(place);
      else row++;
    }
  };
  visit();
  return placed;
}

/** @param {Placed} place */
const corner = ({ depth, row }) => ({ x: box.margin + depth * box.column, y: box.margin + row * box.row });

/** @param {Placed[]} placed */
function edges(placed) {
  const bend = 10;
  return placed.map((place) => {
    if (!place.parent) return "";
    const from = corner(place.parent);
    const to = corner(place);
    const [start, trunk] = [from.x + box.width, (from.x + box.width + to.x) / 2];
    const [top, level] = [from.y + box.height / 2, to.y + box.height / 2];
    if (top === level) return `M${start} ${top}H${to.x}`;
    return `M${trunk - bend} ${top}q${bend} 0 ${bend} ${bend}V${level - bend}q0 ${bend} ${bend} ${bend}H${to.x}`;
  }).join("");
}

/**
 * @param {Session} session
 * @param {Placed} place
 * @param {boolean} current
 * @param {() => void} onclick
 */
function nodeShape(session, place, current, onclick) {
  const { node, earlier, children, open } = place;
  const { x, y } = corner(place);
  const tool = node.nodeType === "tool" ? session.row("tools", node.order) : undefined;
  const title = earlier > 0 ? `${format.number(earlier)} earlier` : (node.nodeType === "turn" && node.promptPreview) || node.title || node.nodeId;
  const kind = format.dotted(node.nodeType, node.status === "completed" ? format.took(node) : node.status, tool && toolGist(tool));
  // SVG text cannot end in an ellipsis.
  const label = svg("foreignObject", { x: 27, y: 5, width: box.width - (children > 0 && !open ? 66 : 35), height: box.height - 8 },
    h("p", "node-title", title),
    h("p", "node-kind", earlier > 0 ? "Show more" : kind));
  return svg("g", {
    class: `node ${earlier > 0 ? "quiet more" : tone(node.status)}`,
    transform: `translate(${x} ${y})`,
    role: "treeitem",
    tabindex: current ? 0 : -1,
    "aria-level": place.depth + 1,
    "aria-selected": String(current),
    "aria-expanded": children > 0 && String(open),
    "aria-label": earlier > 0 ? `Show ${title}` : `${title} ${kind}${node.status === "completed" ? ", completed" : ""}`,
    onclick,
  },
  svg("rect", { width: box.width, height: box.height, rx: 9 }),
  svg("circle", { cx: 15, cy: box.height / 2, r: 4 }),
  label,
  children > 0 && !open && svg("text", { class: "node-count", x: box.width - 10, y: 27 }, `+${children}`));
}

/** @param {GraphNode} node */
function describe(node) {
  return [
    h("p", "eyebrow", node.nodeType),
    h("h2", "", node.title || node.nodeId),
    badge(node.status),
    facts([
      ["Id", node.nodeId],
      ["Role", node.role],
      ["Started", format.moment(node.createdAt)],
      ["Took", format.took(node)],
      ["Usage", format.dotted(format.tokens(node.usage), format.cost(node.costUsd))],
      ["Stop reason", node.stopReason],
      ["Ended by", node.cause],
      ["Epoch", node.epoch?.toString()],
      ["Prompt", node.promptPreview],
      ["Summary", node.summary],
    ]),
  ];
}
