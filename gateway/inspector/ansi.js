// Text that was written for a terminal.
/* eslint-disable no-control-regex -- Control characters are what this file is about. */
/** @import { Child } from "./dom.js" */
import { h } from "./dom.js";

/** A control sequence, an operating system command such as a window title, or a short escape. */
const sequence = /\x1b(?:\[([0-?]*)[ -/]*([@-~])|\][^\x07\x1b]{0,2000}(?:\x07|\x1b\\)|[ -/]*[0-~])/g;
const colours = ["grey", "red", "green", "yellow", "blue", "magenta", "cyan", "grey"];

/** @param {string} text */
export const withoutAnsi = (text) => text.replace(sequence, "");

/**
 * Replaces the characters that would be invisible, or would reorder the text, with signs for them. A person who approves a
 * command must see all of it.
 * @param {string} text
 */
export function visibleControls(text) {
  return text.replace(/[\0-\x08\x0b\x0c\x0e-\x1f\u202a-\u202e\u2066-\u2069]|\r(?!\n)/g, (char) => {
    const point = char.charCodeAt(0);
    return point < 0x20 ? String.fromCharCode(0x2400 + point) : `<U+${point.toString(16).toUpperCase()}>`;
  });
}

/**
 * Shows a program's output with its bold text and the eight basic colours. Other sequences are dropped.
 * @param {string} text
 */
export function ansi(text) {
  /** @type {Child[]} */
  const nodes = [];
  const style = { colour: "", bold: false };
  let at = 0;
  const show = (/** @type {number} */ end) => {
    const plain = visibleControls(text.slice(at, end).replace(/\r\n?/g, "\n"));
    const classes = [style.colour && `ansi-${style.colour}`, style.bold && "ansi-bold"].filter(Boolean).join(" ");
    nodes.push(plain && classes ? h("span", classes, plain) : plain);
  };
  for (const { 0: whole, 1: parameters, 2: command, index } of text.matchAll(sequence)) {
    show(index);
    at = index + whole.length;
    if (command === "m") restyle(style, parameters.split(";").map((parameter) => (parameter.includes(":") ? -1 : Number(parameter))));
  }
  show(text.length);
  return nodes;
}

/** @type {(style: {colour: string, bold: boolean}, codes: number[]) => void} */
function restyle(style, codes) {
  for (let i = 0; i < codes.length; i++) {
    const code = codes[i];
    if (code === 0 || code === 1 || code === 22) style.bold = code === 1;
    if (code === 0 || code === 38 || code === 39) style.colour = "";
    if ((code >= 30 && code <= 37) || (code >= 90 && code <= 97)) style.colour = colours[code % 10];
    // The numbers that follow give a colour from a larger palette.
    if (code === 38 || code === 48) i += codes[i + 1] === 5 ? 2 : 4;
  }
}
