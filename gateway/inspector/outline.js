/** @import { Entry, GraphNode, Rows as Changed } from "../../js/types/index.js" */
/** @import { Feed, RowView } from "./feed.js" */
/** @import { Context } from "./session.js" */
import { Keys } from "./feed.js";
import { decisionView, epochView, partView, turnEndView } from "./parts.js";
import { subagentView } from "./subagent.js";
import { iconLink } from "./widgets.js";

// A row's key is its order, nudged so that the rows which one event made keep their places around its part.
const nudge = { epoch: -0.5, subagent: -0.25, decision: 0.25, turnEnd: 0.375 };

const turnEnds = ["turn.completed", "turn.failed", "turn.canceled", "turn.cancelled"];
const deepestSubagent = 8;

/**
 * A subagent's rows, shown as one row of its owner. Until its node is loaded it stands where its first row would.
 * @typedef {object} Group
 * @property {string} id
 * @property {Keys} keys
 * @property {number} key Its place in its owner.
 * @property {Set<Group>} inner The subagents that it started.
 * @property {Set<number>} failed The orders of its own parts that failed.
 * @property {number} [from] The key of the first row that its card shows.
 * @property {boolean} revealed Set when a link leads into it, until its card has opened.
 * @property {number} depth
 * @property {number} [node] The order of its node.
 * @property {number} [call] The order of the tool call that started it, which is shown as its first row.
 */

/** Outline decides where each row stands. It looks only at the rows that changed. */
export class Outline {
  #context;
  #session;
  #feed;
  #main;
  /** @type {Map<number, () => RowView>} Makes the view of each row that is not a part. */
  #makers = new Map();
  /** @type {Map<string, Group[]>} By subagent id, oldest first: a new epoch may use an id again. */
  #groups = new Map();
  /** @type {Map<number, Group>} By their `call`. */
  #calls = new Map();
  /** @type {Map<number, Group>} The group that holds each row that is not in the main list, by the row's key. */
  #holders = new Map();
  /** @type {Map<number, Group>} By their `key`. */
  #cards = new Map();
  /** @type {Map<number, number>} The key of each epoch's divider. */
  #epochs = new Map();

  /**
   * @param {Context} context
   * @param {Feed} feed
   */
  constructor(context, feed) {
    this.#context = context;
    this.#session = context.session;
    this.#feed = feed;
    this.#main = feed.keys;
  }

  /** @param {number} key */
  create(key) {
    const view = this.#makers.get(key)?.() ?? partView(this.#context, key);
    const order = this.#address(key);
    view.el.dataset.order = String(order);
    view.el.append(iconLink("info", "Details", this.#context.href("transcript", order), "row-link"));
    return view;
  }

  /** @param {number} key */
  #address(key) {
    return this.#cards.get(key)?.node ?? Math.round(key);
  }

  /**
   * Finds where the transcript shows a row, or else what it shows last before it. It returns the address of that, and
   * the key under which the main list holds it.
   * @param {number} order
   * @param {boolean} reveal Whether to open the subagents' cards that are in the way.
   */
  locate(order, reveal) {
    const subject = this.#context.index.subject(order);
    const node = this.#session.row("graph", subject);
    const card = node?.nodeType === "subagent" ? this.#groups.get(node.nodeId)?.find((group) => group.node === subject) : undefined;
    const shown = (/** @type {number | undefined} */ key) => key !== undefined && (this.#holders.get(key)?.keys ?? this.#main).has(key);
    // A turn stands for its first row, which comes after it.
    const first = node?.nodeType === "turn" ? this.#main.list[this.#main.index(subject)] : undefined;
    const subagentId = this.#session.row("timeline", order)?.subagentId ?? node?.subagentId;
    const near = this.#groups.get(subagentId ?? "")?.findLast((group) => group.key < order)?.keys.nearest(order) ?? this.#main.nearest(order);
    let key = [order + nudge.turnEnd, card?.key, subject, subject + nudge.decision, first, near].find(shown);
    if (key === undefined) return undefined;
    const address = this.#address(key);
    for (let group; (group = this.#holders.get(key)); key = group.key) {
      if (!reveal) continue;
      group.revealed = true;
      group.from = Math.min(group.from ?? Infinity, group.keys.list[Math.max(0, group.keys.index(key) - 5)]);
      this.#context.state.set(`open subagent ${group.id}`, true);
    }
    return { order: address, key };
  }

  /** @param {Changed} rows */
  take({ graph = [], messages = [], actions = [], timeline = [] }) {
    for (const node of graph) this.#takeNode(node);
    for (const part of messages) {
      const group = this.#calls.get(part.order) ?? this.#group(part.subagentId, part.order);
      const keys = group?.keys ?? this.#main;
      const blank = part.state !== "streaming" && !part.text && !part.textFrom && !part.attachments;
      if (part.state === "retracted" || (blank && (part.type === "text" || part.type === "reasoning"))) keys.delete(part.order);
      else keys.add(part.order);
      if (group) this.#holders.set(part.order, group);
      if (part.state === "failed") group?.failed.add(part.order);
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
    this.#place(group, owner, group.key);
    if (parent.nodeType !== "tool" || this.#calls.has(parent.order)) return;
    this.#calls.set((group.call = parent.order), group);
    keys.delete(parent.order);
    this.#holders.set(parent.order, group);
    if (this.#session.row("messages", parent.order)) group.keys.add(parent.order);
  }

  /** @param {Entry} entry */
  #takeEntry(entry) {
    const { order, epoch = 0 } = entry;
    if (turnEnds.includes(entry.type) && !entry.subagentId) {
      this.#add(this.#main, order + nudge.turnEnd, () => turnEndView(this.#context, entry));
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
    this.#place(first, undefined, order + nudge.subagent);
    return first;
  }

  /** @type {(id: string, order: number) => Group} */
  #newGroup(id, order) {
    const group = { id, keys: new Keys(), key: order + nudge.subagent, depth: 0, inner: new Set(), failed: new Set(), revealed: false };
    this.#groups.set(id, [...(this.#groups.get(id) ?? []), group].sort((a, b) => a.key - b.key));
    this.#place(group, undefined, group.key);
    return group;
  }

  /** @type {(group: Group, owner: Group | undefined, key: number) => void} */
  #place(group, owner, key) {
    const former = this.#holders.get(group.key);
    (former?.keys ?? this.#main).delete(group.key);
    former?.inner.delete(group);
    this.#holders.delete(group.key);
    group.key = key;
    owner?.inner.add(group);
    if (owner) this.#holders.set(key, owner);
    this.#cards.set(key, group);
    const outline = { create: (/** @type {number} */ inner) => this.create(inner), following: () => this.#feed.following };
    this.#add(owner?.keys ?? this.#main, key, () => subagentView(this.#context, group, outline));
  }
}
