/** @import * as api from "../types/index.js" */
/** @import { Gateway } from "./gateway.js" */
/** @import { Frame } from "./sse.js" */
import { GatewayError, sessionPath } from "./gateway.js";
import { Stream } from "./stream.js";
import { missingPage, View } from "./view.js";

/**
 * The prompts of one list of past messages share their event, so those go by their message ids.
 * @param {api.Part | string} prompt
 */
function promptId(prompt) {
  if (typeof prompt === "string") return prompt;
  return prompt.partId.startsWith("prompt") ? prompt.sourceEventId : (prompt.messageId ?? prompt.sourceEventId);
}

/**
 * @extends {Stream<api.Change>}
 * @implements {api.Session}
 */
export class Session extends Stream {
  loaded = false;
  deleted = false;

  #gateway;
  #background;
  #view = new View();
  #reset = false;
  /** @type {string | undefined} The place that the view has reached; undefined while a snapshot is awaited. */
  #cursor;
  /** @type {api.PageRef[]} The pages that are not loaded, oldest first. */
  #pages = [];
  /** @type {Promise<void> | undefined} */
  #loading;
  /** @type {string | undefined} The page that was last found missing. If it is missed again, a head still names it. */
  #lostPage;
  /** @type {Map<string, unknown>} The ids of the requests whose fate is unknown, by their content. */
  #unconfirmed = new Map();

  /**
   * @param {Gateway} gateway
   * @param {string} id
   * @param {boolean} background
   */
  constructor(gateway, id, background) {
    super(gateway, {
      path: sessionPath(id, "stream"),
      query: () => ({ cursor: this.#cursor, view: this.#background ? "background" : undefined }),
      receive: (frame) => this.#receive(frame),
      change: () => this.#takeChange(),
    });
    this.id = id;
    this.#gateway = gateway;
    this.#background = background;
  }

  get state() {
    return this.#view.state;
  }

  get runtime() {
    return this.#view.runtime;
  }

  get hydration() {
    return this.#view.hydration;
  }

  get facts() {
    return this.#view.facts;
  }

  get hasOlder() {
    return this.#pages.length > 0;
  }

  /**
   * @template {api.ListName} L
   * @param {L} list
   * @param {number} order
   * @returns {api.RowTypes[L] | undefined}
   */
  row(list, order) {
    return this.#view.tables[list].get(order);
  }

  /** @returns {Promise<void>} */
  ready() {
    return new Promise((resolve, reject) => {
      const check = () => {
        const { status, error } = this.connection;
        if (this.#cursor !== undefined) resolve();
        else if (status === "failed" || status === "closed") reject(error ?? new Error("the session was closed"));
        else return;
        unsubscribe();
      };
      const unsubscribe = this.subscribe(check);
      check();
    });
  }

  loadOlder() {
    return (this.#loading ??= this.#loadPage().finally(() => (this.#loading = undefined)));
  }

  async loadAll() {
    do await this.loadOlder();
    while (this.hasOlder);
  }

  /** @param {boolean} background */
  setBackground(background) {
    if (background === this.#background) return;
    this.#background = background;
    this.reconnect();
  }

  /** @type {api.Session["answer"]} */
  async answer(action, answer) {
    const [id, request] = typeof action === "string" ? [action] : [action.actionId, action.order];
    await this.#gateway.json(sessionPath(this.id, "actions", id), { body: { ...answer, request } });
  }

  /** @type {api.Session["prompt"]} */
  async prompt(text, options = {}) {
    await this.#sendOnce({ ...(await this.#upload(options)), kind: "prompt", text }, "messageId");
  }

  /** @type {api.Session["edit"]} */
  async edit(from, text, options = {}) {
    await this.#sendOnce({ ...(await this.#upload(options)), kind: "edit", from: promptId(from), text }, "messageId");
  }

  /** @type {api.Session["regenerate"]} */
  async regenerate(from) {
    await this.#sendOnce({ kind: "regenerate", from: promptId(from) }, "requestId");
  }

  /** @type {api.Session["rewind"]} */
  async rewind(from) {
    await this.#sendOnce({ kind: "rewind", from: promptId(from) }, "requestId");
  }

  /** @type {api.Session["file"]} */
  async file(fileId) {
    return (await this.#gateway.request(sessionPath(this.id, "files", fileId), { accept: "*/*" })).blob();
  }

  /**
   * Returns the options with a stored file in place of each Blob.
   * @param {api.PromptOptions} options
   */
  async #upload(options) {
    const signal = new AbortController().signal; // a large file may take longer than the timeout
    /** @param {Blob & {name?: string}} body */
    const store = (body) => this.#gateway.json(sessionPath(this.id, "files"), { body, query: { name: body.name }, signal });
    const attachments = options.attachments?.map((file) => (file instanceof Blob ? store(file) : file));
    return { ...options, attachments: attachments && (await Promise.all(attachments)) };
  }

  /**
   * A request that may have been stored keeps its id, so that sending the same one again cannot apply it twice.
   * @param {Record<string, unknown>} body
   * @param {"messageId" | "requestId"} idMember
   */
  async #sendOnce(body, idMember) {
    const key = JSON.stringify({ ...body, [idMember]: undefined, ifBusy: undefined });
    const id = body[idMember] ?? this.#unconfirmed.get(key) ?? crypto.getRandomValues(new Uint32Array(4)).join("-");
    this.#unconfirmed.delete(key);
    try {
      await this.#gateway.json(sessionPath(this.id, "inbox"), { body: { ...body, [idMember]: id } });
    } catch (error) {
      if (!(error instanceof GatewayError && error.status < 500)) this.#unconfirmed.set(key, id);
      throw error;
    }
  }

  /** @type {api.Session["retry"]} */
  async retry(turnId) {
    await this.#gateway.json(sessionPath(this.id, "inbox"), { body: { kind: "retry", turnId } });
  }

  /** @param {string} [reason] */
  async cancel(reason) {
    await this.#gateway.json(sessionPath(this.id, "inbox"), { body: { kind: "cancel", text: reason } });
  }

  /** @type {api.Session["ref"]} */
  async ref(ref) {
    return this.#gateway.json(sessionPath(this.id, "refs", ref));
  }

  /** @type {api.Session["event"]} */
  async event(number) {
    return this.#gateway.json(sessionPath(this.id, "events", String(number)));
  }

  /** @type {api.Session["search"]} */
  async search(text, { limit, signal } = {}) {
    return this.#gateway.json(sessionPath(this.id, "search"), { query: { q: text, limit }, signal });
  }

  /** @param {Frame} frame */
  #receive({ event, id, data }) {
    if (event === "snapshot") {
      /** @type {api.Snapshot} */
      const head = JSON.parse(data);
      this.#view = new View();
      this.#view.applyState(head.state);
      this.#pages = [...(head.pages ?? [])];
      this.#cursor = id ?? head.cursor;
      this.#reset = this.loaded = true;
      this.deleted = head.deleted ?? false;
      return;
    }
    if (event !== "" && event !== "message") return;
    /** @type {api.Patch | api.TextDelta} */
    const update = JSON.parse(data);
    if (!Array.isArray(update)) {
      this.#view.apply(update);
    } else if (!this.#view.applyDelta(update)) {
      // A resume sends changed rows whole, so it brings the rows that this delta is about.
      this.reconnect();
      return;
    }
    this.deleted &&= this.hydration.eventCount === 0;
    this.#cursor = id || this.#cursor;
  }

  #takeChange() {
    const { reset, rows } = this.#view.takeChange();
    const change = { reset: reset || this.#reset, rows };
    this.#reset = false;
    return change;
  }

  async #loadPage() {
    await this.ready();
    // A snapshot that arrives meanwhile replaces both, and what was fetched for the old ones is void.
    const view = this.#view;
    const pages = this.#pages;
    for (let ref; (ref = pages.at(-1)); ) {
      const page = await this.#fetchPage(ref);
      if (view !== this.#view) return;
      if (!page) return this.#startOver();
      pages.splice(-1, 1, ...(page.pages ?? []));
      if (page.pages?.length) continue;
      view.applyOlder(page.rows ?? {});
      return this.notify();
    }
  }

  /**
   * Returns undefined for a page that a rebuild or a deletion has removed.
   * @param {api.PageRef} ref
   * @returns {Promise<api.Page | undefined>}
   */
  async #fetchPage({ id, pieces }) {
    try {
      return await this.#gateway.json(sessionPath(this.id, "pages", id), { query: { pieces } });
    } catch (error) {
      if (error instanceof GatewayError && error.status === 404) return undefined;
      throw error;
    }
  }

  async #startOver() {
    const lost = this.#pages.at(-1)?.id;
    if (lost === this.#lostPage) throw missingPage(this.id);
    this.#lostPage = lost;
    this.#cursor = undefined;
    this.reconnect();
    await this.ready();
  }
}
