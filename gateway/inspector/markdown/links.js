// The parts of a Markdown link: its label, destination and title. Every pattern is bounded, so that unclosed brackets
// cannot make a long text cost its square.

/** @typedef {{url: string, title?: string}} Target */
/** @typedef {Map<string, Target>} Definitions By `labelKey`. */

export const labelPattern = /\[((?:[^\\[\]]|\\[^]){0,999})\]/y;
export const escapePattern = /\\([!-/:-@[-`{-~])|&(?:#(\d{1,7})|#[xX]([\da-fA-F]{1,6})|(\w{2,8}));/y;
const escapes = new RegExp(escapePattern, "g");
const space = /[ \t]*\n?[ \t]*/y;
const lineEnd = /[ \t]*(?:\n|$)/y;
const bracketed = /<((?:[^\\<>\n]|\\.){0,4000})>/y;
const quoted = /"((?:[^\\"]|\\[^]){0,2000})"|'((?:[^\\']|\\[^]){0,2000})'|\(((?:[^\\()]|\\[^]){0,2000})\)/y;

/** The named characters that turn up in prose. HTML has two thousand more, which stay as they were written. */
const entities = new Map(Object.entries({
  amp: "&", lt: "<", gt: ">", quot: '"', apos: "'", nbsp: "\u00a0", copy: "©", reg: "®", trade: "™", deg: "°", plusmn: "±",
  times: "×", divide: "÷", middot: "·", bull: "•", hellip: "…", ndash: "–", mdash: "—", lsquo: "‘", rsquo: "’", ldquo: "“",
  rdquo: "”", laquo: "«", raquo: "»", larr: "←", rarr: "→", uarr: "↑", darr: "↓", le: "≤", ge: "≥", ne: "≠", euro: "€",
  pound: "£", yen: "¥", sect: "§", auml: "ä", ouml: "ö", uuml: "ü", szlig: "ß", eacute: "é",
}));

/**
 * Matches a sticky pattern at a position.
 * @type {(pattern: RegExp, text: string, at: number) => RegExpExecArray | null}
 */
export function matchAt(pattern, text, at) {
  pattern.lastIndex = at;
  return pattern.exec(text);
}

/** @type {(text: string, at: number) => number} */
const skipSpace = (text, at) => at + (matchAt(space, text, at)?.[0].length ?? 0);

/**
 * Resolves backslash escapes and character references.
 * @param {string} text
 */
export function unescape(text) {
  return text.replace(escapes, (whole, escaped, decimal, hex, name) => {
    if (escaped || name) return escaped ?? entities.get(name) ?? whole;
    const point = decimal ? Number(decimal) : parseInt(hex, 16);
    return point === 0 || point > 0x10ffff || (point >= 0xd800 && point <= 0xdfff) ? "\ufffd" : String.fromCodePoint(point);
  });
}

/** @param {string} label */
export const labelKey = (label) => label.trim().replace(/\s+/g, " ").toLowerCase().toUpperCase();

/** @type {(text: string, start: number) => {url: string, end: number} | undefined} */
function destination(text, start) {
  if (text[start] === "<") {
    const match = matchAt(bracketed, text, start);
    return match ? { url: unescape(match[1]), end: start + match[0].length } : undefined;
  }
  let [end, depth] = [start, 0];
  for (; text[end] > " " && depth <= 32; end++) {
    if (text[end] === "\\" && text[end + 1] > " ") end++;
    else if (text[end] === "(") depth++;
    else if (text[end] === ")" && depth === 0) break;
    else if (text[end] === ")") depth--;
  }
  return depth === 0 ? { url: unescape(text.slice(start, end)), end } : undefined;
}

/** @type {(text: string, destinationEnd: number) => {title: string, end: number} | undefined} */
function title(text, destinationEnd) {
  const start = skipSpace(text, destinationEnd);
  const match = start > destinationEnd && matchAt(quoted, text, start);
  return match ? { title: unescape(match[1] ?? match[2] ?? match[3]), end: start + match[0].length } : undefined;
}

/**
 * Reads the `(destination "title")` that follows a link's text.
 * @type {(text: string, at: number) => Target & {end: number} | undefined}
 */
export function inlineTarget(text, at) {
  const where = text[at] === "(" && destination(text, skipSpace(text, at + 1));
  if (!where) return undefined;
  const target = { ...where, ...title(text, where.end) };
  const close = skipSpace(text, target.end);
  return text[close] === ")" ? { ...target, end: close + 1 } : undefined;
}

/**
 * Records the definitions with which a paragraph starts, and returns its other lines.
 * @param {string[]} lines
 * @param {Definitions} definitions
 */
export function takeDefinitions(lines, definitions) {
  if (!lines[0]?.startsWith("[")) return lines;
  const text = lines.join("\n");
  let at = 0;
  for (let label; (label = matchAt(labelPattern, text, at)) && text[at + label[0].length] === ":"; ) {
    const key = labelKey(label[1]);
    const start = skipSpace(text, at + label[0].length + 1);
    const where = destination(text, start);
    if (!key || !where || where.end === start) break;
    const target = [{ ...where, ...title(text, where.end) }, where].find(({ end }) => matchAt(lineEnd, text, end));
    if (!target) break;
    if (!definitions.has(key)) definitions.set(key, { url: target.url, title: /** @type {Target} */ (target).title });
    at = target.end + (matchAt(lineEnd, text, target.end)?.[0].length ?? 0);
  }
  return at < text.length ? text.slice(at).split("\n") : [];
}
