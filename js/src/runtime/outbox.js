/** @import { Gateway } from "../gateway.js" */
import { GatewayError } from "../gateway.js";
import { attempt, backoffMs, isPassing } from "./requests.js";

// Sizes count UTF-16 units, of which none takes more than three bytes.
const bufferSize = 1 << 20;
const requestSize = 1 << 18; // so that a request stays under the 1 MiB that proxies allow
const deltaSize = 1 << 15;
const maxEventBytes = 64 << 20;
const maxBatches = 1000;
const maxRequests = 4;

/** @typedef {{status: number, error?: {code: string, message: string}}} Result */

/** Outbox holds one claim's events, in order, until the gateway has stored them. */
export class Outbox {
  /** @type {unknown} Why nothing more is sent. */
  failure;

  /** @type {string[]} */
  #lines = [];
  /** @type {{event: object, owner: object, text: string} | undefined} The last event, while it is a delta that can grow. */
  #delta;
  #size = 0;
  #stamped = 0;
  #stored = 0;
  #sending = false;
  #failures = 0;
  /** @type {unknown} The gateway's refusal of a single event, until flush has reported it. */
  #refusal;
  /** @type {Set<() => void>} */
  #waiters = new Set();
  #sender;
  #identity;
  #life;

  /**
   * @param {Sender} sender
   * @param {string} sessionId
   * @param {{epoch: string, runtimeId: string}} identity
   * @param {AbortController} life Nothing can be added once it is aborted.
   */
  constructor(sender, sessionId, identity, life) {
    this.#sender = sender;
    this.sessionId = sessionId;
    this.#identity = identity;
    this.#life = life;
  }

  get empty() {
    return this.#stored === this.#stamped;
  }

  /** @param {object} event */
  add(event) {
    this.#life.signal.throwIfAborted();
    const line = JSON.stringify(this.#stamp(event));
    if (line.length > maxEventBytes / 3 && new Blob([line]).size > maxEventBytes) {
      throw new RangeError("the event is larger than the limit of 64 MiB");
    }
    this.#seal();
    this.#lines.push(line);
    this.#stamped++;
    this.#grow(line.length);
  }

  /**
   * Adds text to the last event if that is an unsent delta of the same owner, and else adds a delta.
   * @param {object} owner The event without its payload.
   * @param {string} text
   */
  addDelta(owner, text) {
    this.#life.signal.throwIfAborted();
    if (this.#delta?.owner !== owner || this.#delta.text.length >= deltaSize) {
      this.#seal();
      this.#delta = { event: this.#stamp(owner), owner, text: "" };
      this.#stamped++;
    }
    this.#delta.text += text;
    this.#grow(text.length);
  }

  /** Resolves when the buffer has room. */
  room() {
    return this.#until(() => this.#size < bufferSize);
  }

  /** Resolves when all that was added before the call is stored. */
  async flush() {
    this.#seal();
    const through = this.#stamped;
    await this.#until(() => this.#stored >= through);
    const refusal = this.#refusal;
    this.#refusal = undefined;
    if (refusal ?? this.failure) throw refusal ?? this.failure;
  }

  /**
   * Returns the events for a request: as many as fit, and at least one if it is to go alone.
   * @param {number} room
   * @param {boolean} alone
   */
  take(room, alone) {
    this.#seal();
    let count = 0;
    while (count < this.#lines.length && (room -= this.#lines[count].length + 1) >= 0) count++;
    const lines = this.#lines.slice(0, count || Number(alone));
    this.#sending = lines.length > 0;
    return lines;
  }

  /**
   * Stops sending for good, and ends the claim's life.
   * @param {unknown} error
   */
  fail(error) {
    this.failure ??= error;
    this.#life.abort(error);
    this.#notify();
  }

  /**
   * Takes the outcome of sending the first events.
   * @param {number} count
   * @param {unknown} [error]
   */
  settle(count, error) {
    if (error instanceof GatewayError && ["invalid_events", "forbidden_events"].includes(error.code)) {
      this.#refusal ??= error; // the others are stored
    } else if (error && isPassing(error)) {
      setTimeout(() => this.#sender.wake(this), backoffMs(this.#failures++));
      return;
    } else if (error) {
      this.fail(error);
      return;
    }
    for (const line of this.#lines.splice(0, count)) this.#size -= line.length;
    this.#stored += count;
    this.#failures = 0;
    this.#sending = false;
    if (!this.empty) this.#sender.wake(this);
    this.#notify();
  }

  /** @param {object} event */
  #stamp(event) {
    const sequence = this.#stamped + 1;
    return { timestamp: Date.now(), ...event, ...this.#identity, eventId: `${this.#identity.epoch}#${sequence}`, sequence };
  }

  #seal() {
    if (!this.#delta) return;
    const { event, text } = this.#delta;
    const line = JSON.stringify({ ...event, payload: { delta: text } });
    this.#lines.push(line);
    this.#size += line.length - text.length;
    this.#delta = undefined;
  }

  /** @param {number} size */
  #grow(size) {
    this.#size += size;
    if (!this.#sending) this.#sender.wake(this);
  }

  /**
   * @param {() => boolean} holds
   * @returns {Promise<void>}
   */
  async #until(holds) {
    while (!holds()) {
      if (this.failure) throw this.failure;
      await new Promise((resolve) => this.#waiters.add(() => resolve(undefined)));
    }
  }

  #notify() {
    for (const resolve of this.#waiters) resolve();
    this.#waiters.clear();
  }
}

/** Sender packs the events of all sessions into few requests. A session is in at most one at a time, which keeps its order. */
export class Sender {
  /** @type {Set<Outbox>} */
  #ready = new Set();
  #requests = 0;
  #scheduled = false;
  #notBefore = 0;
  #gateway;

  /** @param {Gateway} gateway */
  constructor(gateway) {
    this.#gateway = gateway;
  }

  /** @param {Outbox} outbox */
  wake(outbox) {
    this.#ready.add(outbox);
    this.#schedule();
  }

  #schedule() {
    if (this.#scheduled || this.#requests >= maxRequests || this.#ready.size === 0) return;
    this.#scheduled = true;
    setTimeout(() => this.#dispatch(), Math.max(0, this.#notBefore - performance.now()));
  }

  #dispatch() {
    /** @type {{outbox: Outbox, count: number, text: string}[]} */
    const batches = [];
    let room = requestSize;
    for (const outbox of this.#ready) {
      if (!outbox.failure) {
        const lines = outbox.take(room, batches.length === 0);
        if (lines.length === 0) break;
        const text = `{"sessionId":${JSON.stringify(outbox.sessionId)},"events":[${lines.join(",")}]}`;
        batches.push({ outbox, count: lines.length, text });
        room -= text.length;
      }
      this.#ready.delete(outbox);
      if (batches.length === maxBatches) break;
    }
    // Each batch becomes a message in the log. The more sessions are busy, the longer their deltas gather.
    const full = this.#ready.size > 0 || room < requestSize / 2;
    this.#notBefore = performance.now() + (full ? 0 : Math.min(60, 5 + batches.length / 2));
    this.#scheduled = false;
    if (batches.length > 0) void this.#send(batches);
    this.#schedule();
  }

  /** @param {{outbox: Outbox, count: number, text: string}[]} batches */
  async #send(batches) {
    this.#requests++;
    const body = `{"batches":[${batches.map(({ text }) => text).join(",")}]}`;
    /** @type {unknown[]} */
    let errors;
    try {
      // A request that hangs is repeated well within the default lease. A large one gets a second for each 64 KiB.
      /** @type {{results: Result[]}} */
      const { results } = await attempt(this.#gateway, "v1/events", { body, timeoutMs: 5000 + (body.length >> 6) });
      errors = batches.map((_, i) => {
        const { status, error } = results[i];
        return error && new GatewayError(status, error.code, error.message);
      });
    } catch (error) {
      errors = batches.map(() => error);
    }
    this.#requests--;
    batches.forEach(({ outbox, count }, i) => outbox.settle(count, errors[i]));
    this.#schedule();
  }
}
