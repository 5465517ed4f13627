/** @import * as api from "../../types/runtime.js" */
/** @import { Gateway } from "../gateway.js" */
/** @import { Sender } from "./outbox.js" */
import { GatewayError, sessionPath } from "../gateway.js";
import { Stream } from "../stream.js";
import { Outbox } from "./outbox.js";
import { persist } from "./requests.js";

/**
 * @typedef {object} Item An item of a session's inbox.
 * @property {string} kind
 * @property {string} id
 * @property {string} sessionId
 * @property {string} turnId
 * @property {string} [threadId]
 * @property {string} [text]
 * @property {api.Turn["payload"]} [payload]
 * @property {number} [attempt]
 * @property {boolean} [background]
 * @property {string} [actionId]
 * @property {string} [toolCallId]
 * @property {api.Resumed["request"]} [request]
 * @property {string} [decision]
 * @property {api.Answer["value"]} [value]
 * @property {string} [by]
 */

/** A turn that ends sooner than this never opens the inbox. */
const listenDelayMs = 50;

/** Claim is a replica's hold on one turn, under an epoch of its own: the lease, the events, and what people say meanwhile. */
export class Claim {
  /** Aborted when nothing more can be published. */
  life = new AbortController();
  /** Aborted when a person cancels the turn or its background work. */
  canceled = new AbortController();
  /** @type {Map<string, (item: Item) => void>} Who waits for an answer, by action id. */
  asks = new Map();
  /** @type {Set<Promise<unknown>>} The subagents that may outlive the turn. */
  background = new Set();

  #gateway;
  #identity;
  #names = 0;
  #won = false;

  /**
   * @param {Gateway} gateway
   * @param {Sender} sender
   * @param {Item} item
   * @param {string} [name]
   */
  constructor(gateway, sender, item, name) {
    const epoch = "e" + crypto.randomUUID().replaceAll("-", "").slice(-15);
    this.#gateway = gateway;
    this.#identity = { epoch, runtimeId: name ? `${name}-${epoch}` : epoch };
    this.item = item;
    this.outbox = new Outbox(sender, item.sessionId, this.#identity, this.life);
  }

  /**
   * Reports whether the claim has won. From then until its life ends, it renews its lease and reads the inbox.
   * @param {number} leaseMs
   * @param {number} maxAttempts
   */
  async win(leaseMs, maxAttempts) {
    const { signal } = this.life;
    const body = { claimId: this.#identity.epoch, ...this.#identity, leaseMs, maxAttempts, item: this.item };
    for (;;) {
      const sent = Date.now();
      try {
        /** @type {{afterSeq: number, since: number}} */
        const start = await persist(this.#gateway, sessionPath(this.item.sessionId, "claims"), { body, signal, timeoutMs: 10_000 });
        if (Date.now() - sent >= leaseMs) continue; // the verdict may be void by now, and a repeat renews the lease
        signal.throwIfAborted();
        this.#hold(leaseMs, start);
        return (this.#won = true);
      } catch (error) {
        if (error instanceof GatewayError && error.status === 409) return false;
        throw error;
      }
    }
  }

  /**
   * @param {number} ttlMs
   * @param {{afterSeq: number, since: number}} start
   */
  #hold(ttlMs, start) {
    // Events that wait renew the lease when they arrive.
    const renewals = setInterval(() => this.outbox.empty && this.outbox.add({ type: "lease.renewed", payload: { ttlMs } }), ttlMs / 3);
    /** @type {Stream<undefined> | undefined} */
    let inbox;
    const listening = setTimeout(() => {
      inbox = new Stream(this.#gateway, {
        path: sessionPath(this.item.sessionId, "inbox"),
        query: () => ({ ...start, epoch: this.#identity.epoch }),
        receive: (frame) => this.#hear(JSON.parse(frame.data)),
        change: () => undefined,
      });
      inbox.subscribe(() => inbox?.connection.status === "failed" && this.outbox.fail(inbox.connection.error));
    }, listenDelayMs);
    this.life.signal.addEventListener("abort", () => {
      clearInterval(renewals);
      clearTimeout(listening);
      inbox?.close();
    });
  }

  /** @param {Item} item */
  #hear(item) {
    if (item.kind === "answer") this.asks.get(item.actionId ?? "")?.(item);
    if (item.kind === "cancel" && (item.turnId === this.item.turnId || (item.background && !item.turnId))) {
      this.canceled.abort(new DOMException("the turn was cancelled", "AbortError"));
    }
  }

  /** Returns an id that no other runtime makes. */
  name() {
    return `${this.#identity.epoch}-${++this.#names}`;
  }

  /** @returns {Promise<api.Message[]>} */
  async history() {
    const query = { epoch: this.#identity.epoch, threadId: this.item.threadId };
    const options = { query, signal: AbortSignal.any([this.life.signal, this.canceled.signal]), timeoutMs: 60_000 };
    /** @type {{messages: api.Message[]}} */
    const { messages } = await persist(this.#gateway, sessionPath(this.item.sessionId, "history"), options);
    return messages;
  }

  /** @param {string} fileId */
  file(fileId) {
    return persist(this.#gateway, sessionPath(this.item.sessionId, "files", fileId), {
      signal: AbortSignal.any([this.life.signal, this.canceled.signal]),
      timeoutMs: 300_000,
      read: async (response) => new Uint8Array(await response.arrayBuffer()),
    });
  }

  /** Ends the claim's life, gives up its lease and waits until everything is stored. A turn that still runs is interrupted. */
  async release() {
    if (!this.life.signal.aborted) {
      if (this.#won) this.outbox.add({ type: "lease.released" });
      this.life.abort(new Error("the runtime has given up the turn"));
    }
    await this.outbox.flush();
  }
}
