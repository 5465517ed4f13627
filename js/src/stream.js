/** @import * as api from "../types/index.js" */
/** @import { Gateway, Query } from "./gateway.js" */
/** @import { Frame } from "./sse.js" */
import { GatewayError } from "./gateway.js";
import { FrameParser } from "./sse.js";

const firstRetryMs = 250;
const longestRetryMs = 10_000;

/**
 * @template T
 * @typedef {object} Source
 * @property {string} path
 * @property {() => Query} query Asked at each connection, so that it can name the newest cursor.
 * @property {(frame: Frame) => void} receive
 * @property {() => T} change Returns what listeners have not yet been told.
 */

/**
 * Stream keeps one event stream open and tells listeners what it changed. It uses fetch, since EventSource can send no
 * token in a header and cannot see heartbeats.
 * @template T
 * @implements {api.Live<T>}
 */
export class Stream {
  /** @type {api.Connection} */
  connection = { status: "connecting" };

  #gateway;
  #source;
  /** @type {Set<(change: T) => void>} */
  #listeners = new Set();
  /** @type {AbortController | undefined} The request in flight. Only that one may deliver frames. */
  #attempt;
  /** @type {ReturnType<typeof setTimeout> | undefined} The watchdog during a request, else the wait for the next. */
  #timer;
  #failures = 0;
  #heardAt = 0;

  /**
   * @param {Gateway} gateway
   * @param {Source<T>} source
   */
  constructor(gateway, source) {
    this.#gateway = gateway;
    this.#source = source;
    globalThis.addEventListener?.("online", this.#online);
    globalThis.document?.addEventListener("visibilitychange", this.#visible);
    // The source reads its owner's fields, which exist only once this constructor has returned.
    queueMicrotask(() => this.#attempt || this.reconnect());
  }

  /** @param {(change: T) => void} listener */
  subscribe = (listener) => {
    this.#listeners.add(listener);
    return () => void this.#listeners.delete(listener);
  };

  pause() {
    if (this.#active()) this.#stop({ status: "paused" });
  }

  resume() {
    if (this.connection.status === "closed" || this.#attempt) return;
    if (!this.#active()) this.#report({ status: "connecting" });
    this.reconnect();
  }

  close() {
    if (this.connection.status === "closed") return;
    globalThis.removeEventListener?.("online", this.#online);
    globalThis.document?.removeEventListener("visibilitychange", this.#visible);
    this.#stop({ status: "closed" });
    this.#listeners.clear();
  }

  /**
   * Replaces the request at once, unless the stream has been stopped.
   * @protected
   */
  reconnect() {
    if (!this.#active()) return;
    this.#drop();
    const attempt = (this.#attempt = new AbortController());
    this.#heard();
    this.#read(attempt.signal).catch((error) => attempt.signal.aborted || this.#lost(error));
  }

  /** @protected */
  notify() {
    const change = this.#source.change();
    for (const listener of [...this.#listeners]) {
      try {
        if (this.#listeners.has(listener)) listener(change);
      } catch (error) {
        // A listener's fault is the application's to see. It is no fault of the connection.
        queueMicrotask(() => {
          throw error;
        });
      }
    }
  }

  /** @param {AbortSignal} signal */
  async #read(signal) {
    const { path, query, receive } = this.#source;
    // Three keep-alives fit into the silence that counts as a broken connection.
    const keepAlive = Math.min(3600, Math.max(1, Math.floor(this.#gateway.silenceMs / 3000)));
    const response = await this.#gateway.request(path, { query: { ...query(), health: 1, keepAlive }, accept: "text/event-stream", signal });
    if (!response.body || !response.headers.get("Content-Type")?.startsWith("text/event-stream")) {
      throw new Error("the answer is not an event stream; check that the url is a gateway's");
    }
    const reader = response.body.getReader();
    const parser = new FrameParser();
    /** @type {GatewayError | undefined} Set while the gateway says that it cannot reach NATS. */
    let outage;
    for (;;) {
      const { done, value } = await reader.read();
      if (signal.aborted) return;
      if (done) throw new Error("the gateway ended the stream");
      this.#heard();
      const frames = parser.push(value);
      for (const frame of frames) {
        if (frame.event === "health") outage = outageOf(frame);
        else if (!signal.aborted) receive(frame);
      }
      // A gateway that accepts a stream and drops it at once is still backed off from.
      if (frames.length > 0 || this.connection.status === "live") this.#failures = 0;
      const status = outage ? "reconnecting" : "live";
      if (this.connection.status !== status || this.connection.error !== outage) this.#report(outage ? { status, error: outage } : { status });
      else if (frames.length > 0) this.notify();
    }
  }

  #heard() {
    this.#heardAt = Date.now();
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#lost(new Error("the gateway has gone silent")), this.#gateway.silenceMs);
  }

  /** @param {Error} error */
  #lost(error) {
    if (error instanceof GatewayError && error.status < 500 && error.status !== 408 && error.status !== 429) {
      this.#stop({ status: "failed", error });
      return;
    }
    this.#drop();
    // The jitter spreads the viewers of a gateway that restarts.
    const wait = Math.min(longestRetryMs, firstRetryMs * 2 ** this.#failures++) * (0.5 + Math.random() / 2);
    this.#timer = setTimeout(() => this.reconnect(), wait);
    this.#report({ status: "reconnecting", error });
  }

  #online = () => this.reconnect();

  // Timers stand still while a phone sleeps, so the watchdog may not have noticed that the socket died.
  #visible = () => {
    const doubtful = !this.#attempt || Date.now() - this.#heardAt > this.#gateway.silenceMs / 2;
    if (doubtful && !globalThis.document.hidden) this.reconnect();
  };

  #active() {
    return ["connecting", "live", "reconnecting"].includes(this.connection.status);
  }

  #drop() {
    clearTimeout(this.#timer);
    this.#attempt?.abort();
    this.#attempt = undefined;
  }

  /** @param {api.Connection} connection */
  #stop(connection) {
    this.#drop();
    this.#failures = 0;
    this.#report(connection);
  }

  /** @param {api.Connection} connection */
  #report(connection) {
    this.connection = connection;
    this.notify();
  }
}

/** @param {Frame} frame */
function outageOf({ data }) {
  const { error } = JSON.parse(data);
  return error ? new GatewayError(503, error.code, error.message) : undefined;
}
