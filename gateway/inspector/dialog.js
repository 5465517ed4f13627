/** @import { ViewState } from "./view-state.js" */
import { h } from "./dom.js";
import { button } from "./widgets.js";

/**
 * @typedef {object} Question
 * @property {string} title
 * @property {string} says What confirming does.
 * @property {string} confirm The label of the button.
 * @property {boolean} [danger]
 * @property {Field} [field]
 */

/**
 * @typedef {object} Field
 * @property {string} label
 * @property {string} value
 * @property {boolean} [optional]
 * @property {boolean} [multiline]
 * @property {[state: ViewState, name: string]} [draft] Where its text is kept if `act` fails, or the page is left.
 */

/**
 * Asks a person to confirm something, or for a text. The dialog closes before `act` runs, so that it does not cover the
 * outcome.
 * @param {Question} question
 * @param {(text: string) => boolean | Promise<boolean>} act Returns whether it worked.
 */
export function ask({ title, says, confirm, danger, field }, act) {
  const [state, draft = ""] = field?.draft ?? [];
  const attributes = { class: "field", required: !field?.optional, oninput: () => state?.set(draft, input.value) };
  /** @type {HTMLInputElement | HTMLTextAreaElement} */
  const input = field?.multiline ? h("textarea", { ...attributes, rows: 6 }) : h("input", { ...attributes, autocomplete: "off", autocapitalize: "off" });
  if (field) input.value = state?.get(draft, field.value) ?? field.value;

  /** @param {SubmitEvent} event */
  async function onsubmit(event) {
    event.preventDefault();
    const text = field?.multiline ? input.value : input.value.trim();
    if (field && !field.optional && !text.trim()) {
      input.value = "";
      return void input.reportValidity();
    }
    state?.set(draft, text);
    close();
    if (await act(text)) state?.set(draft, undefined);
  }

  function cancel() {
    state?.set(draft, undefined);
    close();
  }

  function close() {
    removeEventListener("hashchange", close);
    el.close();
    el.remove();
  }

  /** @type {HTMLDialogElement} */
  const el = h("dialog", { class: field?.multiline && "wide", "aria-label": title, onclose: close }, h("form", { onsubmit },
    h("h2", "", title),
    h("p", "aside", says),
    field && h("label", "labelled", field.label, input),
    h("footer", "", button("Cancel", cancel), h("button", `button ${danger ? "danger" : "primary"}`, confirm))));
  addEventListener("hashchange", close);
  document.body.append(el);
  el.showModal();
  if (!field?.multiline) input.select();
}
