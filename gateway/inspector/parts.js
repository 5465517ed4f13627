// The rows of the transcript, but for tool calls and subagents.
/** @import { Action, Artifact, Diagnostic, Entry, GraphNode, Part, Session } from "../../js/types/index.js" */
/** @import { RowView } from "./feed.js" */
import { fill, h, onChange } from "./dom.js";
import * as format from "./format.js";
import { icon } from "./icons.js";
import { Markdown } from "./markdown.js";
import { toolView } from "./tool.js";
import { badge, button, code, facts, shownChars, tone } from "./widgets.js";

/**
 * @param {Session} session
 * @param {number} order
 * @param {(list: string, id: string | undefined) => number} orderOf Finds the row that a part names by its id.
 * @returns {RowView}
 */
export function partView(session, order, orderOf) {
  const part = /** @type {Part} */ (session.row("messages", order));
  switch (part.type) {
    case "tool-preview":
      return toolView(session, order);
    case "artifact-card":
      return rowView("artifact", () => session.row("artifacts", orderOf("artifacts", part.artifactId)), artifact);
    case "evidence-citation":
      return rowView("artifact", () => session.row("evidence", orderOf("evidence", part.evidenceId)), artifact);
    case "diagnostic-ref":
      return rowView("fault", () => session.row("diagnostics", orderOf("diagnostics", part.diagnosticId)), fault);
    default:
      return textView(session, part);
  }

  /**
   * Shows the row that the part stands for, or the part's own text while that row is not held.
   * @template R
   * @param {string} kind
   * @param {() => R | undefined} read
   * @param {(row: R) => HTMLElement} render
   * @returns {RowView}
   */
  function rowView(kind, read, render) {
    const el = h("div", `row ${kind}`);
    const draw = onChange((/** @type {R | undefined} */ row) => fill(el, row ? render(row) : h("p", "aside", part.text)));
    return { el, update: () => draw(read()) };
  }
}

/**
 * @param {Session} session
 * @param {Part} first
 * @returns {RowView}
 */
function textView(session, { order, type, role, state, attachments, createdAt }) {
  const body = textBody(role === "user");
  const note = h("div", "part-note");
  const label = h("span", "thought-label");
  const gist = h("span", "thought-gist");
  const el = h("div", { class: `row ${type === "reasoning" ? "thought" : role === "user" ? "prompt" : "reply"}`, "data-order": order });
  if (type === "reasoning") {
    const summary = h("summary", "", icon("spark"), label, gist, icon("chevron"));
    el.append(h("details", { open: state === "streaming" || role === "plan" }, summary, body.el), note);
  } else {
    const files = format.items(attachments).length;
    fill(el,
      h("span", role === "user" || role === "assistant" ? "unseen" : "role", `${format.capital(role)}:`),
      h("div", { class: "bubble", title: role === "user" && format.moment(createdAt) }, body.el),
      files > 0 && h("span", "aside", format.count(files, "attachment")),
      note);
  }
  const draw = onChange((/** @type {Part} */ part) => {
    el.dataset.state = part.state;
    body.update(part.textFrom ? `…${part.text}` : part.text);
    fill(label, role === "plan" ? "Plan" : part.state === "streaming" ? "Thinking" : "Reasoning");
    fill(gist, part.text.slice(0, 200).replaceAll("**", ""));
    fill(note, part.state === "interrupted" && badge("interrupted"));
  });
  return {
    el,
    update() {
      const part = /** @type {Part} */ (session.row("messages", order));
      draw(part);
      return Boolean(part.textFrom) && (part.text.length < shownChars || body.isWhole());
    },
  };
}

/**
 * Of a very long text it shows the end, unformatted, since laying it all out would freeze the page.
 * @param {boolean} plain
 */
function textBody(plain) {
  const markdown = new Markdown();
  const el = h("div", "text");
  let whole = false;
  let latest = "";
  const all = button("Show the whole text", () => {
    whole = true;
    fill(el, h("div", "plain", latest));
  }, "link");
  return {
    el,
    isWhole: () => whole,
    /** @param {string} text */
    update(text) {
      latest = text;
      if (text.length > shownChars && !whole) {
        fill(el, all, h("div", "plain", `…${text.slice(-shownChars)}`));
      } else if (plain || whole) {
        fill(el, h("div", "plain", text));
      } else {
        markdown.update(text);
        if (markdown.el.parentNode !== el) fill(el, markdown.el);
      }
    },
  };
}

/** @param {Artifact} row */
function artifact({ id, title, path, version, status, mimeType, preview, contentRef }) {
  const summary = h("summary", "",
    h("span", "mark", icon("file")),
    h("span", "card-name", title || id),
    h("span", "card-gist", path),
    h("span", "card-meta", format.dotted(status, version > 1 && `version ${version}`)),
    icon("chevron"));
  const about = facts([["Id", id], ["Type", mimeType], ["Content", contentRef]]);
  return h("details", "card", summary, h("div", "card-body", about, preview && code(preview)));
}

/** @param {Diagnostic} row */
export function fault({ status, title, detail, code, count, position, createdAt }) {
  const place = position && `log message ${position.seq}, event ${position.index + 1}`;
  return h("div", `callout ${tone(status)}`, icon("alert"), h("div", "",
    h("strong", "", title),
    detail && detail !== title && h("p", "", detail),
    h("p", "aside", format.dotted(code, count > 1 && `${format.number(count)} times`, place, format.clock(createdAt)))));
}

/**
 * The record of a request. While it can be answered, its form stands above the prompt box.
 * @param {Session} session
 * @param {number} order
 * @returns {RowView}
 */
export function decisionView(session, order) {
  const el = h("div", "row decision");
  const draw = onChange((/** @type {Action} */ { status, title, answer, decision = answer?.decision }) => {
    const outcome = decisions.get(decision) ?? (decision ? format.capital(decision) : undefined);
    const unanswered = status === "pending" ? "Waiting for an answer" : format.capital(status);
    el.hidden = status === "pending" && !answer;
    fill(el,
      icon("shield"),
      h("strong", outcome === "Denied" ? "bad" : outcome ? "good" : "", outcome ?? (answer ? "Answered" : unanswered)),
      h("span", "decision-title", title),
      h("span", "aside", format.dotted(
        answer?.value !== undefined && said(answer.value),
        answer?.text,
        answer?.by && `by ${answer.by}`,
        answer && status === "pending" && "sent to the runtime",
        answer && status !== "pending" && status !== "resolved" && status,
      )));
  });
  return { el, update: () => draw(/** @type {Action} */ (session.row("actions", order))) };
}

/** @type {Map<string | undefined, string>} */
const decisions = new Map([["allow", "Allowed"], ["deny", "Denied"], ["answer", "Answered"]]);

/** @type {(value: unknown) => string} */
const said = (value) => (typeof value === "object" && value ? Object.values(value).map(said).join(", ") : String(value));

/**
 * The line under a turn that has ended.
 * @param {Entry} entry
 * @param {() => GraphNode | undefined} readTurn
 * @returns {RowView}
 */
export function turnEndView(entry, readTurn) {
  const el = h("div", "row turn-end");
  const outcome = entry.type.slice("turn.".length);
  const draw = onChange((/** @type {GraphNode | undefined} */ turn) =>
    fill(el,
      h("span", outcome === "failed" ? "bad" : "", `Turn ${outcome}`),
      h("span", "", format.dotted(turn && format.took(turn), format.tokens(turn?.usage), format.cost(turn?.costUsd)))));
  return { el, update: () => draw(readTurn()) };
}

/**
 * @param {number} epoch
 * @returns {RowView}
 */
export function epochView(epoch) {
  return { el: h("div", "row epoch", `Epoch ${epoch} · a new runtime took over`), update() {} };
}
