/** @import { Entry, GraphNode, Rows as Changed, Session } from "../../js/types/index.js" */
/** @import { RowView } from "./feed.js" */
import { fill, h, onChange } from "./dom.js";
import { Keys, Rows } from "./feed.js";
import * as format from "./format.js";
import { icon } from "./icons.js";
import { decisionView, epochView, partView, turnEndView } from "./parts.js";
import { button, mark } from "./widgets.js";

// A row's key is its order, nudged so that the rows which one event made keep their places around its part.
const nudge = { epoch: -0.5, subagent: -0.25, decision: 0.25, turnEnd: 0.375 };

const turnEnds = ["turn.completed", "turn.failed", "turn.canceled", "turn.cancelled"];
const deepestSubagent = 8;
const subagentRows = 40;

/**
 * A subagent's rows, shown as one row of its owner. Until its node is loaded it stands where its first row would.
 * @typedef {object} Group
 * @property {string} id
 * @property {Keys} keys
 * @property {number} key Its place in its owner.
 * @property {Keys} [owner]
 * @property {number} depth
 * @property {number} [node] The order of its node.
 * @property {number} [call] The order of the tool call that started it, which is shown as its first row.
 */

/** Outline decides where each row stands. It looks only at the rows that changed. */
export class Outline {
  #session;
  #main;
  /** @type {Map<number, () => RowView>} Makes the view of each row that is not a part. */
  #makers = new Map();
  /** @type {Map<string, Group[]>} By subagent id, oldest first: a new epoch may use an id again. */
  #groups = new Map();
  /** @type {Map<number, Group>} By their `call`. */
  #calls = new Map();
  /** @type {Map<string, number>} The orders of the rows that others name by id. */
  #orders = new Map();
  /** @type {Map<number, number>} The key of each epoch's divider. */
  #epochs = new Map();

  /**
   * @param {Session} session
   * @param {Keys} main
   */
  constructor(session, main) {
    this.#session = session;
    this.#main = main;
  }

  /** @param {number} key */
  create(key) {
    return this.#makers.get(key)?.() ?? partView(this.#session, key, this.#orderOf);
  }

  /** @type {(kind: string, id: string | undefined) => number} */
  #orderOf = (kind, id) => this.#orders.get(`${kind}:${id}`) ?? 0;

  /** @param {Changed} rows */
  take(rows) {
    const { graph = [], messages = [], actions = [], timeline = [] } = rows;
    for (const list of /** @type {const} */ (["artifacts", "evidence", "diagnostics"])) {
      for (const { id, order } of rows[list] ?? []) this.#orders.set(`${list}:${id}`, order);
    }
    for (const node of graph) this.#takeNode(node);
    for (const part of messages) {
      const keys = (this.#calls.get(part.order) ?? this.#group(part.subagentId, part.order))?.keys ?? this.#main;
      const blank = part.state !== "streaming" && !part.text && !part.textFrom && !part.attachments;
      if (part.state === "retracted" || (blank && (part.type === "text" || part.type === "reasoning"))) keys.delete(part.order);
      else keys.add(part.order);
    }
    for (const { order } of actions) this.#add(this.#main, order + nudge.decision, () => decisionView(this.#session, order));
    for (const entry of timeline) this.#takeEntry(entry);
  }

  /** @type {(keys: Keys, key: number, make: () => RowView) => void} */
  #add(keys, key, make) {
    this.#makers.set(key, make);
    keys.add(key);
  }

  /** @param {GraphNode} node */
  #takeNode(node) {
    if (node.nodeType === "turn") this.#orders.set(`turn ${node.epoch}:${node.nodeId}`, node.order);
    if (node.nodeType !== "subagent") return;
    const known = /** @type {Group} */ (this.#group(node.nodeId, node.order));
    if (known.node === node.order) return;
    const group = known.node === undefined ? known : this.#newGroup(node.nodeId, node.order);
    group.node = node.order;

    const parent = this.#session.row("graph", node.parentOrder ?? 0);
    // An owner is older than what it holds, so no ids can make a group hold itself.
    if (!parent || parent.order > group.key) return;
    const owner = this.#group(parent.nodeType === "subagent" ? parent.nodeId : parent.subagentId, parent.order);
    if (owner && (owner.key >= group.key || owner.depth >= deepestSubagent)) return;
    group.depth = (owner?.depth ?? 0) + 1;
    const keys = owner?.keys ?? this.#main;
    this.#place(group, keys, group.key);
    if (parent.nodeType !== "tool" || this.#calls.has(parent.order)) return;
    this.#calls.set((group.call = parent.order), group);
    keys.delete(parent.order);
    if (this.#session.row("messages", parent.order)) group.keys.add(parent.order);
  }

  /** @param {Entry} entry */
  #takeEntry(entry) {
    const { order, epoch = 0 } = entry;
    if (turnEnds.includes(entry.type) && !entry.subagentId) {
      const turn = () => this.#session.row("graph", this.#orderOf(`turn ${entry.epoch}`, entry.turnId));
      this.#add(this.#main, order + nudge.turnEnd, () => turnEndView(entry, turn));
    }
    const divider = this.#epochs.get(epoch) ?? Infinity;
    if (epoch < 2 || divider <= order + nudge.epoch) return;
    this.#main.delete(divider);
    this.#epochs.set(epoch, order + nudge.epoch);
    this.#add(this.#main, order + nudge.epoch, () => epochView(epoch));
  }

  /**
   * Returns the group of the subagent whose row this is, and sees that the group stands no later than the row.
   * @param {string | undefined} id
   * @param {number} order
   */
  #group(id, order) {
    if (!id) return undefined;
    const groups = this.#groups.get(id) ?? [];
    const begun = groups.findLast((group) => group.key < order);
    if (begun) return begun;
    const [first] = groups;
    if (!first || first.node !== undefined) return this.#newGroup(id, order);
    this.#place(first, this.#main, order + nudge.subagent);
    return first;
  }

  /** @type {(id: string, order: number) => Group} */
  #newGroup(id, order) {
    const group = { id, keys: new Keys(), key: order + nudge.subagent, depth: 0 };
    this.#groups.set(id, [...(this.#groups.get(id) ?? []), group].sort((a, b) => a.key - b.key));
    this.#place(group, this.#main, group.key);
    return group;
  }

  /** @type {(group: Group, owner: Keys, key: number) => void} */
  #place(group, owner, key) {
    group.owner?.delete(group.key);
    group.owner = owner;
    group.key = key;
    this.#add(owner, key, () => this.#groupView(group));
  }

  /**
   * @param {Group} group
   * @returns {RowView}
   */
  #groupView(group) {
    const node = () => this.#session.row("graph", group.node ?? 0);
    let limit = subagentRows;
    const summary = h("summary");
    const task = h("p", "subagent-task");
    const result = h("p", "subagent-result");
    const rows = new Rows(h("div", "transcript"), (key) => this.create(key));
    const earlier = button("Show earlier steps", () => {
      limit += 5 * subagentRows;
      update();
    }, "link");
    const body = h("div", "subagent-body", task, earlier, rows.el, result);
    const card = h("details", { class: "card", open: node()?.status === "running", ontoggle: () => void update() }, summary, body);

    const draw = onChange((/** @type {GraphNode | undefined} */ row, /** @type {number} */ steps) => {
      fill(summary,
        row && mark(row.status),
        h("span", "tag", icon("team"), row?.role || "Subagent"),
        h("span", "card-title", row?.title || group.id),
        h("span", "card-meta", format.dotted(row?.background && "background", steps > 0 && format.count(steps, "step"), row && format.took(row))),
        icon("chevron"));
      fill(task, !group.call && row?.promptPreview);
      fill(result, row?.summary);
    });
    function update() {
      const { list } = group.keys;
      draw(node(), list.length - (group.call ? 1 : 0));
      earlier.hidden = list.length <= limit;
      return rows.show(card.open ? list.slice(-limit) : []) || (card.open && !node());
    }
    return { el: h("div", "row subagent", card), update };
  }
}
