import { fill, h } from "./dom.js";
import { button } from "./widgets.js";

const key = "agentfold-token";

/** Returns the token that was given in this tab, or remembered on this device. */
export const storedToken = () => sessionStorage.getItem(key) ?? localStorage.getItem(key) ?? undefined;

/**
 * The dialog that asks for a token.
 * @param {() => void} changed
 */
export function tokenDialog(changed) {
  const input = h("input", { type: "password", class: "field", required: true, autocomplete: "off", pattern: "\\s*[\\w.\\-]+\\s*" });
  const remember = h("input", { type: "checkbox" });
  const problem = h("p", { class: "failure", role: "alert" });
  const forget = button("Forget token", () => store(""));

  /** @param {string} token */
  function store(token) {
    sessionStorage.removeItem(key);
    localStorage.removeItem(key);
    if (token) (remember.checked ? localStorage : sessionStorage).setItem(key, token);
    input.value = "";
    el.close();
    changed();
  }

  /** @param {SubmitEvent} event */
  const onsubmit = (event) => {
    event.preventDefault();
    store(input.value.trim());
  };
  /** @type {HTMLDialogElement} */
  const el = h("dialog", { "aria-labelledby": "token-title" }, h("form", { onsubmit },
    h("h2", { id: "token-title" }, "Access token"),
    h("p", "aside", "A gateway with authentication needs a token. Its operator makes one with ", h("code", "", "agentfold token"), "."),
    h("label", "labelled", "Token", input),
    h("label", "check", remember, "Remember it on this device"),
    problem,
    h("footer", "", forget, button("Close", () => el.close()), h("button", "button primary", "Use token"))));

  return {
    el,
    /** @param {string} [why] */
    open(why) {
      if (el.open) return;
      fill(problem, why);
      forget.hidden = !storedToken();
      el.showModal();
    },
  };
}
