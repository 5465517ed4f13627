// The one place where a person learns what became of something that they sent. It is part of the frame, so a message
// outlives the card, the view and the session that it came from.
import { GatewayError } from "../../js/src/index.js";
import { fill, h } from "./dom.js";
import * as format from "./format.js";
import { icon } from "./icons.js";
import { iconButton } from "./widgets.js";

/**
 * @typedef {object} Attempt
 * @property {string} about Names what is acted on. A new attempt on the same thing removes the message of the last one.
 * @property {string} what Begins a sentence, as in "Your prompt".
 * @property {string} href Where it was sent from.
 * @property {HTMLElement} control It is shown as busy, and ignores clicks meanwhile. Every other control still works.
 * @property {() => Promise<unknown>} request
 */

export class Outcomes {
  el = h("div", { class: "outcomes", role: "alert", tabindex: -1 });
  /** @type {Map<string, HTMLElement>} */
  #messages = new Map();

  /**
   * Sends something, and returns whether the gateway accepted it.
   * @param {Attempt} attempt
   */
  async send({ about, what, href, control, request }) {
    if (control.ariaBusy) return false;
    control.ariaBusy = "true";
    this.#dismiss(about);
    try {
      await request();
      return true;
    } catch (error) {
      const [title, detail] = explain(what, error);
      this.#messages.set(about, h("div", "outcome callout bad", icon("alert"),
        h("div", "", h("strong", "", title), h("p", "", detail, " ", h("a", { href }, "Show"))),
        iconButton("cross", "Dismiss", () => this.#dismiss(about))));
      fill(this.el, [...this.#messages.values()]);
      return false;
    } finally {
      control.ariaBusy = null;
    }
  }

  /** @param {string} about */
  #dismiss(about) {
    if (this.#messages.delete(about)) fill(this.el, [...this.#messages.values()]);
  }
}

/** @type {(what: string, error: unknown) => [title: string, detail: string]} */
function explain(what, error) {
  // Without a refusal from the gateway itself, the request may still have reached the log.
  if (!(error instanceof GatewayError) || error.status >= 500) {
    return [`${what} may not have arrived`, `${format.reason(error)} It is safe to try again.`];
  }
  if (!error.winner) return [`${what} was refused`, format.reason(error)];
  const { decision, by, text } = error.winner;
  return [`${what} came too late`, `It was already ${format.decision(decision).toLowerCase()}${by ? ` by ${by}` : ""}${text ? `, with the note "${text}"` : ""}.`];
}
