/** @import * as api from "../types/index.js" */

/** @typedef {Record<string, string | number | undefined>} Query */
/** @typedef {{query?: Query, body?: object | string, method?: string, accept?: string, signal?: AbortSignal}} RequestOptions */

/** @implements {api.GatewayError} */
export class GatewayError extends Error {
  /**
   * @param {number} status
   * @param {string} code
   * @param {string} message
   * @param {api.AcceptedAnswer} [winner]
   */
  constructor(status, code, message, winner) {
    super(message);
    this.name = "GatewayError";
    this.status = status;
    this.code = code;
    this.winner = winner;
  }
}

/** Gateway makes the requests of one client. */
export class Gateway {
  #base;
  #token;
  #fetch;
  #timeoutMs;

  /** @param {api.ConnectOptions} options */
  constructor({ url, token, silenceMs = 45_000, timeoutMs, fetch = globalThis.fetch }) {
    const page = globalThis.location?.href;
    if (url === undefined && page === undefined) {
      throw new TypeError('outside a browser, connect needs the gateway: connect({ url: "http://127.0.0.1:8080" })');
    }
    this.#base = new URL(url ?? "/", page);
    if (!/^https?:$/.test(this.#base.protocol)) {
      throw new TypeError("the gateway's url must start with http:// or https://");
    }
    if (!this.#base.pathname.endsWith("/")) this.#base.pathname += "/";
    this.#token = token;
    this.#fetch = fetch.bind(globalThis);
    this.#timeoutMs = timeoutMs;
    this.silenceMs = silenceMs;
  }

  /**
   * Returns a successful response, or throws.
   * @param {string} path
   * @param {RequestOptions} options
   */
  async request(path, { query = {}, body, method = body ? "POST" : "GET", accept = "application/json", signal }) {
    const url = new URL(path, this.#base);
    for (const [name, value] of Object.entries(query)) {
      if (value) url.searchParams.set(name, String(value));
    }
    for (let refresh = false; ; refresh = true) {
      const token = typeof this.#token === "function" ? await this.#token({ refresh }) : this.#token;
      const response = await this.#fetch(url, {
        method,
        headers: {
          Accept: accept,
          ...(body && { "Content-Type": body instanceof Blob ? body.type || "application/octet-stream" : "application/json" }),
          ...(token && { Authorization: `Bearer ${token}` }),
        },
        body: typeof body === "string" || body instanceof Blob ? body : body && JSON.stringify(body),
        // Browsers queue requests for one URL behind their cache entry, which a stream never finishes writing.
        cache: accept === "application/json" ? "default" : "no-store",
        signal,
      });
      if (response.ok) return response;
      const error = await refusal(response);
      if (refresh || response.status !== 401 || typeof this.#token !== "function") throw error;
    }
  }

  /**
   * Returns the body of a successful response. A request with a signal of its own has no timeout.
   * @template T
   * @param {string} path
   * @param {RequestOptions} [options]
   * @returns {Promise<T>}
   */
  async json(path, options = {}) {
    const deadline = new AbortController();
    const late = () => deadline.abort(new DOMException("the gateway did not answer in time", "TimeoutError"));
    const timer = this.#timeoutMs ? setTimeout(late, this.#timeoutMs) : undefined;
    const response = await this.request(path, { ...options, signal: options.signal ?? deadline.signal }).finally(() => clearTimeout(timer));
    return JSON.parse((await response.text()) || "null");
  }
}

/** @param {Response} response */
async function refusal(response) {
  // A proxy's error page is not JSON.
  const body = await response.json().catch(() => undefined);
  const { code = "http_error", message = `the gateway answered with the status ${response.status}` } = body?.error ?? {};
  return new GatewayError(response.status, code, message, body?.answer);
}

/**
 * Returns the path of a route under a session.
 * @param {string} id
 * @param {string[]} segments
 */
export function sessionPath(id, ...segments) {
  if (!id) throw new TypeError("the session id is empty");
  const rest = segments.map((segment) => `/${encodeURIComponent(segment)}`).join("");
  // URL parsers resolve these two ids as steps of the path, even when they are escaped.
  if (id === "." || id === "..") return `v1/sessions/-${rest}?session=${id}`;
  return `v1/sessions/${encodeURIComponent(id)}${rest}`;
}
