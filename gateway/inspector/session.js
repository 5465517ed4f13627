/** @import { Client, Connection, Session } from "../../js/types/index.js" */
/** @import { Panel } from "./dom.js" */
/** @import { IconName } from "./icons.js" */
import { diagnostics } from "./diagnostics.js";
import { fill, h, onChange, throttled } from "./dom.js";
import * as format from "./format.js";
import { graph } from "./graph.js";
import { icon } from "./icons.js";
import { homeHref, sessionHref } from "./routes.js";
import { team } from "./team.js";
import { timeline } from "./timeline.js";
import { transcript } from "./transcript.js";
import { backLink, badge, button, empty, iconButton } from "./widgets.js";

/** @type {[name: string, icon: IconName, open: typeof transcript][]} */
const tabs = [
  ["transcript", "chat", transcript],
  ["timeline", "list", timeline],
  ["graph", "graph", graph],
  ["team", "team", team],
  ["diagnostics", "alert", diagnostics],
];

/** @type {Map<string, {text: string}>} Prompts that were typed and not sent, by session. */
const drafts = new Map();

/** SessionPage shows one session: its header, and one of its tabs. */
export class SessionPage {
  #client;
  #options;
  /** @type {Panel | undefined} */
  #panel;
  #tab = "";
  /** Cleared once the reader has marked the session unread, or left it. */
  #reading = true;
  #readCount = 0;
  #title = h("h1");
  #status = h("span", { class: "session-status", role: "status" });
  #facts = h("p", "session-facts");
  #link = h("span", "link-state");
  #banner = h("div", { role: "status" });
  #body = h("div", "session-body");
  #links;

  /**
   * @param {Client} client
   * @param {string} id
   * @param {{mayAnswer: boolean, refused: (error: unknown) => void}} options
   */
  constructor(client, id, { mayAnswer, refused }) {
    this.#client = client;
    this.#options = { mayAnswer, draft: drafts.get(id) ?? { text: "" } };
    drafts.set(id, this.#options.draft);
    /** @type {Session} */
    this.session = client.session(id);
    this.#links = tabs.map(([name, symbol]) => h("a", { href: sessionHref(id, name) }, icon(symbol), format.capital(name)));
    this.el = h("div", "session",
      h("header", "page-header",
        backLink(),
        h("div", "page-heading", h("div", "page-title", this.#title, this.#status), this.#facts),
        this.#link,
        iconButton("unread", "Mark as unread", () => this.#markUnread())),
      h("nav", { class: "tabs", "aria-label": "Views of the session" }, ...this.#links),
      this.#banner,
      this.#body);

    const drawHeader = throttled(100, () => this.#drawHeader());
    this.session.subscribe(({ reset }) => {
      if (reset) this.#markRead();
      if (this.session.connection.status === "failed") refused(this.session.connection.error);
      drawHeader();
    });
    this.#drawHeader();
  }

  /** @param {string} tab */
  show(tab) {
    const at = Math.max(0, tabs.findIndex(([name]) => name === tab));
    const [name, , open] = tabs[at];
    if (name === this.#tab) return;
    this.#tab = name;
    this.#links.forEach((link, i) => (link.ariaCurrent = i === at ? "page" : null));
    this.#panel?.close?.();
    this.#panel = open(this.session, this.#options);
    fill(this.#body, this.#panel.el);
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
    this.session.close();
  }

  /** @param {string} [seenAt] */
  #markRead(seenAt) {
    if (!this.#reading || document.hidden || this.session.hydration.eventCount === 0) return;
    this.#readCount = this.session.hydration.eventCount;
    // A mark that is lost leaves a dot in the list until the next one, which is not worth a message.
    this.#client.markRead(this.session.id, seenAt).catch(() => {});
  }

  async #markUnread() {
    this.#reading = false;
    try {
      await this.#client.markUnread(this.session.id);
      location.hash = homeHref;
    } catch (error) {
      this.#reading = true;
      fill(this.#banner, h("p", "banner bad", format.reason(error)));
    }
  }

  #drawHeader() {
    const { id, facts, runtime, hydration, connection, loaded, deleted } = this.session;
    if (connection.status === "closed") return;
    const title = format.text(facts.title) || id;
    document.title = `${runtime.pendingActions > 0 ? `(${runtime.pendingActions}) ` : ""}${title} · agentfold`;
    this.#drawTitle(title, loaded ? runtime.status : "", format.dotted(
      title !== id && id,
      format.text(facts.model),
      loaded && format.count(hydration.eventCount, "event"),
      runtime.epoch > 1 && `epoch ${runtime.epoch}`,
      runtime.backgroundWork > 0 && `${runtime.backgroundWork} in the background`,
      format.tokens(format.members(facts.usage)),
      format.cost(facts.costUsd),
    ));
    this.#drawConnection(connection, deleted, hydration.status);
  }

  #drawStatus = onChange((/** @type {string} */ status) => fill(this.#status, status && badge(status)));

  #drawTitle = onChange((/** @type {string} */ title, /** @type {string} */ status, /** @type {string} */ facts) => {
    if (this.#title.textContent !== title) fill(this.#title, title);
    this.#drawStatus(status);
    fill(this.#facts, facts);
  });

  #drawConnection = onChange((/** @type {Connection} */ { status, error }, /** @type {boolean} */ deleted, /** @type {string} */ health) => {
    const kind = status === "live" ? "good" : status === "failed" ? "bad" : "warn";
    fill(this.#link, h("span", `dot ${kind}`), format.capital(status));
    const retry = button("Try again", () => this.session.resume(), "link");
    this.#body.hidden = status === "failed" && !this.session.loaded;
    if (this.#body.hidden) {
      fill(this.#banner, empty("alert", "This session cannot be opened", h("p", "", format.reason(error)), retry));
    } else if (status === "failed" || status === "reconnecting") {
      const says = status === "failed" ? format.reason(error) : "The connection is lost. The session goes on from here when it is back.";
      fill(this.#banner, h("p", `banner ${kind}`, says, retry));
    } else {
      const says = deleted ? "This session was deleted." : warnings.get(health);
      const details = !deleted && h("a", { href: sessionHref(this.session.id, "diagnostics") }, "Diagnostics");
      fill(this.#banner, says && h("p", "banner warn", says, details));
    }
  });
}

const warnings = new Map([
  ["stale", "The runtime has stopped reporting. Its open work is marked as interrupted."],
  ["degraded", "An event was invalid or is missing, so this session may be incomplete."],
]);
