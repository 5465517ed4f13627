/** @import { Json, Session, Tool } from "../../js/types/index.js" */
/** @import { RowView } from "./feed.js" */
/** @import { Context } from "./session.js" */
import { ansi } from "./ansi.js";
import { attachmentsView } from "./attachments.js";
import { fill, h, onChange, patch } from "./dom.js";
import * as format from "./format.js";
import { icon } from "./icons.js";
import { button, code, failureLine, mark, tone } from "./widgets.js";

/** The arguments that say most about a call, the best first. */
const telling = ["command", "pattern", "query", "file_path", "path", "url", "description", "prompt"];

// A preview is JSON that was cut short, so it is searched and not parsed.
const stringStart = /"((?:[^"\\]|\\u[\da-fA-F]{4}|\\["\\/bfnrt])*)/.source;
const tellingInPreview = new RegExp(`"(?:${telling.join("|")})": ?${stringStart}`);
const textInPreview = new RegExp(`^\\[\\{(?:"type":"text",)?"text":${stringStart}`);

/** @type {(pattern: RegExp, preview: string) => string} */
function fromPreview(pattern, preview) {
  const [, literal] = pattern.exec(preview) ?? [];
  return literal === undefined ? preview : JSON.parse(`"${literal.replace(/[^ -\uffff]/g, " ")}"`);
}

/**
 * @param {Context} context
 * @param {number} order
 * @returns {RowView}
 */
export function toolView({ session, state }, order) {
  const summary = h("summary");
  const values = toolValues(session, order);
  const card = state.keepOpen(h("details", { class: "card", ontoggle: () => void update() }, summary, values.el), `tool ${order}`, false);

  const draw = onChange((/** @type {Tool | undefined} */ tool) => {
    if (!tool) return patch(summary, h("span", "card-name", session.row("messages", order)?.text || "Tool call"));
    const note = tool.status === "completed" ? format.took(tool) : (tool.status === "running" && tool.progress) || tool.status;
    return patch(summary,
      mark(tool.status),
      h("span", "card-name", tool.name || "Tool call"),
      h("span", "card-gist", toolGist(tool)),
      Boolean(tool.attachments?.length) && h("span", { class: "mark", role: "img", "aria-label": "has files" }, icon("clip")),
      h("span", `card-meta ${tool.status === "running" || tool.status === "completed" ? "" : tone(tool.status)}`, note),
      icon("chevron"));
  });
  function update() {
    const tool = session.row("tools", order);
    draw(tool);
    if (card.open) values.update();
    return !tool;
  }
  return { el: h("div", "row tool", card), update };
}

/**
 * A call's input, output and files.
 * @type {(session: Session, order: number) => {el: HTMLElement, update: () => void}}
 */
export function toolValues(session, order) {
  const [input, output] = [valueView(session, "Input"), valueView(session, "Output", { terminal: true })];
  const files = attachmentsView(session);
  const draw = onChange((/** @type {Tool | undefined} */ tool) => {
    input.update(tool?.input, tool?.inputPreview, tool?.inputRef);
    output.update(tool?.output, tool?.outputPreview, tool?.outputRef);
    output.el.hidden = tool?.output === undefined && !tool?.outputPreview && !tool?.outputRef;
    files.update(tool?.attachments);
  });
  return { el: h("div", "card-body", input.el, output.el, files.el), update: () => draw(session.row("tools", order)) };
}

/** @param {Tool} tool */
export function toolGist({ input, inputPreview = "" }) {
  if (input === undefined) return fromPreview(tellingInPreview, inputPreview).slice(0, 200);
  const named = format.members(input);
  const first = [...telling.map((name) => named[name]), input, ...Object.values(named)].find((value) => format.text(value));
  return format.text(first).slice(0, 200);
}

/**
 * Returns as much of a call's output as its row has, as text.
 * @param {Tool} tool
 */
export const outputText = ({ output, outputPreview = "" }) => (output === undefined ? fromPreview(textInPreview, outputPreview) : asText(output));

/**
 * Returns a value as a person reads it. Many runtimes wrap text in a list of content blocks.
 * @param {Json | undefined} value
 */
export function asText(value) {
  const blocks = format.items(value).map(format.members);
  const allText = blocks.length > 0 && blocks.every((block) => block.type === "text");
  return allText ? blocks.map((block) => format.text(block.text)).join("\n") : format.pretty(value);
}

/**
 * A call's input or output: the value, or its preview and a way to fetch the rest.
 * @param {Session} session
 * @param {string} title
 * @param {{whole?: boolean, terminal?: boolean}} [options] With `whole`, it fetches the rest without being asked.
 */
export function valueView(session, title, { whole = false, terminal = false } = {}) {
  const body = h("div");
  const failure = failureLine();
  const more = button(`Load the whole ${title.toLowerCase()}`, () => failure.attempt(load), "link");
  const el = h("div", { class: "value", tabindex: -1 }, h("h3", "", title), body, failure.el);
  /** @type {{ref?: string}} Replaced whenever the value changes. */
  let source = {};

  async function load() {
    // Arguments may grow while they are being fetched.
    for (let loaded; loaded !== source && source.ref; ) {
      loaded = source;
      const value = await session.ref(source.ref);
      if (loaded === source) fill(body, showValue(value, terminal));
    }
  }

  /** @type {(value: string | undefined, preview: string | undefined, ref: string | undefined, version?: number) => void} */
  const draw = onChange((value, preview, ref) => {
    source = value === undefined ? { ref } : {};
    if (!source.ref) return void fill(body, showValue(value === undefined ? preview : JSON.parse(value), terminal));
    fill(body, code(`${fromPreview(textInPreview, preview ?? "")}…`, terminal ? ansi : undefined), more);
    if (whole) failure.attempt(load);
  });
  return {
    el,
    /**
     * A value that is equal to the last one is not drawn again, so a selection in it stays.
     * @type {(value: Json | undefined, preview: string | undefined, ref: string | undefined, version?: number) => void}
     */
    update: (value, preview, ref, version) => draw(JSON.stringify(value), preview, ref, version),
  };
}

/**
 * Shows an object by its members, so that a command or a file's text reads as it was written and not as JSON.
 * @param {Json | undefined} value
 * @param {boolean} [terminal] Whether its text may have a terminal's colours.
 */
export function showValue(value, terminal) {
  const show = (/** @type {Json | undefined} */ member) => code(asText(member), terminal ? ansi : undefined);
  const named = Object.entries(format.members(value));
  if (named.length > 0 && named.length <= 20) {
    return h("dl", "members", named.flatMap(([name, member]) => [h("dt", "", name), h("dd", "", show(member))]));
  }
  return asText(value) ? show(value) : h("p", "aside", "Empty");
}
