/** @import { Entry, ListName, Rows, Session } from "../../js/types/index.js" */

/** @type {ListName[]} */
const addressed = ["messages", "timeline", "graph", "actions", "artifacts", "evidence", "diagnostics"];

/** RowIndex knows which of a session's loaded rows are about the same thing, so that each view can link to the others. */
export class RowIndex {
  #session;
  /** @type {Map<string, number>} Orders, by a kind of key and its value. */
  #orders = new Map();

  /**
   * It must be made before any view subscribes, so that it is told of each change first.
   * @param {Session} session
   */
  constructor(session) {
    this.#session = session;
    session.subscribe(({ reset, rows }) => {
      if (reset) this.#orders.clear();
      this.#take(rows);
    });
  }

  /**
   * Returns the order of the newest row with an id, or 0. The kind is a list, "tool", "subagent", or "turn" with or without an epoch.
   * @type {(kind: string, id: string | number | undefined) => number}
   */
  orderOf(kind, id) {
    return this.#orders.get(`${kind}:${id}`) ?? 0;
  }

  /** @param {number} order */
  holds(order) {
    return addressed.some((list) => this.#session.row(list, order));
  }

  /**
   * Returns the order of the part, call, request or node that a row is about. That may be the row itself.
   * @param {number} order
   */
  subject(order) {
    const session = this.#session;
    if (session.row("messages", order) || session.row("graph", order)) return order;
    const [entry, fault] = [session.row("timeline", order), session.row("diagnostics", order)];
    const file = session.row("artifacts", order) ?? session.row("evidence", order);
    if (file || fault) return this.orderOf("card", (file ?? fault)?.id) || this.#subjectOfEvent(this.entry(order)) || order;
    return this.#subjectOfEvent(entry) || order;
  }

  /** @param {Entry | undefined} entry */
  #subjectOfEvent(entry) {
    if (!entry) return 0;
    if (entry.nodeOrder && this.#session.row("graph", entry.nodeOrder)) return entry.nodeOrder;
    const [family] = entry.type.split(".");
    if (family === "subagent") return this.orderOf("subagent", entry.subagentId);
    if (family === "turn" && entry.type !== "turn.submitted") return this.orderOf(`turn ${entry.epoch}`, entry.turnId);
    const kind = family === "tool" || family === "action" ? family : "other";
    return this.orderOf(`${kind} begun`, entry.sourceEventId) || this.orderOf(`${kind} changed`, entry.rev);
  }

  /**
   * Returns the timeline entry of the event that began a row.
   * @param {number} order
   */
  entry(order) {
    const session = this.#session;
    const own = session.row("timeline", order);
    const row = session.row("tools", order) ?? session.row("actions", order) ?? own ?? addressed.map((list) => session.row(list, order)).find(Boolean);
    return session.row("timeline", this.orderOf("entry", row && "sourceEventId" in row ? row.sourceEventId : undefined)) ?? own;
  }

  /** @param {Rows} rows */
  #take(rows) {
    for (const { sourceEventId, order } of rows.timeline ?? []) this.#note("entry", sourceEventId, order);
    for (const list of /** @type {const} */ (["artifacts", "evidence", "diagnostics"])) {
      for (const { id, order } of rows[list] ?? []) this.#note(list, id, order);
    }
    for (const { sourceEventId, order } of rows.diagnostics ?? []) this.#note("fault", sourceEventId, order);
    for (const tool of rows.tools ?? []) {
      this.#note("tool", tool.toolCallId, tool.order);
      this.#noteEvents("tool", tool);
    }
    for (const action of rows.actions ?? []) {
      this.#noteEvents("action", action);
      this.#note("action begun", action.answer?.eventId, action.order);
    }
    for (const node of rows.graph ?? []) {
      if (node.nodeType === "turn") this.#note(`turn ${node.epoch}`, node.nodeId, node.order);
      if (node.nodeType === "turn" || node.nodeType === "subagent") this.#note(node.nodeType, node.nodeId, node.order);
    }
    for (const part of rows.messages ?? []) {
      this.#note("card", part.artifactId ?? part.evidenceId ?? part.diagnosticId, part.order);
      // A part that streams changes with every delta, and those have no entries of their own.
      if (part.type !== "tool-preview" && part.state !== "streaming") this.#noteEvents("other", part);
    }
  }

  /** @type {(kind: string, row: {sourceEventId?: string, rev: number, order: number}) => void} */
  #noteEvents(kind, { sourceEventId, rev, order }) {
    this.#note(`${kind} begun`, sourceEventId, order);
    this.#note(`${kind} changed`, rev, order);
  }

  /** @type {(kind: string, id: string | number | undefined, order: number) => void} */
  #note(kind, id, order) {
    if (id !== undefined && order > this.orderOf(kind, id)) this.#orders.set(`${kind}:${id}`, order);
  }
}
