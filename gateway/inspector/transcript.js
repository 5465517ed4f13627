/** @import { Rows as Changed, Session } from "../../js/types/index.js" */
/** @import { Panel } from "./dom.js" */
/** @import { Context } from "./session.js" */
import { composer } from "./composer.js";
import { fill, h, onChange } from "./dom.js";
import { Feed } from "./feed.js";
import { Outline } from "./outline.js";
import { requests } from "./requests.js";
import { button, empty } from "./widgets.js";

/**
 * Reports whether anything has been published to a session, and not deleted since.
 * @param {Session} session
 */
export const exists = ({ hydration }) => hydration.eventCount + hydration.invalid + hydration.fenced > 0;

/**
 * @param {Context} context
 * @returns {Panel}
 */
export function transcript(context) {
  const { session, state, may } = context;
  const placeholder = h("div");
  /** @type {Feed} */
  const feed = new Feed(context, { label: "Transcript", kind: "transcript", placeholder, create: (key) => outline.create(key) });
  let outline = new Outline(context, feed);
  const box = composer(context, () => feed.follow());
  const pending = requests(context, () => box.focus());

  // A prompt would make the session, so the box for one that does not exist appears only when it is asked for.
  function start() {
    state.set("starting", true);
    take({});
    box.focus();
  }

  const drawPlaceholder = onChange((/** @type {"deleted" | "missing" | "blank"} */ kind) => fill(placeholder, {
    deleted: () => empty("cross", "This session was deleted", h("p", "", "Its events and its snapshot are gone.")),
    missing: () => empty("search", "No session has this id", h("p", "", "Check the id. If a runtime publishes to it, its messages appear here at once."),
      may("answer") && button("Start it with a prompt", start)),
    blank: () => empty("chat", "No messages yet", h("p", "", "They appear here as soon as a runtime publishes to this session.")),
  }[kind]()));

  /** @param {Changed} rows */
  function take(rows) {
    if (exists(session)) state.set("starting", undefined);
    const writable = exists(session) || (state.get("starting", false) && !session.deleted);
    drawPlaceholder(writable ? "blank" : session.deleted ? "deleted" : "missing");
    box.el.hidden = !writable || !may("answer");
    outline.take(rows);
    pending.take(rows);
    box.update();
    feed.schedule();
  }
  take(session.state);
  if (state.get("starting", false)) queueMicrotask(box.focus);
  const unsubscribe = session.subscribe(({ reset, rows }) => {
    if (reset) {
      feed.clear();
      pending.clear();
      outline = new Outline(context, feed);
    }
    take(rows);
  });
  return {
    el: h("div", "conversation", feed.el, h("div", "dock", pending.el, box.el)),
    select(order, reveal) {
      const place = order === undefined ? undefined : outline.locate(order, reveal);
      feed.select(place?.order, reveal ? place?.key : undefined);
      if (order && reveal) pending.select(context.index.subject(order));
    },
    close() {
      unsubscribe();
      feed.close();
    },
  };
}
