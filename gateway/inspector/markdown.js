// The Markdown that agents write, as DOM nodes. HTML stays text, images are never fetched, and only http links work.
/** @import { Child } from "./dom.js" */
import { h } from "./dom.js";

const deepest = 6;

const fence = /^(\s{0,8})(`{3,20}|~{3,20})([^`]*)$/;
const heading = /^ {0,3}(#{1,6}) +(.*)/;
const rule = /^ {0,3}(?:-{3,}|\*{3,}|_{3,}) *$/;
const quote = /^ {0,3}> ?/;
const bullet = /^( {0,3})([-*+]|\d{1,9}[.)]) +/;
const tableRule = /^ *(?:\| *)?:?-+:? *\|[-:| ]*$/;

// Every span is bounded, so that unclosed markers cannot make a long text cost its square.
const span = new RegExp(
  [
    /\\(?<escaped>[\\`*_~[\]|#<>])/,
    /(?<ticks>`{1,2})(?<code>[^`\n]{1,500})\k<ticks>/,
    /\*\*(?<strong>[^\s*][^\n]{0,500}?)\*\*/,
    /~~(?<struck>[^\s~][^\n]{0,500}?)~~/,
    /(?<![\w*])(?<em>[*_])(?<emphasis>[^\s*_](?:[^\n*]{0,300}?[^\s*_])?)\k<em>(?![\w*])/,
    /\[(?<label>[^[\]\n]{1,300})\]\((?<target>https?:\/\/[^\s()]{1,2000})\)/,
    /(?<url>https?:\/\/[^\s<>()"`]{0,2000}[^\s<>()"`.,;:!?'*])/,
  ].map((pattern) => pattern.source).join("|"),
  "g",
);

/** Markdown shows a text that grows. Blocks that can no longer change are kept, so a delta redraws only the end. */
export class Markdown {
  el = h("div", "prose");
  #settled = "";
  #settledBlocks = 0;

  /** @param {string} text */
  update(text) {
    if (!text.startsWith(this.#settled)) {
      this.#settled = "";
      this.#settledBlocks = 0;
    }
    while (this.el.childNodes.length > this.#settledBlocks) this.el.lastChild?.remove();
    const lines = text.slice(this.#settled.length).split("\n");
    const parsed = blocks(lines, 0);
    this.el.append(...parsed.map((block) => block.el));
    // A half-written last line may yet turn out to belong to the block before it.
    const firstOpen = parsed.at(-2);
    if (!firstOpen || parsed.length === 2) return;
    this.#settled += `${lines.slice(0, firstOpen.line).join("\n")}\n`;
    this.#settledBlocks += parsed.length - 2;
  }
}

/** @typedef {(lines: string[], at: number, depth: number) => [el: HTMLElement, next: number]} BlockReader */

/**
 * @param {string[]} source
 * @param {number} depth
 */
function blocks(source, depth) {
  const lines = source.map((line) => line.trimEnd());
  const found = [];
  for (let line = 0; line < lines.length; ) {
    if (lines[line] === "") {
      line++;
      continue;
    }
    const [el, next] = (readerAt(lines, line, depth) ?? paragraph)(lines, line, depth);
    found.push({ el, line });
    line = next;
  }
  return found;
}

/** @type {(lines: string[], at: number, depth: number) => BlockReader | undefined} */
function readerAt(lines, at, depth) {
  const line = lines[at];
  if (fence.test(line)) return codeBlock;
  if (heading.test(line)) return title;
  if (rule.test(line)) return () => [h("hr"), at + 1];
  if (line.includes("|") && tableRule.test(lines[at + 1] ?? "")) return table;
  if (depth < deepest && quote.test(line)) return quotation;
  if (depth < deepest && bullet.test(line)) return list;
  return undefined;
}

/**
 * Returns the first line from `at` on that fails the test.
 * @type {(lines: string[], at: number, test: (line: string, at: number) => unknown) => number}
 */
function skip(lines, at, test) {
  while (at < lines.length && test(lines[at], at)) at++;
  return at;
}

/** @type {(line: string, columns: number) => string} */
const outdent = (line, columns) => line.slice(Math.min(columns, line.length - line.trimStart().length));

/** @type {(lines: string[], depth: number) => HTMLElement[]} */
const nested = (lines, depth) => blocks(lines, depth + 1).map((block) => block.el);

/** @type {BlockReader} */
function paragraph(lines, at, depth) {
  const end = skip(lines, at + 1, (line, i) => line !== "" && !readerAt(lines, i, depth));
  return [h("p", "", ...inline(lines.slice(at, end).join("\n"))), end];
}

/** @type {BlockReader} */
function title(lines, at) {
  const [, hashes, text] = heading.exec(lines[at]) ?? [];
  return [h(hashes.length <= 2 ? "h3" : "h4", "", ...inline(text)), at + 1];
}

/** @type {BlockReader} */
function codeBlock(lines, at) {
  const [, indent, marker] = fence.exec(lines[at]) ?? [];
  const end = skip(lines, at + 1, (line) => !(line.trimStart().startsWith(marker) && /^[\s`~]+$/.test(line)));
  const text = lines.slice(at + 1, end).map((line) => outdent(line, indent.length)).join("\n");
  return [h("pre", { tabindex: 0 }, h("code", "", text)), end + 1];
}

/** @type {BlockReader} */
function quotation(lines, at, depth) {
  const end = skip(lines, at, (line) => quote.test(line));
  return [h("blockquote", "", ...nested(lines.slice(at, end).map((line) => line.replace(quote, "")), depth)), end];
}

/** @type {BlockReader} */
function list(lines, at, depth) {
  const numbered = (/** @type {string} */ line) => /^ *\d/.test(line);
  const ordered = numbered(lines[at]);
  const el = ordered ? h("ol", { start: parseInt(lines[at], 10) }) : h("ul");
  for (let match; (match = bullet.exec(lines[at] ?? "")) && numbered(lines[at]) === ordered; ) {
    const width = match[0].length;
    const indent = " ".repeat(match[1].length + 2);
    const end = skip(lines, at + 1, (line) => line === "" || line.startsWith(indent));
    const item = [lines[at].slice(width), ...lines.slice(at + 1, end).map((line) => outdent(line, width))];
    el.append(h("li", "", ...nested(item, depth)));
    at = end;
  }
  return [el, at];
}

/** @type {BlockReader} */
function table(lines, at) {
  const end = skip(lines, at + 2, (line) => line.includes("|"));
  /** @type {(tag: "th" | "td", line: string) => HTMLElement} */
  const row = (tag, line) => {
    const cells = line.trim().replace(/^\||\|$/g, "").split(/(?<!\\)\|/);
    return h("tr", "", ...cells.map((cell) => h(tag, "", ...inline(cell.trim()))));
  };
  const body = lines.slice(at + 2, end).map((line) => row("td", line));
  return [h("div", "prose-table", h("table", "", h("thead", "", row("th", lines[at])), h("tbody", "", ...body))), end];
}

/**
 * @param {string} text
 * @returns {Child[]}
 */
function inline(text, depth = 0) {
  if (depth === deepest) return [text];
  /** @type {Child[]} */
  const nodes = [];
  let at = 0;
  for (const match of text.matchAll(span)) {
    nodes.push(text.slice(at, match.index), styled(match.groups ?? {}, depth + 1));
    at = match.index + match[0].length;
  }
  return [...nodes, text.slice(at)];
}

/** @type {(groups: Record<string, string>, depth: number) => Child} */
function styled({ escaped, code, strong, struck, emphasis, label, target, url }, depth) {
  if (escaped) return escaped;
  if (code) return h("code", "", code);
  if (strong) return h("strong", "", ...inline(strong, depth));
  if (struck) return h("del", "", ...inline(struck, depth));
  if (emphasis) return h("em", "", ...inline(emphasis, depth));
  return h("a", { href: target ?? url, title: target, target: "_blank", rel: "noopener noreferrer" }, label ?? url);
}
