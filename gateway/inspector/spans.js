// Turns a session's rows into the tree of timed spans that the waterfall draws.
/** @import { Entry, GraphNode, Session, Usage } from "../../js/types/index.js" */
/** @import { RowIndex } from "./row-index.js" */
import { toolGist } from "./tool.js";

/**
 * @typedef {object} Span
 * @property {number} order Its address.
 * @property {string} kind A node's type, or "model".
 * @property {string} title
 * @property {string} gist
 * @property {string} status
 * @property {number} queued When it was made, in milliseconds. Like the other times, it is NaN if it is unknown.
 * @property {number} start
 * @property {number} end Now, if it is still open.
 * @property {number} [durationMs] As the runtime reported it.
 * @property {number} failures How many spans below it failed.
 * @property {Span[]} children
 * @property {Span} [parent]
 * @property {Usage} [usage]
 * @property {number} [costUsd]
 */

const openStatuses = ["queued", "running", "waiting", "pending"];
const modelOutput = ["model.delta", "reasoning.delta", "plan.delta", "reasoning.completed", "model.completed", "model.failed"];

/** @param {string | undefined} at */
const time = (at) => Date.parse(at ?? "");

/**
 * Returns the outermost spans, and the span that stands for each row's order.
 * @type {(session: Session, index: RowIndex) => {roots: Span[], byOrder: Map<number, Span>}}
 */
export function spans(session, index) {
  const { graph } = session.state;
  const byOrder = new Map(graph.map((node) => [node.order, nodeSpan(session, node)]));
  /** @type {Map<Span, number | undefined>} Each span with the order of its parent. */
  const parents = new Map(graph.map((node) => [/** @type {Span} */ (byOrder.get(node.order)), node.parentOrder]));
  for (const node of graph) {
    // A subagent takes the place of the call that started it, unless that call has a failure of its own to show.
    const call = byOrder.get(node.parentOrder ?? 0);
    if (node.nodeType !== "subagent" || call?.kind !== "tool" || call.status === "failed") continue;
    const span = /** @type {Span} */ (byOrder.get(node.order));
    parents.set(span, parents.get(call));
    parents.delete(call);
    byOrder.set(call.order, span);
  }
  addModelCalls(session, index, byOrder, parents);

  const all = [...parents.keys()].sort((a, b) => a.order - b.order);
  for (const span of all) {
    const parent = byOrder.get(parents.get(span) ?? 0);
    // A parent is older than its children, so no ids can make a cycle.
    if (parent && parent.order < span.order) (span.parent = parent).children.push(span);
  }
  for (const { parent, failures, status } of all.toReversed()) {
    if (parent) parent.failures += failures + (status === "failed" ? 1 : 0);
  }
  return { roots: all.filter((span) => !span.parent), byOrder };
}

/** @type {(session: Session, node: GraphNode) => Span} */
function nodeSpan(session, node) {
  const { order, nodeType: kind, status, usage, costUsd, durationMs } = node;
  const tool = session.row("tools", order);
  const end = openStatuses.includes(status) ? Date.now() : time(node.completedAt);
  return {
    order, kind, status, usage, costUsd, durationMs, end, failures: 0, children: [],
    title: node.title || node.nodeId,
    gist: (tool ? toolGist(tool) : kind === "turn" ? node.promptPreview : node.role) ?? "",
    queued: time(node.createdAt),
    start: status === "queued" ? end : time(node.startedAt ?? node.createdAt),
  };
}

/**
 * The graph has no nodes for calls to the model, so they are read from the timeline. A call lasts from `model.requested`,
 * or else from its first output, to `model.completed` or its last output.
 * @type {(session: Session, index: RowIndex, byOrder: Map<number, Span>, parents: Map<Span, number | undefined>) => void}
 */
function addModelCalls(session, index, byOrder, parents) {
  /** @type {Map<string, Span>} The call that each agent is in. */
  const open = new Map();
  for (const entry of session.state.timeline) {
    const { type, order } = entry;
    const agent = `${entry.epoch} ${entry.turnId} ${entry.subagentId}`;
    let span = open.get(agent);
    if (span && type === "tool.started") span.end = Math.max(span.end, time(entry.createdAt));
    if (type === "tool.result" || type === "tool.failed") open.delete(agent);
    if (type !== "model.requested" && !modelOutput.includes(type)) continue;
    if (!span || type === "model.requested") {
      span = modelSpan(entry);
      open.set(agent, span);
      parents.set(span, entry.subagentId ? index.orderOf("subagent", entry.subagentId) : index.orderOf(`turn ${entry.epoch}`, entry.turnId));
    }
    const part = session.row("messages", index.subject(order));
    byOrder.set(order, span);
    if (part) byOrder.set(part.order, span);
    Object.assign(span, entry.usage && { usage: entry.usage }, entry.costUsd && { costUsd: entry.costUsd });
    span.gist = part?.text.slice(0, 200) || span.gist;
    span.end = Math.max(span.end, part?.state === "streaming" ? Date.now() : time((type.endsWith(".delta") && part?.completedAt) || entry.createdAt));
    span.status = type === "model.failed" ? "failed" : part?.state === "streaming" ? "running" : part?.state === "interrupted" ? "interrupted" : "completed";
    if (type === "model.completed" || type === "model.failed") open.delete(agent);
  }
  // A call that has had no output yet runs for as long as its agent does.
  for (const span of open.values()) {
    const waiting = span.end === span.start && session.row("timeline", span.order)?.type === "model.requested";
    const owner = byOrder.get(parents.get(span) ?? 0);
    if (waiting && owner) Object.assign(span, { status: owner.status === "failed" ? "interrupted" : owner.status, end: owner.end });
  }
}

/** @type {(entry: Entry) => Span} */
function modelSpan({ order, createdAt }) {
  const start = time(createdAt);
  return { order, kind: "model", title: "Model", gist: "", status: "completed", queued: start, start, end: start, failures: 0, children: [] };
}
