// Parses the text of a block: emphasis, code and links as CommonMark describes them, and GitHub's strikethrough and bare
// addresses. HTML is ordinary text here.
/** @import { Definitions, Target } from "./links.js" */
import { escapePattern, inlineTarget, labelKey, labelPattern, matchAt, unescape } from "./links.js";

/** @typedef {string | {tag: "em" | "strong" | "del" | "code" | "br" | "a" | "img", children: Inline[], target?: Target}} Inline */
/** @typedef {{char: string, length: number, left: number, opens: boolean, closes: boolean}} Run Of `*`, `_` or `~`. */

// These bound how deeply spans nest, and how far a closing marker looks for its opening one.
const maxRun = 16;
const maxOpen = 32;

const special = /[\\&`*_~[\]<\n]|!\[|(?<![\p{L}\p{N}])(?:https?:\/\/|www\.)/giu;
const markerRun = /`+|\*+|_+|~+/y;
const autolink = /<([a-zA-Z][a-zA-Z\d+.-]{1,31}:[^\s<>]{0,4000})>|<([\w.!#$%&'*+/=?^`{|}~-]{1,200}@[a-zA-Z\d](?:[a-zA-Z\d.-]{0,200}[a-zA-Z\d])?)>/y;
const bareAddress = /(?:https?:\/\/|www\.)[\p{L}\p{N}][^\s<]{0,4000}/iuy;

class Parser {
  /** @type {(Inline | Run)[]} */
  #nodes = [];
  /** @type {{node: number, textStart: number, image: boolean, active: boolean}[]} The brackets that are still open. */
  #brackets = [];
  /** @type {Set<number>} The lengths of the backtick runs that are known to have no closing one. */
  #unclosed = new Set();
  #at = 0;
  #text;
  #definitions;

  /**
   * @param {string} text
   * @param {Definitions} definitions
   */
  constructor(text, definitions) {
    this.#text = text;
    this.#definitions = definitions;
  }

  parse() {
    const text = this.#text;
    for (let found; (found = matchAt(special, text, this.#at)); ) {
      const plain = text.slice(this.#at, found.index);
      this.#at = found.index;
      if (found[0] === "\n") {
        let end = plain.length;
        while (plain[end - 1] === " ") end--;
        this.#nodes.push(plain.slice(0, end));
        this.#emit(plain.length - end >= 2 ? { tag: "br", children: [] } : "\n", 1);
      } else {
        this.#nodes.push(plain);
        if (!this.#read(found[0])) this.#emit(found[0], found[0].length);
      }
    }
    return emphasise([...this.#nodes, text.slice(this.#at)]);
  }

  /** @type {(node: Inline | Run, length: number) => true} */
  #emit(node, length) {
    this.#nodes.push(node);
    this.#at += length;
    return true;
  }

  /**
   * Reads what begins with a special character. It returns false if that is only text.
   * @param {string} start
   */
  #read(start) {
    const [text, at] = [this.#text, this.#at];
    if (start === "\\" && text[at + 1] === "\n") return this.#emit({ tag: "br", children: [] }, 2);
    if (start === "\\" || start === "&") {
      const [escape] = matchAt(escapePattern, text, at) ?? [];
      return escape && this.#emit(unescape(escape), escape.length);
    }
    if (start === "[" || start === "![") {
      this.#brackets.push({ node: this.#nodes.length, textStart: at + start.length, image: start !== "[", active: true });
      if (this.#brackets.length > maxOpen) this.#brackets.shift();
      return false;
    }
    if (start === "]") return this.#closeBracket();
    if (start === "<") {
      const [whole, url, email] = matchAt(autolink, text, at) ?? [];
      return whole && this.#emit({ tag: "a", children: [url ?? email], target: { url: url ?? `mailto:${email}` } }, whole.length);
    }
    const [run] = matchAt(markerRun, text, at) ?? [];
    if (run) return start === "`" ? this.#codeSpan(run) : this.#emit(delimiter(text, at, run), run.length);
    const address = this.#brackets.length === 0 && trimAddress(matchAt(bareAddress, text, at)?.[0] ?? "");
    return address && this.#emit({ tag: "a", children: [address], target: { url: address.replace(/^(?=www)/i, "http://") } }, address.length);
  }

  /** @param {string} ticks */
  #codeSpan(ticks) {
    const start = this.#at + ticks.length;
    const close = !this.#unclosed.has(ticks.length) && matchAt(new RegExp(`(?<!\`)${ticks}(?!\`)`, "g"), this.#text, start);
    if (!close) {
      this.#unclosed.add(ticks.length);
      return this.#emit(ticks, ticks.length);
    }
    const code = this.#text.slice(start, close.index).replaceAll("\n", " ");
    const padded = code.startsWith(" ") && code.endsWith(" ") && /[^ ]/.test(code);
    return this.#emit({ tag: "code", children: [padded ? code.slice(1, -1) : code] }, code.length + 2 * ticks.length);
  }

  #closeBracket() {
    const bracket = this.#brackets.pop();
    const target = bracket?.active && (inlineTarget(this.#text, this.#at + 1) ?? this.#reference(bracket.textStart));
    if (!target) return false;
    const children = emphasise(this.#nodes.splice(bracket.node).slice(1));
    // A link cannot hold another one.
    if (!bracket.image) for (const outer of this.#brackets) outer.active &&= outer.image;
    return this.#emit(bracket.image ? { tag: "img", children: [plainText(children)], target } : { tag: "a", children, target }, target.end - this.#at);
  }

  /** @param {number} textStart */
  #reference(textStart) {
    const [whole = "", label] = matchAt(labelPattern, this.#text, this.#at + 1) ?? [];
    const target = (label || this.#at - textStart < 1000) && this.#definitions.get(labelKey(label || this.#text.slice(textStart, this.#at)));
    return target && { ...target, end: this.#at + 1 + whole.length };
  }
}

/**
 * Decides from its neighbours whether a run of markers may open or close a span.
 * @type {(text: string, at: number, run: string) => Run | string}
 */
function delimiter(text, at, { 0: char, length }) {
  if (length > (char === "~" ? 2 : maxRun)) return char.repeat(length);
  const [before, after] = [[...text.slice(Math.max(0, at - 2), at)].pop(), [...text.slice(at + length, at + length + 2)][0]]
    .map((neighbour = " ") => (/\s/.test(neighbour) ? "space" : /[\p{P}\p{S}]/u.test(neighbour) ? "punctuation" : "word"));
  const leftFlanking = after === "word" || (after === "punctuation" && before !== "word");
  const rightFlanking = before === "word" || (before === "punctuation" && after !== "word");
  return {
    char, length, left: length,
    opens: leftFlanking && (char !== "_" || before !== "word"),
    closes: rightFlanking && (char !== "_" || after !== "word"),
  };
}

/** @type {(opener: Run, closer: Run) => boolean} */
function pairs(opener, closer) {
  if (opener.char !== closer.char) return false;
  if (opener.char === "~") return opener.length === closer.length;
  // This is CommonMark's "rule of three", which keeps *a**b**c* from closing at the first pair.
  return !(opener.closes || closer.opens) || (opener.length + closer.length) % 3 !== 0 || closer.length % 3 === 0;
}

/**
 * Pairs runs of markers into spans. Markers that are left over stay as text.
 * @param {(Inline | Run)[]} nodes
 */
function emphasise(nodes) {
  /** @type {Inline[]} */
  const done = [];
  /** @type {{run: Run, at: number}[]} */
  const openers = [];
  for (const node of nodes) {
    if (typeof node === "string" || "tag" in node) {
      done.push(node);
      continue;
    }
    for (let i; node.closes && node.left > 0 && (i = openers.findLastIndex(({ run }) => pairs(run, node))) >= 0; ) {
      const { run, at } = openers[i];
      const used = Math.min(2, run.left, node.left);
      run.left -= used;
      node.left -= used;
      done[at] = run.char.repeat(run.left);
      const children = done.splice(at + 1);
      done.push({ tag: run.char === "~" ? "del" : used === 2 ? "strong" : "em", children });
      openers.length = run.left > 0 ? i + 1 : i;
    }
    if (node.opens && node.left > 0 && openers.push({ run: node, at: done.length }) > maxOpen) openers.shift();
    done.push(node.char.repeat(node.left));
  }
  return done;
}

/**
 * Removes the punctuation of the surrounding sentence from the end of a bare address.
 * @param {string} address
 */
function trimAddress(address) {
  let unopened = address.split(")").length - address.split("(").length;
  let end = address.length;
  for (; end > 0; end--) {
    if (address[end - 1] === ")" ? unopened-- <= 0 : !`?!.,:;*_~'"`.includes(address[end - 1])) break;
  }
  const trimmed = address.slice(0, end);
  return address[end] === ";" ? trimmed.replace(/&[a-z]+$/i, "") : trimmed;
}

/** @type {(nodes: Inline[]) => string} */
const plainText = (nodes) => nodes.map((node) => (typeof node === "string" ? node : plainText(node.children))).join("");

/** @type {(text: string, definitions: Definitions) => Inline[]} */
export const parseInlines = (text, definitions) => new Parser(text, definitions).parse();
