/** @import { Context } from "./session.js" */
import { arrange, h } from "./dom.js";
import { icon } from "./icons.js";
import { button, failureLine } from "./widgets.js";

/**
 * @typedef {object} RowView
 * @property {HTMLElement} el
 * @property {() => boolean | void} update Redraws what has changed. It returns true if it lacks something in an older page.
 */

/** @typedef {{key: number, offset: number}} Place A row, and how far below the top of the viewport it begins. */

// The rows in the document: enough for the tallest screen, and a margin on each side.
const rowsAbove = 50;
const rowsShown = 160;
const stride = 20;

/** This many pixels from the end count as being there. */
const nearEnd = 48;

/** How far below the top a row is put when a link leads to it. */
const revealOffset = 96;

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
  has(key) {
    return this.list[this.index(key)] === key;
  }

  /**
   * Returns the greatest key that is not above this one, or else the first.
   * @param {number} key
   * @returns {number | undefined}
   */
  nearest(key) {
    return this.has(key) ? key : this.list[Math.max(0, this.index(key) - 1)];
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
 * until the reader scrolls away, opens a card or selects text, and loads older pages as the reader nears the beginning.
 */
export class Feed {
  keys = new Keys();

  #session;
  #state;
  #label;
  #rows;
  #scroller;
  #placeholder;
  #failure = failureLine();
  #older = h("div", "feed-older", button("Load earlier", () => this.#loadOlder(), "link"), this.#failure.el);
  #latest = h("button", { type: "button", class: "button feed-latest", onclick: () => this.#toEnd() }, icon("down"), "Latest");
  #resizes = new ResizeObserver(() => this.schedule());
  #following = true;
  /** Set while the reader is using something in view, so that being at the end does not start the following again. */
  #held = false;
  /** @type {Place | undefined} Where the next draw must scroll to. */
  #goal;
  /** @type {{order: number, reveal: boolean} | undefined} */
  #selected;
  #top = 0;
  #frame = 0;
  #showsEnd = true;
  #loading = false;

  /**
   * @param {Context} context
   * @param {{label: string, kind: string, placeholder: HTMLElement, create: (key: number) => RowView}} options
   */
  constructor({ session, state }, { label, kind, placeholder, create }) {
    this.#session = session;
    this.#state = state;
    this.#label = label;
    this.#goal = state.get(`place ${label}`, /** @type {Place | undefined} */ (undefined));
    this.#following = !this.#goal;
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
    this.#resizes.observe(this.#rows.el);
    document.addEventListener("selectionchange", this.#selectionChanged);
  }

  get following() {
    return this.#following;
  }

  /** Redraws before the next paint. */
  schedule() {
    this.#frame ||= requestAnimationFrame(() => this.#draw());
  }

  follow() {
    this.#following = true;
    this.#held = false;
    this.#goal = undefined;
    this.schedule();
  }

  /**
   * Marks the element whose `data-order` is this, or none.
   * @param {number | undefined} order
   * @param {number} [key] If given, the row that holds the element, which is brought into view.
   */
  select(order, key) {
    this.#selected = order === undefined ? undefined : { order, reveal: key !== undefined };
    if (key !== undefined) {
      this.#hold();
      this.#goal = this.#rows.views.has(key) ? undefined : { key, offset: revealOffset };
    }
    this.schedule();
  }

  /** Drops every row. A place that is still to be restored is kept. */
  clear() {
    this.keys = new Keys();
    this.#rows.show([]);
    if (this.#goal) this.schedule();
    else this.follow();
  }

  close() {
    document.removeEventListener("selectionchange", this.#selectionChanged);
    this.#resizes.disconnect();
    cancelAnimationFrame(this.#frame);
    this.#frame = -1; // so that nothing schedules another
  }

  #draw() {
    this.#frame = 0;
    const { list } = this.keys;
    const scroller = this.#scroller;
    if (!this.#session.loaded) return;
    const awaited = Boolean(this.#goal && !this.keys.has(this.#goal.key) && this.#session.hasOlder);
    const goal = awaited ? undefined : this.#takeGoal();
    const anchor = goal ?? (this.#following ? undefined : this.#anchor());
    const above = anchor ? Math.floor((this.keys.index(anchor.key) - rowsAbove) / stride) * stride : 0;
    const start = Math.max(0, this.#following ? list.length - rowsShown : Math.min(above, list.length - rowsShown));
    const lacking = this.#rows.show(list.slice(start, start + rowsShown));
    this.#showsEnd = start + rowsShown >= list.length;
    this.#older.hidden = !this.#session.hasOlder || start > 0;
    this.#placeholder.hidden = list.length > 0 || this.#session.hasOlder;

    const anchored = anchor && this.#rows.views.get(anchor.key)?.el;
    if (this.#following) scroller.scrollTop = scroller.scrollHeight;
    else if (anchored && Math.abs(anchored.offsetTop - anchor.offset - scroller.scrollTop) >= 1) scroller.scrollTop = anchored.offsetTop - anchor.offset;
    this.#markSelected();
    this.#top = scroller.scrollTop;
    this.#following ||= !this.#held && !awaited && this.#showsEnd && this.#distanceToEnd() < 2;
    if (!awaited) this.#state.set(`place ${this.#label}`, this.#following ? undefined : this.#anchor());
    this.#latest.hidden = this.#showsEnd && this.#distanceToEnd() < nearEnd;

    const nearStart = start === 0 && scroller.scrollTop < scroller.clientHeight;
    if ((lacking || nearStart || awaited) && !this.#failure.el.textContent) this.#loadOlder();
  }

  #takeGoal() {
    const goal = this.#goal;
    const key = goal && this.keys.nearest(goal.key);
    this.#goal = undefined;
    return goal && key !== undefined ? { ...goal, key } : undefined;
  }

  #markSelected() {
    const selected = this.#selected;
    const el = selected && this.#rows.el.querySelector(`[data-order="${selected.order}"]`);
    const marked = this.#rows.el.querySelector("[aria-current]");
    if (marked && marked !== el) marked.ariaCurrent = null;
    if (el && el !== marked) el.ariaCurrent = "location";
    if (!el || !selected.reveal) return;
    selected.reveal = false;
    const top = el.getBoundingClientRect().top - this.#scroller.getBoundingClientRect().top;
    if (top < 0 || top > this.#scroller.clientHeight - 24) this.#scroller.scrollTop += top - Math.min(revealOffset, this.#scroller.clientHeight / 4);
  }

  /**
   * Returns the row that must stay where it is on the screen.
   * @returns {Place | undefined}
   */
  #anchor() {
    const { scrollTop, clientHeight } = this.#scroller;
    const visible = [...this.#rows.views]
      .map(([key, { el }]) => ({ key, el, top: el.offsetTop }))
      .filter(({ el, top }) => top + el.offsetHeight > scrollTop && top < scrollTop + clientHeight);
    // Old work that is still open comes with the head, so a page's rows may land below the first visible row.
    const parted = visible.findLast((row, i) => i > 0 && this.keys.index(row.key) > this.keys.index(visible[i - 1].key) + 1);
    const row = parted ?? visible.at(0);
    return row && { key: row.key, offset: row.top - scrollTop };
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
    else if (this.#showsEnd && this.#distanceToEnd() < nearEnd && !this.#hasSelection()) this.follow();
    this.#top = top;
    this.schedule();
  }

  /**
   * A card that the reader opens must stay under the pointer.
   * @param {MouseEvent} event
   */
  #clicked({ target }) {
    if (!(target instanceof Element && target.closest("summary, button"))) return;
    this.#hold();
    // The click has yet to toggle the card, so one that is open is being closed.
    if (target.closest("summary")?.closest("details")?.open) this.#held = false;
  }

  #hold() {
    this.#following = false;
    this.#held = true;
    this.schedule();
  }

  #hasSelection() {
    const selection = getSelection();
    return Boolean(selection && !selection.isCollapsed && this.#rows.el.contains(selection.anchorNode));
  }

  #selectionChanged = () => {
    if (this.#hasSelection()) this.#hold();
  };

  /** @param {KeyboardEvent} event */
  #pressed(event) {
    if (event.key !== "End" && event.key !== "Home") return;
    event.preventDefault();
    if (event.key === "End") return this.follow();
    this.#following = false;
    this.#goal = undefined;
    this.#rows.show(this.keys.list.slice(0, rowsShown));
    this.#scroller.scrollTop = this.#top = 0;
    this.schedule();
  }
}
