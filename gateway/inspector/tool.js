/** @import { Json, Session, Tool } from "../../js/types/index.js" */
/** @import { RowView } from "./feed.js" */
import { fill, h, onChange } from "./dom.js";
import * as format from "./format.js";
import { icon } from "./icons.js";
import { button, code, failureLine, mark, tone } from "./widgets.js";

/** The arguments that say most about a call, the best first. */
const telling = ["command", "pattern", "query", "file_path", "path", "url", "description", "prompt"];

// A preview is JSON that was cut short, so it is searched and not parsed.
const tellingInPreview = new RegExp(`"(?:${telling.join("|")})": ?"((?:[^"\\\\]|\\\\.){1,200})`);

/**
 * @param {Session} session
 * @param {number} order
 * @returns {RowView}
 */
export function toolView(session, order) {
  const summary = h("summary");
  const input = valueView(session, "Input");
  const output = valueView(session, "Output");
  const card = h("details", { class: "card", ontoggle: () => void update() }, summary, h("div", "card-body", input.el, output.el));

  const draw = onChange((/** @type {Tool | undefined} */ tool, /** @type {boolean} */ open) => {
    if (!tool) return fill(summary, h("span", "card-name", session.row("messages", order)?.text || "Tool call"));
    const note = tool.status === "completed" ? format.took(tool) : (tool.status === "running" && tool.progress) || tool.status;
    fill(summary,
      mark(tool.status),
      h("span", "card-name", tool.name || "Tool call"),
      h("span", "card-gist", toolGist(tool)),
      h("span", `card-meta ${tool.status === "failed" || tool.status === "waiting" ? tone(tool.status) : ""}`, note),
      icon("chevron"));
    if (!open) return undefined;
    input.update(tool.input, tool.inputPreview, tool.inputRef);
    return output.update(tool.output, tool.outputPreview, tool.outputRef);
  });
  function update() {
    const tool = session.row("tools", order);
    draw(tool, card.open);
    return !tool;
  }
  return { el: h("div", { class: "row tool", "data-order": order }, card), update };
}

/** @param {Tool} tool */
export function toolGist({ input, inputPreview = "" }) {
  if (input === undefined) return tellingInPreview.exec(inputPreview)?.[1] ?? inputPreview.slice(0, 200);
  const named = format.members(input);
  const first = [...telling.map((name) => named[name]), input, ...Object.values(named)].find((value) => format.text(value));
  return format.text(first).slice(0, 200);
}

/**
 * A call's input or output: the value, or its preview and a way to fetch the rest.
 * @param {Session} session
 * @param {string} title
 */
export function valueView(session, title) {
  const el = h("div", "value");
  const heading = h("h3", { tabindex: -1 }, title);
  /** @type {(value: Json | undefined, preview: string | undefined, ref: string | undefined) => void} */
  const draw = (value, preview, ref) => {
    el.hidden = value === undefined && !preview && !ref && title !== "Input";
    if (value !== undefined || !ref) return void fill(el, heading, showValue(value ?? preview));
    const failure = failureLine();
    const load = async () => {
      fill(el, heading, showValue(await session.ref(ref)));
      heading.focus({ preventScroll: true });
    };
    const more = button(`Load the whole ${title.toLowerCase()}`, () => failure.attempt(load), "link");
    fill(el, heading, code(`${preview ?? ""}…`), more, failure.el);
  };
  return { el, update: onChange(draw) };
}

/**
 * Shows an object by its members, so that a command or a file's text reads as it was written and not as JSON.
 * @param {Json | undefined} value
 */
export function showValue(value) {
  const named = Object.entries(format.members(value));
  if (named.length > 0 && named.length <= 20) {
    return h("dl", "members", ...named.flatMap(([name, member]) => [h("dt", "", name), h("dd", "", code(format.pretty(member)))]));
  }
  const blocks = format.items(value).map(format.members);
  const allText = blocks.length > 0 && blocks.every((block) => block.type === "text");
  const text = allText ? blocks.map((block) => format.text(block.text)).join("\n") : format.pretty(value);
  return text ? code(text) : h("p", "aside", "Empty");
}
