/** @import { Row } from "../types/index.js" */

/**
 * Table holds one list's rows by order. Writing a row takes constant time; sorting and copying wait for a reader.
 * @template {Row} R
 */
export class Table {
  /** @type {Map<number, R>} */
  #rows = new Map();
  #highest = -1;
  #sorted = true;
  /** @type {readonly R[] | undefined} */
  #list;
  /** @type {Map<number, R>} */
  #changed = new Map();

  /** @type {Set<number>} Older pages still have versions of these rows. */
  #withdrawn = new Set();

  /** @param {number} order */
  get(order) {
    return this.#rows.get(order);
  }

  /** @param {R} row */
  set(row) {
    if (this.#withdrawn.has(row.order)) return;
    if (row.order > this.#highest) this.#highest = row.order;
    else if (!this.#rows.has(row.order)) this.#sorted = false;
    this.#rows.set(row.order, row);
    this.#changed.set(row.order, row);
    this.#list = undefined;
  }

  /**
   * Removes a row for good, and returns whether it was there.
   * @param {number} order
   */
  withdraw(order) {
    this.#withdrawn.add(order);
    if (!this.#rows.delete(order)) return false;
    this.#changed.delete(order);
    this.#list = undefined;
    return true;
  }

  /** Returns the rows in order: the same array until one of them changes. */
  list() {
    if (!this.#sorted) {
      this.#rows = new Map([...this.#rows].sort((a, b) => a[0] - b[0]));
      this.#sorted = true;
    }
    return (this.#list ??= [...this.#rows.values()]);
  }

  /** Returns the rows that were written since the last call. */
  takeChanged() {
    const rows = [...this.#changed.values()];
    this.#changed.clear();
    return rows;
  }
}
