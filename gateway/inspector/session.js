/** @import { Connection, Session } from "../../js/types/index.js" */
/** @import { Panel } from "./dom.js" */
/** @import { IconName } from "./icons.js" */
/** @import { App } from "./main.js" */
/** @import { Attempt } from "./outcomes.js" */
/** @import { ViewState } from "./view-state.js" */
import { GatewayError } from "../../js/src/index.js";
import { sessionMenu } from "./changes.js";
import { details } from "./details.js";
import { diagnostics } from "./diagnostics.js";
import { fill, h, onChange, patch, throttled } from "./dom.js";
import * as format from "./format.js";
import { icon } from "./icons.js";
import { homeHref, sessionHref } from "./routes.js";
import { RowIndex } from "./row-index.js";
import { search } from "./search.js";
import { team } from "./team.js";
import { timeline } from "./timeline.js";
import { exists, transcript } from "./transcript.js";
import { sessionState } from "./view-state.js";
import { waterfall } from "./waterfall.js";
import { backLink, badge, button, empty, iconButton, iconLink } from "./widgets.js";

/**
 * What the views of one session share.
 * @typedef {object} Context
 * @property {Session} session
 * @property {RowIndex} index
 * @property {ViewState} state
 * @property {App["client"]} client
 * @property {App["slowClient"]} slowClient
 * @property {App["may"]} may
 * @property {(tab: string, row?: number) => string} href
 * @property {(attempt: Omit<Attempt, "href"> & {row?: number}) => Promise<boolean>} send Every change that a person makes
 *   to the session goes through this.
 */

/** @type {[name: string, icon: IconName, open: (context: Context) => Panel][]} */
const views = [
  ["transcript", "chat", transcript],
  ["waterfall", "waterfall", waterfall],
  ["timeline", "list", timeline],
  ["team", "team", team],
  ["diagnostics", "alert", diagnostics],
  ["search", "search", search],
];

const warnings = new Map([
  ["stale", "The runtime has stopped reporting. Its open work is marked as interrupted."],
  ["degraded", "An event was invalid or is missing, so this session may be incomplete."],
]);

/** SessionPage shows one session: its header, one of its views, and the details of the selected row. */
export class SessionPage {
  #client;
  /** @type {Context} */
  #context;
  /** @type {Panel | undefined} */
  #panel;
  #tab = "";
  #details;
  /** Cleared once the reader has marked the session unread, or left it. */
  #reading = true;
  #readCount = 0;
  #title = h("h1");
  #status = h("span", { class: "session-status", role: "status" });
  #facts = h("p", "session-facts");
  #link = h("span", "link-state");
  #banner = h("div", { role: "status" });
  #view = h("div", "session-view");
  #body;
  #links;
  /** What can be done to the session as a whole. */
  #actions;

  /**
   * @param {App} app
   * @param {string} id
   */
  constructor({ client, slowClient, outcomes, may, refused }, id) {
    const session = client.session(id);
    const href = sessionHref.bind(undefined, id);
    this.#client = client;
    /** @type {Session} */
    this.session = session;
    this.#context = {
      client, slowClient, session, may, href, index: new RowIndex(session), state: sessionState(id),
      send: (attempt) => outcomes.send({ ...attempt, about: `${attempt.about} in ${id}`, href: href("transcript", attempt.row) }),
    };
    this.#details = details(this.#context, (order, reveal) => this.#panel?.select?.(order, reveal));
    this.#body = h("div", "session-body", this.#view, this.#details.el);
    // Search is in the header, since a phone has no room for a sixth tab.
    this.#links = views.map(([name, symbol]) =>
      (name === "search" ? iconLink(symbol, "Search this session", href(name)) : h("a", { href: href(name) }, icon(symbol), format.capital(name))));
    const unread = iconButton("unread", "Mark as unread", () => this.#markUnread(unread));
    this.#actions = h("div", "session-actions", this.#links.at(-1), may("read") && unread, sessionMenu(this.#context));
    this.el = h("div", { class: "session", tabindex: -1 },
      h("header", "page-header",
        backLink(),
        h("div", "page-heading", h("div", "page-title", this.#title, this.#status), this.#facts),
        this.#link,
        this.#actions),
      h("nav", { class: "tabs", "aria-label": "Views of the session" }, this.#links.slice(0, -1)),
      this.#banner,
      this.#body);

    const drawHeader = throttled(100, () => this.#drawHeader());
    session.subscribe(({ reset }) => {
      if (reset) this.#markRead();
      if (session.connection.status === "failed") refused(session.connection.error);
      drawHeader();
    });
    this.#drawHeader();
  }

  /**
   * @param {string} tab
   * @param {number | undefined} row
   * @param {boolean} reveal Whether to scroll to the row, and not to where the reader left the view.
   */
  show(tab, row, reveal) {
    const at = Math.max(0, views.findIndex(([name]) => name === tab));
    const [name, , open] = views[at];
    if (name !== this.#tab) {
      this.#tab = name;
      this.#links.forEach((link, i) => (link.ariaCurrent = i === at ? "page" : null));
      this.#panel?.close?.();
      this.#panel = open(this.#context);
      fill(this.#view, this.#panel.el);
    }
    this.#details.show(name, row, reveal);
  }

  /**
   * Notes that the reader has seen the session's activity up to a time.
   * @type {(lastActivity: string) => void}
   */
  saw = onChange((lastActivity) => this.#markRead(lastActivity));

  close() {
    // The list reports new activity only while its filter admits this session.
    if (this.session.hydration.eventCount > this.#readCount) this.#markRead();
    this.#reading = false;
    this.#panel?.close?.();
    this.#details.close();
    this.session.close();
  }

  /** @param {string} [seenAt] */
  #markRead(seenAt) {
    if (!this.#reading || document.hidden || this.session.hydration.eventCount === 0) return;
    this.#readCount = this.session.hydration.eventCount;
    // A mark that is lost leaves a dot in the list until the next one, which is not worth a message.
    this.#client.markRead(this.session.id, seenAt).catch(() => {});
  }

  /** @param {HTMLElement} control */
  async #markUnread(control) {
    this.#reading = false;
    const request = () => this.#client.markUnread(this.session.id);
    if (!(await this.#context.send({ about: "the read mark", what: "Marking the session unread", control, request }))) this.#reading = true;
    else if (this.el.isConnected) location.hash = homeHref;
  }

  #drawHeader() {
    const { id, facts, runtime, hydration, connection } = this.session;
    if (connection.status === "closed") return;
    const title = format.text(facts.title) || id;
    const waiting = format.unanswered(runtime);
    const source = format.text(format.members(facts.forkedFrom).sessionId);
    const found = exists(this.session);
    document.title = `${waiting > 0 ? `(${waiting}) ` : ""}${title} · agentfold`;
    patch(this.#title, title);
    patch(this.#status, found && badge(runtime.status));
    patch(this.#facts, format.dotted(
      facts.pinned === true && "Pinned",
      facts.archived === true && "Archived",
      title !== id && id,
      format.text(facts.model),
      found && format.count(hydration.eventCount, "event"),
      runtime.epoch > 1 && `epoch ${runtime.epoch}`,
      runtime.backgroundWork > 0 && `${runtime.backgroundWork} in the background`,
      format.tokens(format.members(facts.usage)),
      format.cost(facts.costUsd),
    ), source && [" · forked from ", h("a", { href: sessionHref(source) }, source)]);
    this.#actions.hidden = !found;
    this.#link.hidden = !found && connection.status === "live";
    this.#drawConnection(connection, hydration.status);
  }

  #drawConnection = onChange((/** @type {Connection} */ { status, error }, /** @type {string} */ health) => {
    const kind = status === "live" ? "good" : status === "failed" ? "bad" : "warn";
    fill(this.#link, h("span", `dot ${kind}`), format.capital(status));
    const retry = button("Try again", () => this.session.resume(), "link");
    this.#body.hidden = status === "failed" && !this.session.loaded;
    if (this.#body.hidden) {
      fill(this.#banner, empty("alert", "This session cannot be opened", h("p", "", format.reason(error)), retry));
    } else if (status === "failed") {
      fill(this.#banner, h("p", "banner bad", format.reason(error), retry));
    } else if (status === "reconnecting") {
      const cause = error instanceof GatewayError ? format.reason(error) : "The connection is lost.";
      const outage = error instanceof GatewayError && error.code === "nats_unavailable";
      fill(this.#banner, h("p", "banner warn", `${cause} What you see may be out of date, and catches up by itself.`, !outage && retry));
    } else {
      const says = warnings.get(health);
      fill(this.#banner, says && h("p", "banner warn", says, h("a", { href: this.#context.href("diagnostics") }, "Diagnostics")));
    }
  });
}
