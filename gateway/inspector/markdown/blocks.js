// Splits Markdown into blocks, as CommonMark and GitHub's tables describe them. HTML blocks are ordinary paragraphs here.
/** @import { Definitions } from "./links.js" */
import { takeDefinitions } from "./links.js";

/**
 * @typedef {object} Block
 * @property {"document" | "quote" | "list" | "item" | "paragraph" | "heading" | "code" | "rule" | "table"} type
 * @property {number} first The number of its first line.
 * @property {number} last The number of its last line that is not blank.
 * @property {Block[]} children
 * @property {string[]} lines
 * @property {string} [marker] A list's bullet or delimiter, or a code block's fence.
 * @property {number} [indent] The columns that an item or a fenced code block removes from its lines.
 * @property {number} [level] Of a heading.
 * @property {number} [start] The first number of an ordered list.
 * @property {(string | undefined)[]} [align] Of each of a table's columns.
 */

// These bound what a text can make the page build.
const maxDepth = 40;
const maxColumns = 100;

/** Line is what remains of a line after the markers of its containers. A tab reaches the next multiple of four columns. */
class Line {
  #column = 0;

  /** @param {string} text */
  constructor(text) {
    this.rest = text;
  }

  get content() {
    return this.rest.replace(/^[ \t]+/, "");
  }

  get indent() {
    let column = this.#column;
    for (let i = 0; this.rest[i] === " " || this.rest[i] === "\t"; i++) column += this.rest[i] === " " ? 1 : 4 - (column % 4);
    return column - this.#column;
  }

  /** @param {number} columns The most white space to remove. */
  outdent(columns) {
    const goal = this.#column + Math.min(columns, this.indent);
    let i = 0;
    while (this.#column < goal) this.#column += this.rest[i++] === " " ? 1 : 4 - (this.#column % 4);
    this.rest = " ".repeat(this.#column - goal) + this.rest.slice(i);
    this.#column = goal;
  }

  /** @param {number} length Of the marker that follows the indentation. */
  takeMarker(length) {
    this.outdent(Infinity);
    this.rest = this.rest.slice(length);
    this.#column += length;
  }

  takeQuoteMarker() {
    if (this.indent >= 4 || !this.content.startsWith(">")) return false;
    this.takeMarker(1);
    this.outdent(1);
    return true;
  }
}

/**
 * Reports whether a line stays within an open block, and removes that block's marker or indentation from it.
 * @param {Block} block
 * @param {Line} line
 */
function continues({ type, marker, indent = 4, children }, line) {
  const blank = line.content === "";
  if (type === "quote") return line.takeQuoteMarker();
  if (type === "paragraph" || type === "table") return !blank;
  if (type === "list" || marker) return true;
  if (blank ? type === "item" && children.length === 0 : line.indent < indent) return false;
  line.outdent(indent);
  return true;
}

class Parser {
  /** @type {Block} */
  document = { type: "document", first: 0, last: 0, children: [], lines: [] };
  /** The blocks that a next line may continue, the outermost first. */
  #open = [this.document];
  /** How many of those the current line continues. */
  #matched = 1;
  #number = -1;
  #definitions;

  /** @param {Definitions} definitions */
  constructor(definitions) {
    this.#definitions = definitions;
  }

  get #container() {
    return this.#open[this.#matched - 1];
  }

  get #tip() {
    return this.#open[this.#open.length - 1];
  }

  /** @param {Line} line */
  read(line) {
    const open = this.#open;
    this.#number++;
    for (this.#matched = 1; this.#matched < open.length && continues(open[this.#matched], line); ) this.#matched++;
    // A line with nothing but quote markers belongs to those quotes, and is blank for the blocks inside them.
    const blank = line.content === "" && !(this.#container.type === "code" && this.#container.marker);
    if (this.#container.type === "code") this.#readCode(line);
    else if (blank) this.#closeUnmatched();
    else this.#readText(line);
    const reached = blank ? open.findLastIndex((block) => block.type === "quote") + 1 : open.length;
    for (let i = 0; i < reached; i++) open[i].last = this.#number;
  }

  end() {
    this.#matched = 1;
    this.#closeUnmatched();
  }

  /** @param {Line} line */
  #readCode(line) {
    const code = this.#container;
    const fence = line.indent < 4 && /^(`+|~+)[ \t]*$/.exec(line.content);
    if (code.marker && fence && fence[1].startsWith(code.marker)) return this.#finish();
    if (code.marker) line.outdent(code.indent ?? 0);
    code.lines.push(line.rest);
  }

  /** @param {Line} line */
  #readText(line) {
    while (line.indent < 4) {
      if (this.#startLeaf(line)) return;
      if (this.#matched >= maxDepth) break;
      if (line.takeQuoteMarker()) this.#add("quote");
      else if (!this.#startItem(line)) break;
    }
    if (line.content === "" || (line.indent < 4 && this.#startTable(line.content))) return;
    // A paragraph goes on even in a line that leaves out the markers of its containers.
    if (this.#tip.type === "paragraph" || (this.#container.type === "table" && line.indent < 4)) {
      this.#tip.lines.push(line.content);
    } else if (line.indent >= 4) {
      line.outdent(4);
      this.#add("code", { lines: [line.rest] });
    } else {
      this.#add("paragraph", { lines: [line.content] });
    }
  }

  /** @param {Line} line */
  #startLeaf({ content, indent }) {
    const [, fence] = /^(`{3,}(?=[^`]*$)|~{3,})/.exec(content) ?? [];
    if (fence) return Boolean(this.#add("code", { marker: fence, indent }));
    const container = this.#container;
    const [, hashes] = /^(#{1,6})(?:[ \t]|$)/.exec(content) ?? [];
    const underlines = container.type === "paragraph" && /^(=+|-+)[ \t]*$/.test(content);
    if (underlines) container.lines = takeDefinitions(container.lines, this.#definitions);
    if (hashes) {
      this.#add("heading", { level: hashes.length, lines: [content.slice(hashes.length).trimEnd().replace(/[ \t]#+$/, "")] });
    } else if (underlines && container.lines.length > 0) {
      Object.assign(container, { type: "heading", level: content[0] === "=" ? 1 : 2 });
    } else if (/^(?:\*{3,}|-{3,}|_{3,})$/.test(content.replace(/[ \t]/g, ""))) {
      this.#add("rule");
    } else {
      return false;
    }
    this.#finish();
    return true;
  }

  /** @param {Line} line */
  #startItem(line) {
    const { content, indent } = line;
    const [whole, digits] = /^(?:[-+*]|(\d{1,9})[.)])(?=[ \t]|$)/.exec(content) ?? [];
    if (!whole) return false;
    const empty = /^[ \t]*$/.test(content.slice(whole.length));
    if (this.#container.type === "paragraph" && (empty || (digits && Number(digits) !== 1))) return false;
    line.takeMarker(whole.length);
    const gap = empty || line.indent > 4 ? 1 : line.indent;
    line.outdent(gap);
    const marker = whole.slice(-1);
    if (this.#container.marker !== marker) this.#add("list", { marker, start: digits ? Number(digits) : undefined });
    this.#add("item", { indent: indent + whole.length + gap });
    return true;
  }

  /** @param {string} content */
  #startTable(content) {
    const paragraph = this.#container;
    if (paragraph.type !== "paragraph" || !/^[-:|][-:| \t]*$/.test(content)) return false;
    const rules = cells(content);
    const header = paragraph.lines.at(-1) ?? "";
    if (rules.length > maxColumns || rules.length !== cells(header).length || !rules.every((rule) => /^:?-+:?$/.test(rule))) return false;
    paragraph.lines.pop();
    if (paragraph.lines.length === 0) this.#open[this.#matched - 2].children.pop();
    const align = rules.map((rule) => (rule.endsWith(":") ? (rule[0] === ":" ? "center" : "right") : rule[0] === ":" ? "left" : undefined));
    this.#add("table", { first: this.#number - 1, lines: [header], align });
    return true;
  }

  /** @type {(type: Block["type"], fields?: Partial<Block>) => Block} */
  #add(type, fields) {
    const holders = type === "item" ? ["list"] : ["document", "quote", "item"];
    while (!holders.includes(this.#container.type)) this.#matched--;
    this.#closeUnmatched();
    const block = { type, first: this.#number, last: this.#number, children: [], lines: [], ...fields };
    this.#container.children.push(block);
    this.#matched = this.#open.push(block);
    return block;
  }

  /** Closes the innermost block, whose last line is the current one. */
  #finish() {
    this.#container.last = this.#number;
    this.#matched--;
    this.#closeUnmatched();
  }

  #closeUnmatched() {
    for (const block of this.#open.splice(this.#matched)) {
      if (block.type === "paragraph") block.lines = takeDefinitions(block.lines, this.#definitions);
      if (block.type === "code" && !block.marker) block.lines.length = block.last - block.first + 1;
    }
  }
}

/**
 * Returns the outermost blocks of some lines, and adds their link definitions to those that are known.
 * @param {string[]} lines
 * @param {Definitions} definitions
 */
export function parseBlocks(lines, definitions) {
  const parser = new Parser(definitions);
  for (const line of lines) parser.read(new Line(line.replace(/\r$/, "")));
  parser.end();
  return parser.document.children;
}

/**
 * Splits a table's row. An escaped pipe is a pipe, even inside a code span.
 * @param {string} row
 */
export function cells(row) {
  return row.trim().replace(/^\||(?<!\\)\|$/g, "").split(/(?<!\\)\|/).map((cell) => cell.trim().replaceAll("\\|", "|"));
}

/**
 * Reports whether a list has no blank line between its items, or between the blocks of one item.
 * @param {Block} list
 */
export function isTight(list) {
  return [list, ...list.children].every(({ children }) => children.every((block, i) => i === 0 || block.first <= children[i - 1].last + 1));
}
