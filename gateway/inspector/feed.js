/** @import { Session } from "../../js/types/index.js" */
import { arrange, h } from "./dom.js";
import { icon } from "./icons.js";
import { button, failureLine } from "./widgets.js";

/**
 * @typedef {object} RowView
 * @property {HTMLElement} el
 * @property {() => boolean | void} update Redraws what has changed. It returns true if it lacks something in an older page.
 */

// The rows in the document: enough for the tallest screen, and a margin on each side.
const rowsAbove = 50;
const rowsShown = 160;
const stride = 20;

/** This many pixels from the end count as being there. */
const nearEnd = 48;

/** A sorted set of numbers. */
export class Keys {
  /** @type {number[]} */
  list = [];

  /**
   * Returns where the key is, or would go.
   * @param {number} key
   */
  index(key) {
    let [low, high] = [0, this.list.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (this.list[middle] < key) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  /** @param {number} key */
  add(key) {
    const at = this.index(key);
    if (this.list[at] !== key) this.list.splice(at, 0, key);
  }

  /** @param {number} key */
  delete(key) {
    const at = this.index(key);
    if (this.list[at] === key) this.list.splice(at, 1);
  }
}

/** Rows keeps one view for each key that is shown. */
export class Rows {
  /** @type {Map<number, RowView>} */
  views = new Map();

  /**
   * @param {HTMLElement} el
   * @param {(key: number) => RowView} create
   */
  constructor(el, create) {
    this.el = el;
    this.create = create;
  }

  /**
   * Shows these rows and no others. It returns true if one of them lacks something in an older page.
   * @param {number[]} keys
   */
  show(keys) {
    this.views = new Map(keys.map((key) => [key, this.views.get(key) ?? this.create(key)]));
    const views = [...this.views.values()];
    const lacking = views.filter((view) => view.update()).length > 0;
    arrange(this.el, views.map((view) => view.el));
    return lacking;
  }
}

/**
 * Feed is a scrolling list of any length. Only the rows around the viewport are in the document. It follows the end
 * until the reader scrolls away, and loads older pages as the reader nears the beginning.
 */
export class Feed {
  keys = new Keys();

  #session;
  #rows;
  #scroller;
  #placeholder;
  #failure = failureLine();
  #older = h("div", "feed-older", button("Load earlier", () => this.#loadOlder(), "link"), this.#failure.el);
  #latest = h("button", { type: "button", class: "button feed-latest", onclick: () => this.#toEnd() }, icon("down"), "Latest");
  #resizes = new ResizeObserver(() => this.schedule());
  #following = true;
  #top = 0;
  #frame = 0;
  #showsEnd = true;
  #loading = false;

  /**
   * @param {Session} session
   * @param {{label: string, kind: string, placeholder: HTMLElement, create: (key: number) => RowView}} options
   */
  constructor(session, { label, kind, placeholder, create }) {
    this.#session = session;
    this.#placeholder = placeholder;
    this.#rows = new Rows(h("div", `feed-rows ${kind}`), create);
    this.#scroller = h("div", {
      class: "feed-scroller",
      role: "region",
      "aria-label": label,
      tabindex: 0,
      onscroll: () => this.#scrolled(),
      onclick: (/** @type {MouseEvent} */ event) => this.#clicked(event),
      onkeydown: (/** @type {KeyboardEvent} */ event) => this.#pressed(event),
    }, this.#older, this.#rows.el, placeholder);
    this.el = h("div", "feed", this.#scroller, this.#latest);
    this.#older.hidden = this.#latest.hidden = placeholder.hidden = true;
    this.#resizes.observe(this.#scroller);
  }

  /** Redraws before the next paint. */
  schedule() {
    this.#frame ||= requestAnimationFrame(() => this.#draw());
  }

  follow() {
    this.#following = true;
    this.schedule();
  }

  clear() {
    this.keys = new Keys();
    this.#rows.show([]);
    this.follow();
  }

  close() {
    this.#resizes.disconnect();
    cancelAnimationFrame(this.#frame);
    this.#frame = -1; // so that nothing schedules another
  }

  #draw() {
    this.#frame = 0;
    const { list } = this.keys;
    const scroller = this.#scroller;
    const anchor = this.#following ? undefined : this.#anchor();
    const above = anchor ? Math.floor((this.keys.index(anchor.key) - rowsAbove) / stride) * stride : 0;
    const start = Math.max(0, this.#following ? list.length - rowsShown : Math.min(above, list.length - rowsShown));
    const lacking = this.#rows.show(list.slice(start, start + rowsShown));
    this.#showsEnd = start + rowsShown >= list.length;
    this.#older.hidden = !this.#session.hasOlder || start > 0;
    this.#placeholder.hidden = list.length > 0 || !this.#session.loaded || this.#session.hasOlder;

    if (this.#following) scroller.scrollTop = scroller.scrollHeight;
    else if (anchor?.el.isConnected && anchor.el.offsetTop !== anchor.top) scroller.scrollTop += anchor.el.offsetTop - anchor.top;
    this.#top = scroller.scrollTop;
    this.#following ||= this.#showsEnd && this.#distanceToEnd() < 2;
    this.#latest.hidden = this.#showsEnd && this.#distanceToEnd() < nearEnd;

    const nearStart = start === 0 && scroller.scrollTop < scroller.clientHeight;
    if ((lacking || nearStart) && !this.#failure.el.textContent) this.#loadOlder();
  }

  /** Returns the row that must stay where it is on the screen. */
  #anchor() {
    const { scrollTop, clientHeight } = this.#scroller;
    const visible = [...this.#rows.views]
      .map(([key, { el }]) => ({ key, el, top: el.offsetTop }))
      .filter(({ el, top }) => top + el.offsetHeight > scrollTop && top < scrollTop + clientHeight);
    // Old work that is still open comes with the head, so a page's rows may land below the first visible row.
    const parted = visible.findLast((row, i) => i > 0 && this.keys.index(row.key) > this.keys.index(visible[i - 1].key) + 1);
    return parted ?? visible[0];
  }

  async #loadOlder() {
    if (this.#loading || !this.#session.hasOlder) return;
    this.#loading = true;
    await this.#failure.attempt(() => this.#session.loadOlder());
    this.#loading = false;
    this.schedule();
  }

  #toEnd() {
    this.follow();
    this.#scroller.focus({ preventScroll: true });
  }

  #distanceToEnd() {
    return this.#scroller.scrollHeight - this.#scroller.clientHeight - this.#scroller.scrollTop;
  }

  #scrolled() {
    const top = this.#scroller.scrollTop;
    if (top === this.#top) return;
    if (top < this.#top) this.#following &&= this.#distanceToEnd() < 2;
    else this.#following ||= this.#showsEnd && this.#distanceToEnd() < nearEnd;
    this.#top = top;
    this.schedule();
  }

  /**
   * A card that the reader opens must stay under the pointer.
   * @param {MouseEvent} event
   */
  #clicked({ target }) {
    if (!(target instanceof Element && target.closest("summary, button"))) return;
    this.#following = false;
    this.schedule();
  }

  /** @param {KeyboardEvent} event */
  #pressed(event) {
    if (event.key !== "End" && event.key !== "Home") return;
    event.preventDefault();
    this.#following = event.key === "End";
    if (!this.#following) {
      this.#rows.show(this.keys.list.slice(0, rowsShown));
      this.#scroller.scrollTop = this.#top = 0;
    }
    this.schedule();
  }
}
