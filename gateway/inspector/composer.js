/** @import { Session } from "../../js/types/index.js" */
import { h } from "./dom.js";
import { icon } from "./icons.js";
import { failureLine } from "./widgets.js";

/**
 * The prompt box. Its text is kept until the gateway has accepted it.
 * @param {Session} session
 * @param {{text: string}} draft Outlives the box, so that a look at another tab loses nothing.
 * @param {() => void} sent
 */
export function composer(session, draft, sent) {
  const failure = failureLine();
  const input = h("textarea", {
    rows: 1,
    placeholder: "Send a prompt",
    "aria-label": "Prompt",
    oninput: () => {
      draft.text = input.value;
      update();
    },
    onkeydown: (/** @type {KeyboardEvent} */ event) => {
      // A touch keyboard has no other way to break a line.
      if (event.key !== "Enter" || event.shiftKey || event.isComposing || matchMedia("(pointer: coarse)").matches) return;
      event.preventDefault();
      form.requestSubmit();
    },
  }, draft.text);
  const stop = h("button", {
    type: "button",
    class: "button",
    "aria-label": "Stop the turn",
    onclick: async () => (await failure.attempt(() => session.cancel())) && input.focus(),
  }, icon("stop"), "Stop");
  const send = h("button", { class: "button primary square", "aria-label": "Send", title: "Send" }, icon("up"));
  const form = h("form", { class: "composer", onsubmit: submit }, input, stop, send);

  /** @param {SubmitEvent} event */
  async function submit(event) {
    event.preventDefault();
    const text = input.value;
    if (!text.trim() || !(await failure.attempt(() => session.prompt(text)))) return;
    // What was typed while the request was under way stays.
    if (input.value.startsWith(text)) draft.text = input.value = input.value.slice(text.length);
    input.focus();
    update();
    sent();
  }

  function update() {
    const { status, activeTurnId } = session.runtime;
    stop.hidden = !activeTurnId && status !== "queued";
    send.disabled = !input.value.trim();
  }

  return { el: h("div", "", failure.el, form), update, focus: () => input.focus({ preventScroll: true }) };
}
