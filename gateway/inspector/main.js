// The inspector's frame: the list beside the page that the route names.
/** @import { Client } from "../../js/types/index.js" */
/** @import { Panel } from "./dom.js" */
import { connect, GatewayError } from "../../js/src/index.js";
import { newSession } from "./changes.js";
import { fill, h, onChange } from "./dom.js";
import { reason } from "./format.js";
import { icon } from "./icons.js";
import { Outcomes } from "./outcomes.js";
import { currentRoute, firstVisit, homeHref, workersHref } from "./routes.js";
import { SessionPage } from "./session.js";
import { Sidebar } from "./sidebar.js";
import { token, tokenDialog } from "./token.js";
import { forgetViews, restoreViews } from "./view-state.js";
import { button, code, empty, iconButton } from "./widgets.js";
import { workers } from "./workers.js";

/**
 * What every page shares.
 * @typedef {object} App
 * @property {Client} client
 * @property {Client} slowClient For the requests that take time in proportion to their size.
 * @property {Outcomes} outcomes
 * @property {(right: string) => boolean} may Whether the token has a right.
 * @property {string} prefix What the ids of the token's sessions start with.
 * @property {(error: unknown) => void} refused Takes any error of a request, and asks for a token if that is the cause.
 */

const url = new URL(".", location.href);
const client = connect({ url, token, silenceMs: 9000, timeoutMs: 10_000 });
const dialog = tokenDialog();
const main = h("main", { tabindex: -1 });
const home = h("div", "home");
const workersLink = h("a", { class: "side-link", href: workersHref }, icon("server"), "Workers");

/** @type {App} */
const app = { client, slowClient: connect({ url, token, timeoutMs: 120_000 }), outcomes: new Outcomes(), refused, ...(await identify()) };
const sidebar = new Sidebar(app, ({ sessions, total }, whole) => {
  if (whole) drawHome(total > 0 ? "choose" : "first");
  if (!(page instanceof SessionPage)) return;
  const { id } = page.session;
  const open = sessions.find((summary) => summary.sessionId === id);
  if (open?.unread) page.saw(open.lastActivity);
});

/** @type {Panel | SessionPage | undefined} */
let page;
/** The dialog opens by itself only once, so that it can be closed. */
let askedForToken = false;

const drawHome = onChange((/** @type {"choose" | "first" | "locked"} */ state) => {
  const example = `echo '{"eventId":"1","type":"model.completed","payload":{"text":"Hello"}}' | agentfold publish hello`;
  fill(home, h("h1", "unseen", "agentfold inspector"), {
    choose: () => empty("chat", "Choose a session", h("p", "", "Follow it as it streams, answer its requests, and see what it did.")),
    first: () => empty("spark", "Waiting for the first session", h("p", "", "Publish an event and it appears here at once."), code(example)),
    locked: () => empty("key", "This gateway needs a token", button("Enter a token", () => dialog.open(), "primary")),
  }[state]());
});

/**
 * Restores the view state of the token's user, and returns what they may do.
 * @returns {Promise<Pick<App, "may" | "prefix">>}
 */
async function identify() {
  try {
    const { subject, all, prefix, sessions, rights } = await client.me();
    restoreViews(JSON.stringify([subject, all, prefix, sessions]));
    return { may: (right) => rights.includes(right), prefix: prefix ?? "" };
  } catch (error) {
    if (!token && error instanceof GatewayError && error.status === 401) forgetViews();
    // The streams fail too, and say why. The gateway judges each request in any case.
    return { may: () => true, prefix: "" };
  }
}

/** @param {unknown} error */
function refused(error) {
  if (!(error instanceof GatewayError) || error.status !== 401 || askedForToken) return;
  askedForToken = true;
  drawHome("locked");
  dialog.open(token && reason(error));
}

function navigate() {
  const route = currentRoute();
  const id = route.page === "session" ? route.id : undefined;
  if (!(page instanceof SessionPage && page.session.id === id)) {
    page?.close?.();
    document.title = route.page === "workers" ? "Workers · agentfold" : "agentfold";
    if (id) page = new SessionPage(app, id);
    else page = route.page === "workers" ? workers(app) : { el: home };
    fill(main, page.el);
  }
  if (route.page === "session" && page instanceof SessionPage) page.show(route.tab, route.row, firstVisit());
  document.body.dataset.page = route.page;
  workersLink.ariaCurrent = route.page === "workers" ? "page" : null;
  sidebar.highlight(id);
  // On a phone the link that was followed has just left the screen.
  if (route.page !== "home" && !document.activeElement?.checkVisibility()) main.focus();
}

/** A hidden tab holds no connection, and catches up from its cursor when it is shown. */
function followVisibility() {
  const session = page instanceof SessionPage ? page.session : undefined;
  if (document.hidden) {
    sidebar.stop();
    session?.pause();
  } else {
    sidebar.start();
    session?.resume();
  }
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (document.documentElement.dataset.theme || system) === "dark" ? "light" : "dark";
  // Switching back to the system's theme goes back to following it.
  document.documentElement.dataset.theme = next === system ? "" : next;
  localStorage.setItem("agentfold-theme", document.documentElement.dataset.theme);
}

document.documentElement.dataset.theme = localStorage.getItem("agentfold-theme") ?? "";
fill(document.body,
  button("Skip the session list", () => main.focus(), "skip"),
  h("aside", { class: "sidebar", "aria-label": "Navigation" },
    h("header", "",
      h("a", { class: "brand", href: homeHref }, h("img", { src: new URL("icon.svg", import.meta.url).href, alt: "" }), "agentfold"),
      app.may("answer") && iconButton("plus", "New session", () => newSession(app))),
    sidebar.el,
    h("footer", "", workersLink, iconButton("key", "Access token", () => dialog.open()), iconButton("theme", "Switch theme", switchTheme))),
  main,
  app.outcomes.el,
  dialog.el);

addEventListener("hashchange", navigate);
document.addEventListener("visibilitychange", followVisibility);
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || document.activeElement?.matches("textarea, select, .field, [type=search]")) return;
  event.preventDefault();
  sidebar.search.focus();
});
navigate();
followVisibility();
