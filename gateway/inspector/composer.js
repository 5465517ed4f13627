/** @import { Context } from "./session.js" */
import { h } from "./dom.js";
import { checkSizes, draftFiles } from "./draft-files.js";
import { icon } from "./icons.js";

/** Redraws the box that is on the screen, which may have replaced the one from which a prompt was sent. */
let updateShown = () => {};

/**
 * The prompt box. Its text and files are kept until the gateway has accepted them.
 * @param {Context} context
 * @param {() => void} sent
 */
export function composer({ session, state, send }, sent) {
  const input = h("textarea", {
    rows: 1,
    placeholder: "Send a prompt",
    "aria-label": "Prompt",
    oninput: () => {
      state.set("draft", input.value);
      state.set("unconfirmed", undefined);
      update();
    },
    onkeydown: (/** @type {KeyboardEvent} */ event) => {
      // A touch keyboard has no other way to break a line.
      if (event.key !== "Enter" || event.shiftKey || event.isComposing || matchMedia("(pointer: coarse)").matches) return;
      event.preventDefault();
      el.requestSubmit();
    },
  });
  const stop = h("button", { type: "button", class: "button", "aria-label": "Stop the turn", onclick: cancel }, icon("stop"), "Stop");
  const submit = h("button", { class: "button primary square", "aria-label": "Send", title: "Send" }, icon("up"));
  const picked = draftFiles(session.id, () => {
    state.set("unconfirmed", undefined);
    update();
    input.focus();
  });
  const el = h("form", {
    class: "composer",
    onsubmit,
    // An office program copies a picture of its text along with the text.
    onpaste: (/** @type {ClipboardEvent} */ event) => event.clipboardData?.getData("text/plain") || (picked.add(event.clipboardData?.files) && event.preventDefault()),
    ondragover: (/** @type {DragEvent} */ event) => event.dataTransfer?.types.includes("Files") && event.preventDefault(),
    ondrop: (/** @type {DragEvent} */ event) => picked.add(event.dataTransfer?.files) && event.preventDefault(),
  }, picked.el, input, stop, submit);

  async function cancel() {
    if (await send({ about: "the turn", what: "Your request to stop", control: stop, request: () => session.cancel() })) input.focus();
  }

  /** @param {SubmitEvent} event */
  async function onsubmit(event) {
    event.preventDefault();
    const [text, attachments] = [input.value, picked.files()];
    if (!text.trim() && attachments.length === 0) return;
    // A draft keeps its id until it is accepted or edited, so sending it again after a timeout cannot run it twice.
    const messageId = state.get("unconfirmed", crypto.getRandomValues(new Uint32Array(4)).join("-"));
    state.set("unconfirmed", messageId);
    const request = () => {
      checkSizes(attachments);
      return session.prompt(text, { messageId, attachments });
    };
    if (!(await send({ about: "the prompt", what: "Your prompt", control: submit, request }))) return;
    picked.remove(attachments);
    state.set("unconfirmed", undefined);
    // What was typed while the request was under way stays.
    const draft = state.get("draft", "");
    if (draft.startsWith(text)) state.set("draft", draft.slice(text.length));
    input.focus();
    updateShown();
    sent();
  }

  function update() {
    const { status, activeTurnId } = session.runtime;
    const draft = state.get("draft", "");
    if (input.value !== draft) input.value = draft;
    const idle = !activeTurnId && status !== "queued";
    if (idle && document.activeElement === stop) input.focus();
    stop.hidden = idle;
    submit.disabled = !draft.trim() && picked.files().length === 0;
    picked.update();
  }

  updateShown = update;
  return { el, update, focus: () => input.focus({ preventScroll: true }) };
}
