/** @import { Client, SessionList, SessionPage, SessionQuery, Summary } from "../../js/types/index.js" */
import { arrange, fill, h, onChange, throttled } from "./dom.js";
import * as format from "./format.js";
import { icon } from "./icons.js";
import { sessionHref } from "./routes.js";
import { badge, button, tone } from "./widgets.js";

const pageSize = 50;
const pollMs = 2000;

/** @type {[label: string, filter: SessionQuery["filter"], none: string][]} */
const filters = [
  ["All", undefined, "No sessions yet."],
  ["Needs me", "needs-me", "Nothing is waiting for you."],
  ["Unread", "unread", "You have read everything."],
  ["Active", "active", "No session is at work."],
];

/** Sidebar is the live list of sessions. */
export class Sidebar {
  search = h("input", {
    type: "search",
    placeholder: "Find by id prefix",
    "aria-label": "Find sessions by the start of their id",
    "aria-keyshortcuts": "/",
    autocapitalize: "off",
    spellcheck: "false",
    oninput: throttled(150, () => this.#turnTo([])),
  });

  #client;
  #hooks;
  #filter = filters[0];
  /** @type {string[]} The `after` of each page up to the one shown. */
  #trail = [];
  /** @type {SessionPage | undefined} */
  #page;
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
  // Over HTTP/1.1 a browser gives all its windows six connections to a host. So that streams leave some for answers,
  // only the window that was last used streams the list, and the others poll it.
  #windows = new BroadcastChannel("agentfold-list");
  #asked = 0;

  /**
   * @param {Client} client
   * @param {{listed: (page: SessionPage, whole: boolean) => void, refused: (error: unknown) => void}} hooks
   */
  constructor(client, hooks) {
    this.#client = client;
    this.#hooks = hooks;
    const choices = filters.map((filter, i) => {
      const onchange = () => {
        this.#filter = filter;
        this.#turnTo([]);
      };
      return h("label", "", h("input", { type: "radio", name: "filter", class: "unseen", checked: i === 0, onchange }), filter[0]);
    });
    this.el = h("div", { class: "sessions", onkeydown: (/** @type {KeyboardEvent} */ event) => this.#pressed(event) },
      h("label", "search", icon("search"), this.search, h("kbd", { "aria-hidden": "true" }, "/")),
      h("div", { class: "segments", role: "radiogroup", "aria-label": "Filter" }, ...choices),
      h("nav", { class: "session-list", "aria-label": "Sessions" }, this.#note, this.#list, this.#pager));
    this.#pager.hidden = true;
    this.#windows.onmessage = () => this.stop();
    addEventListener("focus", () => this.#stream || this.start());
    setInterval(() => document.hidden || (this.#stream ? this.#draw() : this.#poll()), pollMs);
  }

  start() {
    this.stop();
    this.#windows.postMessage(null);
    const stream = (this.#stream = this.#client.watchSessions(this.#query()));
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
    return { filter: this.#filter[1], prefix: this.search.value, limit: pageSize, after: this.#trail.at(-1) };
  }

  async #poll() {
    const asked = ++this.#asked;
    try {
      const page = await this.#client.sessions(this.#query());
      if (asked === this.#asked) this.#take(page);
    } catch (error) {
      if (asked === this.#asked) this.#fail(error);
    }
  }

  /** @param {string[]} trail */
  #turnTo(trail) {
    this.#trail = trail;
    this.#list.parentElement?.scrollTo(0, 0);
    this.start();
  }

  /** @param {unknown} error */
  #fail(error) {
    this.#say(format.reason(error));
    this.#hooks.refused(error);
  }

  /** @param {SessionPage} page */
  #take(page) {
    this.#page = page;
    const prefix = this.search.value;
    this.#say(page.sessions.length > 0 ? "" : prefix ? `No id here starts with "${prefix}".` : this.#filter[2]);
    this.#draw();
    this.#hooks.listed(page, !prefix && !this.#filter[1]);
  }

  #say = onChange((/** @type {string} */ note) => fill(this.#note, note));

  #draw() {
    if (!this.#page) return;
    const { next, total } = this.#page;
    const sessions = [...this.#page.sessions];
    // Rows keep their places under a mouse, so that activity elsewhere does not move the one about to be clicked.
    if (this.#list.matches(":hover") && matchMedia("(hover: hover)").matches) {
      const places = new Map([...this.#rows.keys()].map((id, place) => [id, place]));
      sessions.sort((a, b) => (places.get(a.sessionId) ?? pageSize) - (places.get(b.sessionId) ?? pageSize));
    }
    this.#rows = new Map(sessions.map((summary) => {
      const row = this.#rows.get(summary.sessionId) ?? sessionRow(summary.sessionId);
      row.update(summary, summary.sessionId === this.#current);
      return [summary.sessionId, row];
    }));
    arrange(this.#list, [...this.#rows.values()].map((row) => row.el));
    fill(this.#total, format.count(total, "session"));
    this.#newer.disabled = this.#trail.length === 0;
    this.#older.disabled = !next;
    this.#pager.hidden = this.#newer.disabled && this.#older.disabled;
  }

  /** @param {KeyboardEvent} event */
  #pressed(event) {
    /** @type {HTMLElement[]} */
    const stops = [this.search, ...this.#list.querySelectorAll("a")];
    const at = stops.indexOf(/** @type {HTMLElement} */ (event.target));
    if (at === 0 && event.key === "Enter") stops[1]?.click();
    if (at < 0 || (event.key !== "ArrowDown" && event.key !== "ArrowUp")) return;
    event.preventDefault();
    stops[at + (event.key === "ArrowDown" ? 1 : -1)]?.focus();
  }
}

/** @param {string} id */
function sessionRow(id) {
  const [name, age, preview, state] = [h("span", "session-name"), h("time"), h("span", "session-preview"), h("span", "session-state")];
  const link = h("a", { href: sessionHref(id), title: id }, h("span", "session-line", name, age), preview, state);
  const drawState = onChange((/** @type {string} */ status, /** @type {number} */ pending, /** @type {string} */ rest, /** @type {boolean} */ unread) =>
    fill(state,
      pending > 0 ? badge("waiting", pending > 1 ? `Needs you · ${pending}` : "Needs you") : h("span", `dot ${tone(status)}`),
      h("span", "session-rest", format.dotted(pending === 0 && format.capital(status), rest)),
      unread && h("span", { class: "unread", role: "img", "aria-label": "unread" })));
  return {
    el: h("li", "", link),
    /** @type {(summary: Summary, current: boolean) => void} */
    update({ title, preview: opening = "", status, pendingActions, backgroundWork, lastActivity, unread }, current) {
      link.ariaCurrent = current ? "true" : null;
      link.classList.toggle("is-unread", unread && !current);
      name.textContent = title || id;
      age.textContent = format.ago(lastActivity);
      preview.textContent = title ? "" : opening;
      const rest = format.dotted(backgroundWork > 0 && `${backgroundWork} in the background`, Boolean(title) && id);
      drawState(status, pendingActions, rest, unread && !current);
    },
  };
}
