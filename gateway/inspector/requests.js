// The requests that wait for a person: approvals and questions. One is shown at a time, so that on any screen it can be
// read together with its buttons.
/** @import { Action, Answer, Rows } from "../../js/types/index.js" */
/** @import { Context } from "./session.js" */
import { arrange, fill, h, onChange, patch } from "./dom.js";
import { Keys } from "./feed.js";
import { FieldError, keepDraft } from "./fields.js";
import * as format from "./format.js";
import { icon } from "./icons.js";
import { questionFields } from "./questions.js";
import { showValue, valueView } from "./tool.js";
import { button, iconButton } from "./widgets.js";

const settleMs = 500;

/**
 * @param {Context} context
 * @param {() => void} refocus Takes the focus when the last form is gone.
 */
export function requests(context, refocus) {
  const { session, state } = context;
  const el = h("div", "requests");
  const position = h("span", { role: "status" });
  const pager = h("div", "request-pager", position, iconButton("back", "Previous request", () => step(-1)), iconButton("chevron", "Next request", () => step(1)));
  /** The requests that have no answer yet. */
  let open = new Keys();
  /** @type {ReturnType<typeof requestForm> | undefined} */
  let form;
  let settling = 0;

  /** A click that was aimed at one thing must not approve another that has just taken its place. */
  function settle() {
    el.classList.add("settling");
    clearTimeout(settling);
    settling = setTimeout(() => el.classList.remove("settling"), settleMs);
  }

  /** @param {number} by */
  const step = (by) => select(open.list.at((open.index(form?.order ?? 0) + by) % open.list.length) ?? 0);

  /** @param {number} order */
  function select(order) {
    if (!open.has(order)) return;
    state.set("request", order);
    draw();
  }

  function draw() {
    const hadFocus = form?.el.contains(document.activeElement) || (pager.contains(document.activeElement) && open.list.length < 2);
    const order = [state.get("request", 0), form?.order ?? 0].find((chosen) => open.has(chosen)) ?? open.list.at(0);
    const replaced = order !== form?.order;
    if (replaced && form && !open.has(form.order)) settle();
    if (replaced) form = order ? requestForm(context, order, settle) : undefined;
    form?.update();
    const total = Math.max(open.list.length, format.unanswered(session.runtime));
    patch(position, `Request ${open.index(order ?? 0) + 1} of ${format.number(total)}`);
    arrange(el, !form ? [] : open.list.length > 1 ? [pager, form.el] : [form.el]);
    // The next form takes the focus, but not its button: a key that is still down must approve nothing.
    if (hadFocus && !el.contains(document.activeElement)) (form ? form.el.focus() : refocus());
  }

  /** @param {Rows} rows */
  function take({ actions = [] }) {
    for (const action of actions) {
      if (action.status === "pending" && !action.answer) {
        open.add(action.order);
      } else if (open.has(action.order)) {
        open.delete(action.order);
        state.set(draftName(action), undefined);
      }
    }
    // A first screen has only so many of the pending actions. If a page fails, the feed's own loading reports it.
    if (open.list.length === 0 && format.unanswered(session.runtime) > 0 && session.hasOlder) session.loadOlder().catch(() => {});
    if (form || open.list.length > 0) draw();
  }

  function clear() {
    if (form) settle();
    [open, form] = [new Keys(), undefined];
    fill(el);
  }

  return { el, take, select, clear };
}

/** @param {Action} action */
const draftName = ({ order, sourceEventId }) => `answer ${order} ${sourceEventId}`;

/**
 * @param {Context} context
 * @param {number} order
 * @param {() => void} changed Called when what is being approved changes.
 */
function requestForm(context, order, changed) {
  const { session, state, may } = context;
  const action = /** @type {Action} */ (session.row("actions", order));
  const question = questionFields(action);
  const subject = question ? undefined : approvalSubject(context, action, changed);
  const problem = h("p", { class: "failure", role: "alert" });
  const note = h("input", { type: "text", class: "field", placeholder: "Add a note (optional)", "aria-label": "Note to the agent" });

  /** @type {(control: HTMLElement, answer: Answer) => Promise<boolean>} */
  const send = (control, answer) => context.send({
    about: `request ${order}`,
    what: `Your ${question && answer.decision !== "deny" ? "answer" : control.textContent} for "${action.title}"`,
    row: order,
    control,
    request: () => session.answer(action, { ...answer, text: note.value || undefined }),
  });
  const deny = button(question ? "Decline" : "Deny", () => send(deny, { decision: "deny" }));
  /** @type {HTMLButtonElement} */
  const accept = question ? h("button", "button primary", "Send answer") : button("Allow", () => send(accept, { decision: "allow" }), "primary");

  /** @param {SubmitEvent} event */
  function onsubmit(event) {
    event.preventDefault();
    // Enter in the note must not approve, so only a question is ever submitted.
    if (!question) return;
    fill(problem);
    try {
      send(accept, { decision: "answer", value: question.read() });
    } catch (error) {
      if (!(error instanceof FieldError)) throw error;
      fill(problem, error.message);
      error.control.focus();
    }
  }

  const kind = question ? "Question" : "Approval needed";
  const content = h("div", "", question?.el, subject?.el);
  // What is cut off must not look like the end of what is being approved.
  const markOverflow = () => body.classList.toggle("continues", body.scrollHeight - body.clientHeight - body.scrollTop > 4);
  /** @type {HTMLElement} */
  const body = h("div", { class: "request-body", onscroll: markOverflow }, content);
  const resizes = new ResizeObserver(markOverflow);
  for (const box of [body, content]) resizes.observe(box);
  const el = h("form", { class: "request", tabindex: -1, novalidate: true, "aria-label": `${kind}: ${action.title}`, onsubmit },
    h("header", "",
      h("span", "request-kind", icon(question ? "question" : "shield"), kind),
      !question && h("strong", "", action.title),
      action.subagentId && h("span", "aside", "from a subagent")),
    body,
    h("p", "request-more", h("span", "", icon("down"), "More below")),
    problem,
    h("footer", "", may("answer") ? [!question && note, deny, accept] : h("span", "aside", "Your token can read this session, but not answer.")));
  keepDraft(el, state, draftName(action));
  return { el, order, update: () => subject?.update() };
}

/**
 * What a person is asked to allow: the input of the request and of its call, or failing those all that the request says.
 * The call is followed, because its arguments may still be arriving.
 * @type {(context: Context, action: Action, changed: () => void) => {el: HTMLElement, update: () => void}}
 */
function approvalSubject({ session, index }, action, changed) {
  const request = format.members(action.request);
  const prompt = format.text(request.prompt) || format.text(request.message);
  const input = valueView(session, "Input", { whole: true });
  const asked = h("div");
  const el = h("div", "request-subject", prompt !== action.title && prompt && h("p", "", prompt), asked, input.el);
  const drawAsked = onChange((/** @type {boolean} */ hasCall) =>
    fill(asked, request.input !== undefined ? showValue(request.input) : !hasCall && !prompt && showValue(action.request)));
  /** @type {string | undefined} */
  let shown;

  function update() {
    const { parentOrder = 0, parentId } = session.row("graph", action.order) ?? {};
    const tool = session.row("tools", parentOrder) ?? session.row("tools", index.orderOf("tool", action.toolCallId));
    // An old request comes with the first screen, but its call may be in a page. If that fails, the next change tries again.
    const paged = !tool && action.toolCallId && request.input === undefined && (parentId ?? action.toolCallId) === action.toolCallId;
    if (paged && session.hasOlder) session.loadOlder().catch(() => {});
    drawAsked(Boolean(tool));
    // A request that has an input of its own is enough, unless the call says something else.
    input.el.hidden = !tool || (request.input !== undefined && (tool.input === undefined || JSON.stringify(tool.input) === JSON.stringify(request.input)));
    if (!tool || input.el.hidden) return;
    // Past the preview's length, more arguments change only the timeline entry of their deltas.
    const version = session.row("timeline", tool.order)?.rev;
    const now = JSON.stringify([tool.input, tool.inputPreview, version]);
    if (now === shown) return;
    if (shown !== undefined) changed();
    shown = now;
    input.update(tool.input, tool.inputPreview, tool.inputRef, version);
  }
  return { el, update };
}
