// The requests that wait for a person: approvals and questions.
/** @import { Action, Answer, Json, Session } from "../../js/types/index.js" */
import { arrange, fill, h } from "./dom.js";
import * as format from "./format.js";
import { icon } from "./icons.js";
import { questionFields } from "./questions.js";
import { showValue, valueView } from "./tool.js";
import { button, failureLine } from "./widgets.js";

const shownRequests = 10;
const settleMs = 500;

/**
 * @param {Session} session
 * @param {boolean} mayAnswer
 * @param {() => void} refocus Takes the focus when the form that had it is gone.
 */
export function requests(session, mayAnswer, refocus) {
  const el = h("div", "requests");
  const more = h("p", "aside");
  /** @type {Map<number, {action: Action, form?: HTMLElement}>} */
  const open = new Map();
  /** @type {Set<number>} The open ones, and those whose answer the runtime has yet to take up. */
  const pending = new Set();
  let settling = 0;

  /** @param {readonly Action[]} changed */
  function take(changed) {
    for (const action of changed) {
      if (action.status === "pending") pending.add(action.order);
      else pending.delete(action.order);
      if (action.status !== "pending" || action.answer) open.delete(action.order);
      else if (!open.has(action.order)) open.set(action.order, { action });
    }
    // A first screen has only so many of the pending actions. If a page fails, the feed's own loading reports it.
    if (open.size === 0 && session.runtime.pendingActions > pending.size && session.hasOlder) session.loadOlder().catch(() => {});
    if (changed.length === 0) return;
    const hadFocus = el.contains(document.activeElement);
    const oldest = [...open.values()].sort((a, b) => a.action.order - b.action.order).slice(0, shownRequests);
    const forms = oldest.map((request) => (request.form ??= requestForm(session, request.action, mayAnswer)));
    fill(more, open.size > shownRequests && `${format.number(open.size - shownRequests)} more follow these.`);
    // A click that was aimed at a form which has just closed must not land on the one that takes its place.
    if ([...el.querySelectorAll("form")].some((form) => !forms.includes(form))) {
      el.classList.add("settling");
      clearTimeout(settling);
      settling = setTimeout(() => el.classList.remove("settling"), settleMs);
    }
    arrange(el, open.size > shownRequests ? [...forms, more] : forms);
    if (!hadFocus || el.contains(document.activeElement)) return;
    // The next form takes the focus, but not its button: a key that is still down must approve nothing.
    if (forms.length > 0) forms[0].focus();
    else refocus();
  }

  function clear() {
    open.clear();
    pending.clear();
    fill(el);
  }

  return { el, take, clear };
}

/**
 * @param {Session} session
 * @param {Action} action
 * @param {boolean} mayAnswer
 */
function requestForm(session, action, mayAnswer) {
  const request = format.members(action.request);
  const question = questionFields(action);
  const failure = failureLine();
  const note = h("input", { type: "text", class: "field", placeholder: "Add a note (optional)", "aria-label": "Note to the agent" });

  /** @param {Answer} answer */
  const send = (answer) => failure.attempt(() => session.answer(action, { ...answer, text: note.value || undefined }));
  /** @param {SubmitEvent} event */
  const onsubmit = (event) => {
    event.preventDefault();
    // Enter in the note must not approve, so only a question is ever submitted.
    if (question) failure.attempt(async () => session.answer(action, { decision: "answer", value: question.read() }));
  };
  const controls = question
    ? [button("Decline", () => send({ decision: "deny" })), h("button", "button primary", "Send answer")]
    : [note, button("Deny", () => send({ decision: "deny" })), button("Allow", () => send({ decision: "allow" }), "primary")];

  const kind = question ? "Question" : "Approval needed";
  return h("form", { class: "request", tabindex: -1, "aria-label": `${kind}: ${action.title}`, onsubmit },
    h("header", "",
      h("span", "request-kind", icon(question ? "question" : "shield"), kind),
      !question && h("strong", "", action.title),
      action.subagentId && h("span", "aside", "from a subagent")),
    h("div", "request-body", ...(question ? [question.el] : subject(session, action, request))),
    failure.el,
    h("footer", "", ...(mayAnswer ? controls : [h("span", "aside", "Your token can read this session, but not answer.")])));
}

/**
 * What a person is asked to allow: the call's input, or failing that all that the request says.
 * @param {Session} session
 * @param {Action} action
 * @param {Record<string, Json>} request
 */
function subject(session, action, request) {
  const prompt = format.text(request.prompt) || format.text(request.message);
  const said = prompt !== action.title && prompt && h("p", "", prompt);
  const tool = action.toolCallId ? session.state.tools.findLast((row) => row.toolCallId === action.toolCallId) : undefined;
  if (request.input !== undefined) return [said, showValue(request.input)];
  if (!tool) return [said, !prompt && showValue(action.request)];
  const input = valueView(session, "Input");
  input.update(tool.input, tool.inputPreview, tool.inputRef);
  return [said, input.el];
}
