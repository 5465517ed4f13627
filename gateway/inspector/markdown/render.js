// Shows Markdown as DOM nodes. HTML stays text, images are never fetched, and only web and mail links work.
/** @import { Child } from "../dom.js" */
/** @import { Block } from "./blocks.js" */
/** @import { Inline } from "./inlines.js" */
/** @import { Definitions } from "./links.js" */
import { h, patchFrom } from "../dom.js";
import { cells, isTight, parseBlocks } from "./blocks.js";
import { parseInlines } from "./inlines.js";

/** The most new text that is formatted in one task. The rest of a long text follows in later ones. */
const sliceChars = 12_000;

/** Markdown shows a text that grows. Blocks that can no longer change are left alone, so a delta redraws only the end. */
export class Markdown {
  el = h("div", "prose");
  #text = "";
  /** How much of the text is shown. */
  #shown = 0;
  /** The start of the text whose blocks are final, the number of their elements, and the links that they define. */
  #settled = { text: "", elements: 0, definitions: /** @type {Definitions} */ (new Map()) };
  /** @type {Definitions} Those of all that is shown. */
  #definitions = new Map();
  #timer = 0;

  /** @param {string} text */
  update(text) {
    this.#text = text;
    if (!text.startsWith(this.#settled.text)) this.#unsettle();
    this.#draw();
  }

  #unsettle() {
    this.#settled = { text: "", elements: 0, definitions: new Map() };
  }

  #draw() {
    clearTimeout(this.#timer);
    this.#shown = Math.min(this.#text.length, this.#shown + sliceChars);
    if (this.#shown < this.#text.length) this.#timer = setTimeout(() => this.#draw());
    let { lines, blocks, definitions } = this.#parseUnsettled();
    // A definition can turn text far above it into a link.
    if (JSON.stringify([...definitions]) !== JSON.stringify([...this.#definitions])) {
      this.#unsettle();
      ({ lines, blocks, definitions } = this.#parseUnsettled());
    }
    this.#definitions = definitions;
    const settled = this.#settled;
    const rendered = blocks.map((block) => render(block, definitions));
    patchFrom(this.el, settled.elements, rendered.flat());

    // A half-written last line may yet turn out to belong to the block before it.
    if (blocks.length <= 2) return;
    const final = lines.slice(0, blocks[blocks.length - 2].first);
    if (definitions.size > settled.definitions.size) parseBlocks(final, settled.definitions);
    settled.text += `${final.join("\n")}\n`;
    settled.elements += rendered.slice(0, -2).flat().length;
  }

  #parseUnsettled() {
    const lines = this.#text.slice(this.#settled.text.length, this.#shown).replace(/\n$/, "").split("\n");
    const definitions = new Map(this.#settled.definitions);
    return { lines, definitions, blocks: parseBlocks(lines, definitions) };
  }
}

/**
 * @param {Block} block
 * @param {Definitions} definitions
 * @returns {HTMLElement[]} At most one.
 */
function render(block, definitions) {
  const { type, lines, children, level = 1, start, align = [] } = block;
  const inline = (/** @type {string} */ text) => parseInlines(text.trim(), definitions).map((node) => span(node));
  switch (type) {
    case "paragraph":
      return lines.length > 0 ? [h("p", "", inline(lines.join("\n")))] : [];
    case "heading":
      // The page's own headings take the first two levels.
      return [h(level <= 2 ? "h3" : "h4", { "data-level": level }, inline(lines.join("\n")))];
    case "code":
      return [h("pre", { tabindex: 0 }, h("code", "", lines.map((line) => `${line}\n`).join("")))];
    case "quote":
      return [h("blockquote", "", children.flatMap((child) => render(child, definitions)))];
    case "list":
      return [h(start === undefined ? "ul" : "ol", { class: isTight(block) && "tight", start: start !== 1 && start },
        children.map((child) => item(child, definitions)))];
    case "table": {
      const [head, ...body] = lines.map(cells).map((row, i) =>
        h("tr", "", align.map((side, column) => h(i === 0 ? "th" : "td", { align: side }, inline(row[column] ?? "")))));
      return [h("div", { class: "prose-table", tabindex: 0 }, h("table", "", h("thead", "", head), body.length > 0 && h("tbody", "", body)))];
    }
    default:
      return [h("hr")];
  }
}

/** @type {(item: Block, definitions: Definitions) => HTMLElement} */
function item({ children }, definitions) {
  const [first] = children;
  const task = first?.type === "paragraph" && /^\[([ xX])\](?=[ \t]+\S)/.exec(first.lines[0] ?? "");
  if (task) first.lines[0] = first.lines[0].slice(task[0].length);
  const content = children.flatMap((child) => render(child, definitions));
  if (task) content[0].prepend(h("input", { type: "checkbox", disabled: true, checked: task[1] !== " ", "aria-label": "Done" }), " ");
  return h("li", "", content);
}

/** @type {(node: Inline, inLink?: boolean) => Child} */
function span(node, inLink = false) {
  if (typeof node === "string") return node;
  const { tag, target } = node;
  const children = node.children.map((child) => span(child, inLink || Boolean(target)));
  if (!target) return h(tag, "", children);
  const label = tag === "img" ? [`Image: ${children[0] || target.url}`] : children;
  if (inLink || !/^(?:https?:\/\/|mailto:)/i.test(target.url)) return h("span", { class: "inert-link", title: target.url }, label);
  return h("a", { href: target.url, title: target.title, target: "_blank", rel: "noopener noreferrer" }, label);
}
