// The access token. A change of token reloads every tab, which is the surest way to leave nothing of the last user.
import { fill, h } from "./dom.js";
import { homeHref } from "./routes.js";
import { forgetViews } from "./view-state.js";
import { button } from "./widgets.js";

const tokenKey = "agentfold-token";
/** Counts the tokens that were given up on this device. A tab's own token is good only while the count is unchanged. */
const signOutKey = "agentfold-sign-outs";

// A tab that was closed or asleep missed the event below.
if (sessionStorage.getItem(signOutKey) !== localStorage.getItem(signOutKey)) sessionStorage.removeItem(tokenKey);

/** The token that was given in this tab, or remembered on this device. */
export const token = sessionStorage.getItem(tokenKey) ?? localStorage.getItem(tokenKey) ?? undefined;

addEventListener("storage", ({ key }) => (key === signOutKey || key === tokenKey || key === null) && location.reload());
// The browser may keep a page whole for the Back button, and tell it of no change meanwhile.
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());

/** @type {(next: string, remember?: boolean) => void} */
function replaceToken(next, remember) {
  sessionStorage.removeItem(tokenKey);
  localStorage.removeItem(tokenKey);
  const signOuts = String(Number(localStorage.getItem(signOutKey)) + (token ? 1 : 0));
  if (token) localStorage.setItem(signOutKey, signOuts);
  if (localStorage.getItem(signOutKey)) sessionStorage.setItem(signOutKey, signOuts);
  if (next) {
    (remember ? localStorage : sessionStorage).setItem(tokenKey, next);
  } else {
    forgetViews();
    history.replaceState(null, "", homeHref);
  }
  location.reload();
}

/** The dialog that asks for a token. */
export function tokenDialog() {
  const input = h("input", { type: "password", class: "field", required: true, autocomplete: "off" });
  const remember = h("input", { type: "checkbox" });
  const problem = h("p", { class: "failure", role: "alert" });

  /** @param {SubmitEvent} event */
  const onsubmit = (event) => {
    event.preventDefault();
    // People copy a token from a header or a command, with what stands around it.
    const [, pasted] = /^["'\s]*(?:authorization:\s*)?(?:bearer\s+)?([\w.-]+)["'\s]*$/i.exec(input.value) ?? [];
    if (pasted) replaceToken(pasted, remember.checked);
    else fill(problem, "That is not a token. A token has only letters, digits, dots, hyphens and underscores.");
  };
  /** @type {HTMLDialogElement} */
  const el = h("dialog", { "aria-labelledby": "token-title" }, h("form", { onsubmit },
    h("h2", { id: "token-title" }, "Access token"),
    h("p", "aside", "A gateway with authentication needs a token. Its operator makes one with ", h("code", "", "agentfold token"), "."),
    h("label", "labelled", "Token", input),
    h("label", "check", remember, "Remember it on this device"),
    problem,
    h("footer", "", token && button("Forget token", () => replaceToken("")), button("Close", () => el.close()), h("button", "button primary", "Use token"))));

  return {
    el,
    /** @param {string} [why] */
    open(why) {
      if (el.open) return;
      fill(problem, why);
      el.showModal();
    },
  };
}
