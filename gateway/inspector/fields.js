// What the fields of questions and of schemas share.
/** @import { Json } from "../../js/types/index.js" */
/** @import { ViewState } from "./view-state.js" */
import { h } from "./dom.js";

/**
 * @typedef {object} Fields
 * @property {HTMLElement} el
 * @property {() => Json | undefined} read Returns undefined for an optional value that is left out, and throws a FieldError.
 */

/** FieldError says what is wrong with an answer, and where to put it right. */
export class FieldError extends Error {
  /**
   * @param {HTMLElement} control
   * @param {string} message
   */
  constructor(control, message) {
    super(message);
    this.control = control;
  }
}

/**
 * Joins named fields into an object.
 * @param {[string, Fields][]} fields
 * @returns {Fields}
 */
export function record(fields) {
  return {
    el: h("div", "questions", fields.map(([, field]) => field.el)),
    read: () => Object.fromEntries(fields.map(([name, field]) => [name, field.read()]).filter(([, value]) => value !== undefined)),
  };
}

/**
 * Fills a form's controls as they were left, and records each change. Passwords are not recorded.
 * @type {(form: HTMLFormElement, state: ViewState, name: string) => void}
 */
export function keepDraft(form, state, name) {
  const controls = /** @type {HTMLInputElement[]} */ ([...form.querySelectorAll("input:not([type=password]), select, textarea")]);
  const ticked = (/** @type {HTMLInputElement} */ control) => control.type === "checkbox" || control.type === "radio";
  const draft = state.get(name, /** @type {(string | boolean)[]} */ ([]));
  draft.slice(0, controls.length).forEach((value, i) => Object.assign(controls[i], ticked(controls[i]) ? { checked: value } : { value }));
  // The parts of a form that depend on a choice follow its change event.
  for (const control of controls) control.dispatchEvent(new Event("change"));
  for (const type of ["input", "change"]) {
    form.addEventListener(type, () => state.set(name, controls.map((control) => (ticked(control) ? control.checked : control.value))));
  }
}
