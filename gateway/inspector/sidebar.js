/** @import { SessionList, SessionPage, SessionQuery, Summary } from "../../js/types/index.js" */
/** @import { App } from "./main.js" */
import { arrange, h, patch, throttled } from "./dom.js";
import * as format from "./format.js";
import { icon } from "./icons.js";
import { sessionHref } from "./routes.js";
import { ViewState } from "./view-state.js";
import { badge, button, tone } from "./widgets.js";

const pageSize = 50;
const pollMs = 2000;

/** @type {[label: string, filter: SessionQuery["filter"], none: string][]} */
const filters = [
  ["All", undefined, "No sessions yet."],
  ["Needs me", "needs-me", "Nothing is waiting for you."],
  ["Unread", "unread", "You have read everything."],
  ["Active", "active", "No session is at work."],
  ["Archived", "archived", "No session is archived."],
];

/** Sidebar is the live list of sessions. */
export class Sidebar {
  search = h("input", {
    type: "search",
    placeholder: "Find by title or id",
    "aria-label": "Find sessions by title or id",
    "aria-keyshortcuts": "/",
    autocapitalize: "off",
    spellcheck: "false",
    maxlength: 256,
    oninput: throttled(150, () => this.#turnTo([])),
  });

  #app;
  #listed;
  #state = new ViewState("list");
  #filter = filters[this.#state.get("filter", 0)];
  /** @type {string[]} The `after` of each page up to the one shown. */
  #trail = this.#state.get("trail", []);
  /** @type {SessionPage | undefined} */
  #page;
  /** Set while that page belongs to an earlier query. */
  #outdated = false;
  /** @type {SessionList | undefined} */
  #stream;
  /** @type {string | undefined} */
  #current;
  /** @type {Map<string, ReturnType<typeof sessionRow>>} */
  #rows = new Map();
  #list = h("ul");
  #note = h("p", { class: "list-note", role: "status" });
  #total = h("span");
  #newer = button("Newer", () => this.#turnTo(this.#trail.slice(0, -1)), "link");
  #older = button("Older", () => this.#turnTo([...this.#trail, this.#page?.next ?? ""]), "link");
  #pager = h("div", "pager", this.#total, this.#newer, this.#older);
  #scroller = h("nav", { class: "session-list", "aria-label": "Sessions" }, this.#note, this.#list, this.#pager);
  #restoreScroll = this.#state.keepScroll(this.#scroller, "list");
  // Over HTTP/1.1 a browser gives all its windows six connections to a host. So that streams leave some for answers,
  // only the window that was last used streams the list, and the others poll it.
  #windows = new BroadcastChannel("agentfold-list");
  #asked = 0;

  /**
   * @param {App} app
   * @param {(page: SessionPage, whole: boolean) => void} listed `whole` is set if nothing is filtered out.
   */
  constructor(app, listed) {
    this.#app = app;
    this.#listed = listed;
    this.search.value = this.#state.get("search", "");
    const choices = filters.map((filter) => {
      const onchange = () => {
        this.#filter = filter;
        this.#turnTo([]);
      };
      return h("label", "", h("input", { type: "radio", name: "filter", class: "unseen", checked: filter === this.#filter, onchange }), filter[0]);
    });
    this.el = h("div", { class: "sessions", onkeydown: (/** @type {KeyboardEvent} */ event) => this.#pressed(event) },
      h("label", "search", icon("search"), this.search, h("kbd", { "aria-hidden": "true" }, "/")),
      h("div", { class: "segments", role: "radiogroup", "aria-label": "Filter" }, ...choices),
      this.#scroller);
    this.#pager.hidden = true;
    this.#windows.onmessage = () => this.stop();
    addEventListener("focus", () => this.#stream || this.start());
    setInterval(() => document.hidden || (this.#stream ? this.#draw() : this.#poll()), pollMs);
  }

  start() {
    this.stop();
    this.#windows.postMessage(null);
    const stream = (this.#stream = this.#app.client.watchSessions(this.#query()));
    stream.subscribe(() => {
      const { status, error } = stream.connection;
      if (error) this.#fail(error);
      else if (status === "live" && stream.page) this.#take(stream.page);
    });
  }

  stop() {
    this.#asked++;
    this.#stream?.close();
    this.#stream = undefined;
  }

  /** @param {string | undefined} id */
  highlight(id) {
    this.#current = id;
    this.#draw();
  }

  #query() {
    return { filter: this.#filter[1], search: this.search.value.trim(), limit: pageSize, after: this.#trail.at(-1) };
  }

  async #poll() {
    const asked = ++this.#asked;
    try {
      const page = await this.#app.client.sessions(this.#query());
      if (asked === this.#asked) this.#take(page);
    } catch (error) {
      if (asked === this.#asked) this.#fail(error);
    }
  }

  /** @param {string[]} trail */
  #turnTo(trail) {
    this.#trail = trail;
    this.#state.set("trail", trail);
    this.#state.set("filter", filters.indexOf(this.#filter));
    this.#state.set("search", this.search.value);
    this.#outdated = true;
    this.#list.ariaBusy = "true";
    this.#scroller.scrollTo(0, 0);
    this.start();
  }

  /** @param {unknown} error */
  #fail(error) {
    if (this.#outdated) this.#page = { sessions: [], total: 0 };
    patch(this.#note, format.reason(error), Boolean(this.#page?.sessions.length) && " This list may be out of date.");
    this.#draw();
    this.#app.refused(error);
  }

  /** @param {SessionPage} page */
  #take(page) {
    // The last page of a list that shrinks becomes empty.
    if (page.sessions.length === 0 && this.#trail.length > 0) return this.#turnTo(this.#trail.slice(0, -1));
    [this.#page, this.#outdated, this.#list.ariaBusy] = [page, false, null];
    const { search, filter } = this.#query();
    patch(this.#note, page.sessions.length === 0 && (search ? `Nothing here matches "${search}".` : this.#filter[2]));
    this.#draw();
    this.#restoreScroll();
    this.#listed(page, !search && !filter);
  }

  /** Opens the session whose id was typed, or else the first match. The list on the screen may be of an earlier query. */
  async #openTyped() {
    const query = { ...this.#query(), after: undefined };
    try {
      const [byId, found] = await Promise.all([{ prefix: query.search, limit: 1000 }, query].map((asked) => this.#app.client.sessions(asked)));
      const best = byId.sessions.find(({ sessionId }) => sessionId === query.search)
        ?? found.sessions.find(({ sessionId }) => sessionId.toLowerCase() === query.search.toLowerCase())
        ?? found.sessions.at(0);
      if (best && query.search === this.#query().search) location.hash = sessionHref(best.sessionId);
    } catch (error) {
      this.#fail(error);
    }
  }

  #draw() {
    if (!this.#page) return;
    const { next, total } = this.#page;
    const sessions = [...this.#page.sessions];
    // Rows keep their places under a mouse, so that activity elsewhere does not move the one about to be clicked.
    if (this.#list.matches(":hover") && matchMedia("(hover: hover)").matches) {
      const places = new Map([...this.#rows.keys()].map((id, place) => [id, place]));
      sessions.sort((a, b) => (places.get(a.sessionId) ?? pageSize) - (places.get(b.sessionId) ?? pageSize));
    }
    const focused = [...this.#rows.values()].findIndex((row) => row.link === document.activeElement);
    this.#rows = new Map(sessions.map((summary) => {
      const row = this.#rows.get(summary.sessionId) ?? sessionRow(summary.sessionId);
      row.update(summary, summary.sessionId === this.#current);
      return [summary.sessionId, row];
    }));
    arrange(this.#list, [...this.#rows.values()].map((row) => row.el));
    // The list is one stop for the Tab key. If the row with the focus has left it, the next one takes over.
    const links = [...this.#rows.values()].map((row) => row.link);
    const stop = links.find((link) => link === document.activeElement) ?? (focused >= 0 ? (links[focused] ?? links.at(-1)) : undefined);
    const tabStop = stop ?? this.#rows.get(this.#current ?? "")?.link ?? links[0];
    for (const link of links) link.tabIndex = link === tabStop ? 0 : -1;
    if (focused >= 0 && stop !== document.activeElement) (stop ?? this.search).focus();
    patch(this.#total, format.count(total, "session"));
    this.#newer.disabled = this.#trail.length === 0;
    this.#older.disabled = !next;
    this.#pager.hidden = this.#newer.disabled && this.#older.disabled;
  }

  /** @param {KeyboardEvent} event */
  #pressed(event) {
    /** @type {HTMLElement[]} */
    const stops = [this.search, ...this.#list.querySelectorAll("a")];
    const at = stops.indexOf(/** @type {HTMLElement} */ (event.target));
    if (at === 0 && event.key === "Enter" && !event.isComposing) this.#openTyped();
    if (at < 0 || (event.key !== "ArrowDown" && event.key !== "ArrowUp")) return;
    event.preventDefault();
    stops[at + (event.key === "ArrowDown" ? 1 : -1)]?.focus();
    this.#draw();
  }
}

/** @param {string} id */
function sessionRow(id) {
  const link = h("a", { href: sessionHref(id), title: id });
  return {
    el: h("li", "", link),
    link,
    /** @type {(summary: Summary, current: boolean) => void} */
    update(summary, current) {
      const { title, pinned, archived, preview, status, backgroundWork, lastActivity } = summary;
      const [waiting, unread] = [format.unanswered(summary), summary.unread && !current];
      link.ariaCurrent = current ? "true" : null;
      link.classList.toggle("is-unread", unread);
      patch(link,
        h("span", "session-line",
          h("span", "session-name", title || id),
          pinned && h("span", { class: "mark", role: "img", "aria-label": "pinned" }, icon("pin")),
          h("time", "", format.ago(lastActivity))),
        h("span", "session-preview", !title && preview),
        h("span", "session-state",
          waiting > 0 ? badge("waiting", waiting > 1 ? `Needs you · ${waiting}` : "Needs you") : h("span", `dot ${tone(status)}`),
          h("span", "session-rest", format.dotted(waiting === 0 && format.capital(status), archived && "archived", backgroundWork > 0 && `${backgroundWork} in the background`, Boolean(title) && id)),
          unread && h("span", { class: "unread", role: "img", "aria-label": "unread" })));
    },
  };
}
