/** @import * as api from "../../types/runtime.js" */
/** @import { Item } from "./claim.js" */
import { Gateway } from "../gateway.js";
import { Claim } from "./claim.js";
import { Sender } from "./outbox.js";
import { persist, unlessAborted } from "./requests.js";
import { Turn } from "./turn.js";

/** @typedef {(name: string, listener: () => void) => void} Listen */
/** @type {{env: Record<string, string | undefined>, on: Listen, off: Listen} | undefined} */
const host = Reflect.get(globalThis, "process");

/** How long a gateway that has never answered is tried before its URL is blamed. */
const startUpMs = 2000;
/** How long after the drain the gateway gets to store that turns were given up. */
const farewellMs = 1000;

/** @type {typeof api.serve} */
export async function serve(handler, options = {}) {
  const { url = host?.env.AGENTFOLD_GATEWAY_URL || "http://127.0.0.1:8080", token = host?.env.AGENTFOLD_TOKEN?.trim() } = options;
  const replica = new Replica(new Gateway({ url, token, fetch: options.fetch }), handler, options);
  const signals = options.signal ? [] : ["SIGTERM", "SIGINT"];
  const stopping = new AbortController();
  const stop = () => {
    stopping.abort();
    for (const name of signals) host?.off(name, stop); // a second signal ends the process
  };
  for (const name of signals) host?.on(name, stop);
  try {
    await replica.take(options.signal ?? stopping.signal);
  } finally {
    await replica.drain();
    stop();
  }
}

/** Replica takes work while it has a free slot, and runs each turn that it wins. */
class Replica {
  /** @type {Map<Claim, Promise<void>>} */
  #running = new Map();
  /** @type {Set<string>} The sessions whose claim has no verdict yet. Their work may be offered again meanwhile. */
  #claiming = new Set();
  /** Aborted by a refusal that every later claim would get too. */
  #refused = new AbortController();
  #slotFreed = () => {};
  #gateway;
  #sender;
  #handler;
  #options;

  /**
   * @param {Gateway} gateway
   * @param {api.Handler} handler
   * @param {api.ServeOptions} options
   */
  constructor(gateway, handler, options) {
    const { concurrency = 16, maxAttempts = 1, leaseMs = 15_000, drainMs = 25_000, onError = report } = options;
    if (typeof handler !== "function") throw new TypeError("serve needs a function to call for each turn");
    if (![concurrency, maxAttempts, leaseMs].every(Number.isInteger) || !(concurrency >= 1 && maxAttempts >= 1 && leaseMs >= 100 && drainMs >= 0)) {
      throw new RangeError("concurrency and maxAttempts must be whole numbers from 1, leaseMs one from 100, and drainMs at least 0");
    }
    this.#gateway = gateway;
    this.#sender = new Sender(gateway);
    this.#handler = handler;
    this.#options = { ...options, concurrency, maxAttempts, leaseMs, drainMs, onError };
  }

  /** @param {AbortSignal} stop */
  async take(stop) {
    const { prefix, sessions, concurrency, onError } = this.#options;
    const signal = AbortSignal.any([stop, this.#refused.signal]);
    /** @type {(error: unknown, failures: number) => unknown} */
    const onRetry = (cause, failures) => failures === 5 && onError(new Error("the gateway does not answer; still trying", { cause }));
    try {
      await this.#greet(signal);
      for (;;) {
        while (this.#running.size >= concurrency) {
          await unlessAborted(new Promise((resolve) => (this.#slotFreed = () => resolve(undefined))), signal);
        }
        /** @type {{item?: Item}} */
        const { item } = await persist(this.#gateway, "v1/work", { body: { prefix, sessions }, signal, timeoutMs: 35_000, onRetry });
        if (!item || this.#claiming.has(item.sessionId)) continue;
        const claim = new Claim(this.#gateway, this.#sender, item, this.#options.name);
        this.#running.set(claim, this.#run(claim));
      }
    } catch (error) {
      if (!stop.aborted) throw error;
    }
  }

  /** @param {AbortSignal} signal */
  async #greet(signal) {
    const started = Date.now();
    /** @param {unknown} cause */
    const onRetry = (cause) => {
      if (Date.now() - started < startUpMs) return;
      throw new Error('no answer from an agentfold gateway; start one with "agentfold serve", or set AGENTFOLD_GATEWAY_URL', { cause });
    };
    await persist(this.#gateway, "v1/me", { signal, timeoutMs: 10_000, onRetry });
  }

  /** @param {Claim} claim */
  async #run(claim) {
    const { sessionId } = claim.item;
    const { leaseMs, maxAttempts, onError } = this.#options;
    try {
      this.#claiming.add(sessionId);
      const won = await claim.win(leaseMs, maxAttempts).catch((error) => this.#refused.abort(error));
      this.#claiming.delete(sessionId);
      if (!won) return;
      await new Turn(claim).run(this.#handler).catch((error) => claim.life.signal.aborted || onError(error, sessionId));
      while (claim.background.size > 0) await Promise.all(claim.background);
      await claim.release();
    } catch (error) {
      onError(error, sessionId);
    } finally {
      this.#running.delete(claim);
      this.#slotFreed();
    }
  }

  /** Waits for the running turns, and gives up those that take too long. */
  async drain() {
    if (await within(this.#options.drainMs, this.#running.values())) return;
    const claims = [...this.#running.keys()];
    await within(farewellMs, claims.map((claim) => claim.release()));
    for (const claim of claims) if (!claim.outbox.empty) claim.outbox.fail(new Error("the runtime stopped before the gateway had stored its last events"));
  }
}

/**
 * Reports whether all of the promises have settled within a time.
 * @param {number} ms
 * @param {Iterable<Promise<unknown>>} promises
 * @returns {Promise<boolean>}
 */
function within(ms, promises) {
  return new Promise((resolve) => {
    const timer = setTimeout(resolve, Math.min(ms, 2 ** 31 - 1), false);
    void Promise.allSettled(promises).then(() => {
      clearTimeout(timer);
      resolve(true);
    });
  });
}

/** @type {NonNullable<api.ServeOptions["onError"]>} */
function report(error, sessionId) {
  console.error("%s", sessionId === undefined ? "agentfold:" : `agentfold: session ${JSON.stringify(sessionId)}:`, error);
}
