/** @import { Gateway, RequestOptions } from "../gateway.js" */
import { GatewayError } from "../gateway.js";

/**
 * Reports whether waiting can fix a request's error.
 * @param {unknown} error
 */
export function isPassing(error) {
  if (!(error instanceof GatewayError)) return true;
  if (error.status >= 500) return !["store_full", "damaged", "newer_format"].includes(error.code);
  return [408, 429, 499].includes(error.status) || error.code === "broken_body";
}

/**
 * Returns how long to wait after some failures in a row. The jitter spreads the replicas of a gateway that restarts.
 * @param {number} failures
 */
export function backoffMs(failures) {
  return Math.min(2000, 50 * 2 ** failures) * (0.5 + Math.random() / 2);
}

/**
 * Resolves with a promise, or rejects as soon as the signal is aborted.
 * @template T
 * @param {Promise<T>} promise
 * @param {AbortSignal} signal
 * @returns {Promise<T>}
 */
export function unlessAborted(promise, signal) {
  return new Promise((resolve, reject) => {
    const abort = () => reject(signal.reason);
    if (signal.aborted) abort();
    signal.addEventListener("abort", abort);
    promise.then(resolve, reject).finally(() => signal.removeEventListener("abort", abort));
  });
}

/**
 * Makes one attempt at a request, which is given up after a time.
 * @template T
 * @param {Gateway} gateway
 * @param {string} path
 * @param {RequestOptions & {timeoutMs: number, read?: (response: Response) => Promise<T>}} options
 * @returns {Promise<T>}
 */
export async function attempt(gateway, path, { timeoutMs, signal, read = (response) => response.json(), ...options }) {
  const request = new AbortController();
  const timer = setTimeout(() => request.abort(new Error(`no answer from the gateway in ${timeoutMs} ms`)), timeoutMs);
  try {
    const reply = gateway.request(path, { ...options, signal: request.signal }).then(read);
    return await (signal ? unlessAborted(reply, signal) : reply);
  } finally {
    clearTimeout(timer);
    if (signal?.aborted) request.abort();
  }
}

/**
 * Repeats a request until it is answered or refused, or its signal is aborted.
 * @template T
 * @param {Gateway} gateway
 * @param {string} path
 * @param {Parameters<typeof attempt<T>>[2] & {signal: AbortSignal, onRetry?: (error: unknown, failures: number) => void}} options
 * @returns {Promise<T>}
 */
export async function persist(gateway, path, { onRetry, ...options }) {
  for (let failures = 0; ; failures++) {
    options.signal.throwIfAborted();
    try {
      return await attempt(gateway, path, options);
    } catch (error) {
      if (options.signal.aborted || !isPassing(error)) throw error;
      onRetry?.(error, failures);
    }
    await unlessAborted(new Promise((resolve) => setTimeout(resolve, backoffMs(failures))), options.signal);
  }
}
