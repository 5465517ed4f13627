// A part's textFrom counts UTF-8 bytes, and JavaScript's strings count UTF-16 units.
/** @import { Part } from "../types/index.js" */

const encoder = new TextEncoder();
const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

/** @type {WeakMap<Part, number>} Where each part's text ends, so that appending never measures the text again. */
const ends = new WeakMap();

/** @param {Part} part */
function end(part) {
  return ends.get(part) ?? (part.textFrom ?? 0) + encoder.encode(part.text).length;
}

/**
 * Returns the part with more text at its end.
 * @param {Part} part
 * @param {string} text
 * @param {number} rev
 */
export function append(part, text, rev) {
  const longer = { ...part, text: part.text + text, rev };
  ends.set(longer, end(part) + encoder.encode(text).length);
  return longer;
}

/**
 * Returns the newer version of a part, with as much of its beginning as the older one supplies.
 * @param {Part | undefined} older
 * @param {Part} newer
 */
export function join(older, newer) {
  const start = older?.textFrom ?? 0;
  const from = newer.textFrom ?? 0;
  if (!older || from <= start) return newer;
  const have = end(older);
  if (have < from) return newer;
  const kept = have === from ? older.text : decoder.decode(encoder.encode(older.text).subarray(0, from - start));
  /** @type {Part} */
  const joined = { ...newer, text: kept + newer.text, textFrom: start };
  if (start === 0) delete joined.textFrom;
  ends.set(joined, end(newer));
  return joined;
}
