// Snapshots straight from the NATS bucket, as docs/format.md lays them out.
/** @import * as api from "../types/index.js" */
import { missingPage, View } from "./view.js";

const newestFormat = 1;

/** @type {typeof api.sessionKey} */
export function sessionKey(id) {
  return `session.${inKey(id)}`;
}

/** @type {typeof api.readSnapshot} */
export async function readSnapshot(kv, id, { headOnly = false } = {}) {
  const head = parseHead(await kv.get(sessionKey(id)));
  return headOnly ? head : new Joiner(kv, id).whole(head);
}

/** @type {typeof api.watchSnapshot} */
export async function* watchSnapshot(kv, id, { headOnly = false, signal } = {}) {
  const joiner = new Joiner(kv, id);
  const entries = await kv.watch({ key: sessionKey(id) });
  const stop = () => entries.stop();
  signal?.addEventListener("abort", stop);
  if (signal?.aborted) stop();

  // The watch is drained apart from the caller's loop, so a slow caller skips heads and nothing queues up.
  /** @type {api.BucketEntry | undefined} */
  let newest;
  let ended = false;
  let wake = () => {};
  const drained = (async () => {
    for await (newest of entries) wake();
  })();
  const end = () => {
    ended = true;
    wake();
  };
  drained.then(end, end);

  try {
    while (!ended) {
      if (!newest) await new Promise((resolve) => (wake = () => resolve(undefined)));
      const head = parseHead(newest);
      newest = undefined;
      // A head that has lost a page has been replaced, and the watch brings its successor.
      const snapshot = head && (headOnly ? head : await joiner.join(head));
      if (snapshot) yield snapshot;
      else if (head && parseHead(await kv.get(sessionKey(id)))?.updatedAt === head.updatedAt) throw missingPage(id);
    }
    await drained;
  } finally {
    signal?.removeEventListener("abort", stop);
    stop();
  }
}

/** Joiner joins heads with their pages. Pages never change, so it keeps those that the last head named. */
class Joiner {
  #kv;
  #id;
  /** @type {Map<string, api.Page>} */
  #pages = new Map();

  /**
   * @param {api.Bucket} kv
   * @param {string} id
   */
  constructor(kv, id) {
    this.#kv = kv;
    this.#id = id;
  }

  /**
   * Joins the head, or its successor if a rebuild removes its pages meanwhile.
   * @param {api.Snapshot | undefined} head
   */
  async whole(head) {
    for (let tries = 0; head; tries++) {
      if (tries === 5) throw missingPage(this.#id);
      const snapshot = await this.join(head);
      if (snapshot) return snapshot;
      head = parseHead(await this.#kv.get(sessionKey(this.#id)));
    }
    return undefined;
  }

  /**
   * Returns undefined if a page is missing.
   * @param {api.Snapshot} head
   * @returns {Promise<api.Snapshot | undefined>}
   */
  async join({ pages = [], ...head }) {
    const view = new View();
    /** @type {Map<string, api.Page>} */
    const named = new Map();
    /** @type {(refs: readonly api.PageRef[]) => Promise<boolean>} */
    const walk = async (refs) => {
      const fetched = await Promise.all(refs.map((ref) => this.#pages.get(ref.id) ?? this.#fetch(ref)));
      for (const [i, page] of fetched.entries()) {
        if (!page || !(await walk(page.pages ?? []))) return false;
        named.set(refs[i].id, page);
        view.apply(page.rows ?? {});
      }
      return true;
    };
    if (!(await walk(pages))) return undefined;
    this.#pages = named;
    view.applyState(head.state);
    return { ...head, complete: true, state: view.state };
  }

  /**
   * @param {api.PageRef} ref
   * @returns {Promise<api.Page | undefined>}
   */
  async #fetch({ id, pieces = 1 }) {
    const key = `page.${inKey(this.#id)}.${id}`;
    // One decoder for all pieces, since a cut may fall inside a character.
    const decoder = new TextDecoder();
    let text = "";
    for (let i = 0; i < Math.max(pieces, 1); i++) {
      const entry = await this.#kv.get(i === 0 ? key : `${key}_${i}`);
      if (entry?.operation !== "PUT") return undefined;
      text += decoder.decode(entry.value, { stream: true });
    }
    return JSON.parse(text);
  }
}

/**
 * @param {api.BucketEntry | null | undefined} entry
 * @returns {api.Snapshot | undefined}
 */
function parseHead(entry) {
  if (entry?.operation !== "PUT") return undefined;
  const head = JSON.parse(new TextDecoder().decode(entry.value));
  if (head.format > newestFormat) {
    throw new Error(`the snapshot has the format ${head.format}, and this client reads ${newestFormat}; upgrade it`);
  }
  if (!head.state) throw new Error('the snapshot is damaged; "agentfold rebuild" restores it from the log');
  for (const workersOwn of ["fold", "index", "marks"]) delete head[workersOwn];
  return head;
}

/**
 * Spells a session id for a key: letters, digits, "-", "_", "/" and dots between tokens stand, other bytes are =XX.
 * @param {string} id
 */
function inKey(id) {
  const bytes = new TextEncoder().encode(id);
  const dot = 0x2e;
  return Array.from(bytes, (byte, i) => {
    const char = String.fromCharCode(byte);
    const stands = byte === dot ? i > 0 && i < bytes.length - 1 && bytes[i - 1] !== dot : /[\w/-]/.test(char);
    return stands ? char : `=${byte.toString(16).toUpperCase().padStart(2, "0")}`;
  }).join("");
}
