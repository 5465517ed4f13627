// The rows of the transcript, but for tool calls and subagents.
/** @import { Action, Artifact, Diagnostic, Entry, GraphNode, Json, Part, Session } from "../../js/types/index.js" */
/** @import { Child } from "./dom.js" */
/** @import { RowView } from "./feed.js" */
/** @import { Context } from "./session.js" */
import { withoutAnsi } from "./ansi.js";
import { attachmentsView } from "./attachments.js";
import { forkButton, promptButtons } from "./changes.js";
import { fill, h, onChange, patch } from "./dom.js";
import * as format from "./format.js";
import { icon } from "./icons.js";
import { Markdown } from "./markdown/render.js";
import { toolView, valueView } from "./tool.js";
import { badge, button, callout, code, facts, shownChars, tone } from "./widgets.js";

/** A text of more characters is shown by its end alone, until the reader asks for all of it. */
const longestText = 500_000;

/**
 * Each type of part has its case here.
 * @param {Context} context
 * @param {number} order
 * @returns {RowView}
 */
export function partView(context, order) {
  const { session, index, state } = context;
  const part = /** @type {Part} */ (session.row("messages", order));
  const keptArtifact = (/** @type {Artifact} */ row) => state.keepOpen(artifact(row), `artifact ${order}`, false);
  switch (part.type) {
    case "tool-preview":
      return toolView(context, order);
    case "artifact-card":
      return rowView("artifact", () => session.row("artifacts", index.orderOf("artifacts", part.artifactId)), keptArtifact);
    case "evidence-citation":
      return rowView("artifact", () => session.row("evidence", index.orderOf("evidence", part.evidenceId)), keptArtifact);
    case "diagnostic-ref":
      return rowView("fault", () => session.row("diagnostics", index.orderOf("diagnostics", part.diagnosticId)), fault);
    case "custom":
      return customView(session, order);
    default:
      return textView(context, part);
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
    const body = h("div");
    const draw = onChange((/** @type {R | undefined} */ row) => fill(body, row ? render(row) : h("p", "aside", part.text)));
    return { el: h("div", `row ${kind}`, body), update: () => draw(read()) };
  }
}

/**
 * @param {Session} session
 * @param {number} order
 * @returns {RowView}
 */
function customView(session, order) {
  const read = () => /** @type {Part} */ (session.row("messages", order));
  const value = valueView(session, read().text);
  const draw = onChange((/** @type {Part} */ part) => value.update(part.data, part.dataPreview, part.dataRef));
  return { el: h("div", "row custom", value.el), update: () => void draw(read()) };
}

/**
 * @param {Context} context
 * @param {Part} first
 * @returns {RowView}
 */
function textView(context, { order, type, role, state: firstState, subagentId, createdAt }) {
  const { session, index, state } = context;
  const body = textBody(role === "user");
  const note = h("div", "part-note");
  const buttons = role === "user" && !subagentId ? promptButtons(context, order) : undefined;
  const files = attachmentsView(session);
  const bubble = h("div", { class: "bubble", title: role === "user" && format.moment(createdAt) });
  const label = h("span", "thought-label");
  const gist = h("span", "thought-gist");
  const el = h("div", `row ${type === "reasoning" ? "thought" : role === "user" ? "prompt" : "reply"}`);
  if (type === "reasoning") {
    const summary = h("summary", "", icon("spark"), label, gist, icon("chevron"));
    el.append(state.keepOpen(h("details", "", summary, body.el), `thought ${order}`, firstState === "streaming" || role === "plan"), note);
  } else {
    fill(el,
      h("span", role === "user" || role === "assistant" ? "unseen" : "role", `${format.capital(role)}:`),
      fill(bubble, body.el),
      files.el,
      note,
      buttons);
  }
  const draw = onChange((/** @type {Part} */ part, /** @type {string | undefined} */ fate) => {
    el.dataset.state = part.state;
    // An edit starts from the whole text.
    if (buttons) buttons.hidden = Boolean(part.textFrom);
    body.update(part.textFrom ? `…${part.text}` : part.text);
    bubble.hidden = !part.text && Boolean(part.attachments);
    files.update(part.attachments);
    patch(label, role === "plan" ? "Plan" : part.state === "streaming" ? "Thinking" : "Reasoning");
    patch(gist, part.text.slice(0, 200).replaceAll("**", ""));
    patch(note, part.state === "interrupted" ? badge("interrupted") : fate && badge(fate));
  });
  return {
    el,
    update() {
      const part = /** @type {Part} */ (session.row("messages", order));
      // A turn that no runtime has taken has no other row to show that it waits, or that it has ended.
      const turn = role === "user" ? session.row("graph", index.orderOf(`turn ${part.epoch}`, part.turnId)) : undefined;
      draw(part, turn && turn.order < order && (turn.status === "queued" || turn.cause === "unattended") ? turn.status : undefined);
      return Boolean(part.textFrom) && body.wantsMore();
    },
  };
}

/** @param {boolean} plain Whether the text is shown as it is, and not as Markdown. */
function textBody(plain) {
  const markdown = new Markdown();
  const content = plain ? h("div", "plain") : markdown.el;
  const end = h("div", "plain");
  const el = h("div", "text");
  let whole = false;
  let latest = "";
  const all = button("Show the whole text", () => {
    whole = true;
    update(latest);
  }, "link");
  const arrangeFor = onChange((/** @type {boolean} */ cut) => fill(el, cut ? [all, end] : content));

  /** @param {string} text */
  function update(text) {
    latest = text;
    const cut = text.length > longestText && !whole;
    arrangeFor(cut);
    // The start of what is shown moves in steps, so that a delta only appends to it.
    if (cut) patch(end, `…${text.slice(text.length - shownChars - (text.length % shownChars))}`);
    else if (plain) patch(content, text);
    else markdown.update(text);
  }
  return { el, update, wantsMore: () => whole || latest.length <= longestText };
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

/** @type {(row: Diagnostic, link?: Child) => HTMLElement} */
export function fault({ status, title, detail, code, count, position, createdAt }, link) {
  const place = position && `log message ${position.seq}, event ${position.index + 1}`;
  return callout(tone(status), title,
    detail && detail !== title && h("p", "", withoutAnsi(detail)),
    h("p", "aside", format.dotted(code, count > 1 && `${format.number(count)} times`, place, format.clock(createdAt)), link && " · ", link));
}

/**
 * The record of a request. While it can be answered, its form stands above the prompt box.
 * @param {Session} session
 * @param {number} order
 * @returns {RowView}
 */
export function decisionView(session, order) {
  const record = h("div", "decision");
  const el = h("div", "row", record);
  const draw = onChange((/** @type {Action} */ { status, title, actionId, answer, decision = answer?.decision }) => {
    const outcome = decision || answer ? format.decision(decision) : undefined;
    const values = answer?.value === undefined ? [] : answered(answer.value, "");
    el.hidden = status === "pending" && !answer;
    patch(record,
      icon("shield"),
      h("strong", outcome === "Denied" ? "bad" : outcome && "good", outcome ?? format.capital(status)),
      (title !== actionId || values.length === 0) && h("span", "decision-title", title),
      h("span", "aside", format.dotted(
        answer?.text,
        answer?.by && `by ${answer.by}`,
        answer && status === "pending" && "sent to the runtime",
        answer && status !== "pending" && status !== "resolved" && status,
      )),
      values.length > 0 && facts(values));
  });
  return { el, update: () => draw(/** @type {Action} */ (session.row("actions", order))) };
}

/**
 * Returns each value of an answer beside its name or question.
 * @type {(value: Json, name: string) => [string, string][]}
 */
function answered(value, name) {
  const named = Object.entries(format.members(value));
  if (named.length > 0) return named.flatMap(([key, member]) => answered(member, name ? `${name} › ${key}` : key));
  const words = (/** @type {Json} */ item) => (typeof item === "boolean" ? (item ? "Yes" : "No") : format.text(item) || JSON.stringify(item));
  if (!name && value === format.members(value)) return [];
  return [[name || "Answer", (value !== null && [value].flat().map(words).join(", ")) || "None"]];
}

/**
 * The line under a turn that has ended.
 * @param {Context} context
 * @param {Entry} entry
 * @returns {RowView}
 */
export function turnEndView(context, entry) {
  const readTurn = () => context.session.row("graph", context.index.orderOf(`turn ${entry.epoch}`, entry.turnId));
  const line = h("div", "turn-end");
  const outcome = entry.type.slice("turn.".length);
  const draw = onChange((/** @type {GraphNode | undefined} */ turn) =>
    patch(line,
      h("span", outcome === "failed" ? "bad" : "", `Turn ${outcome}`),
      h("span", "", format.dotted(turn && format.took(turn), format.tokens(turn?.usage), format.cost(turn?.costUsd)))));
  const fork = entry.turnId ? forkButton(context, entry.turnId, entry.order) : undefined;
  return {
    el: h("div", "row ending", line, fork),
    update() {
      draw(readTurn());
      // A fork names its turn by the id, which means the newest turn that has it.
      if (fork) fork.hidden = context.index.orderOf("turn", entry.turnId) > entry.order;
    },
  };
}

/**
 * @param {number} epoch
 * @returns {RowView}
 */
export function epochView(epoch) {
  return { el: h("div", "row", h("div", "epoch", `Epoch ${epoch} · a new runtime took over`)), update() {} };
}
