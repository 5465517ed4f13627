// What a person has typed, picked, opened and scrolled to. It lives here and not in the DOM, so that it survives a redraw,
// a look at another view, and a reload. It belongs to one browser tab and one user.
import { throttled } from "./dom.js";

const storageKey = "agentfold-views";
// The least recently used are dropped first.
const keptScopes = 30;
const keptValues = 1000;

/** @type {Map<string, Map<string, unknown>>} */
let scopes = new Map();
/** @type {string | undefined} Nothing is stored until it is known whose it is. */
let owner;

function save() {
  if (owner === undefined) return;
  try {
    sessionStorage.setItem(storageKey, JSON.stringify({ owner, scopes: [...scopes].map(([name, values]) => [name, [...values]]) }));
  } catch {
    // It does not fit. It still lasts until the page is left, and an older version must not come back then.
    sessionStorage.removeItem(storageKey);
  }
}
const saveSoon = throttled(1000, save);
addEventListener("pagehide", save);

/**
 * Loads what was stored, if it is this user's, and erases it otherwise.
 * @param {string} user
 */
export function restoreViews(user) {
  /** @type {{owner: string, scopes: [string, [string, unknown][]][]} | null} */
  const stored = JSON.parse(sessionStorage.getItem(storageKey) ?? "null");
  scopes = new Map(stored?.owner === user ? stored.scopes.map(([name, values]) => [name, new Map(values)]) : []);
  owner = user;
  save();
}

export function forgetViews() {
  owner = undefined;
  scopes.clear();
  sessionStorage.removeItem(storageKey);
}

/** @type {<V>(map: Map<string, V>, key: string, value: V, limit: number) => void} */
function putLast(map, key, value, limit) {
  map.delete(key);
  map.set(key, value);
  if (map.size > limit) map.delete(map.keys().next().value ?? key);
}

/** @param {string} id */
export const sessionState = (id) => new ViewState(`session ${id}`);

/** ViewState holds the named values of one session, or of the session list. A value must survive JSON. */
export class ViewState {
  #scope;

  /** @param {string} scope */
  constructor(scope) {
    this.#scope = scope;
  }

  /** @type {<T>(name: string, otherwise: T) => T} */
  get(name, otherwise) {
    return /** @type {typeof otherwise} */ (scopes.get(this.#scope)?.get(name) ?? otherwise);
  }

  /** @type {(name: string, value: unknown) => void} */
  set(name, value) {
    const values = scopes.get(this.#scope) ?? new Map();
    if (value === undefined) values.delete(name);
    else putLast(values, name, value, keptValues);
    putLast(scopes, this.#scope, values, keptScopes);
    saveSoon();
  }

  clear() {
    scopes.delete(this.#scope);
    saveSoon();
  }

  /**
   * Opens or closes a card as the reader left it, and records what they do with it from now on.
   * @type {(card: HTMLDetailsElement, name: string, usually: boolean) => HTMLDetailsElement}
   */
  keepOpen(card, name, usually) {
    card.open = this.get(`open ${name}`, usually);
    card.firstElementChild?.addEventListener("click", () => this.set(`open ${name}`, !card.open));
    return card;
  }

  /**
   * Records how far the reader scrolls an element. It returns a function that scrolls back there once, for when the
   * element has its contents.
   * @type {(el: HTMLElement, name: string) => () => void}
   */
  keepScroll(el, name) {
    let top = this.get(`scroll ${name}`, 0);
    el.addEventListener("scroll", () => this.set(`scroll ${name}`, el.scrollTop));
    return () => {
      if (top > 0) el.scrollTop = top;
      top = 0;
    };
  }
}
