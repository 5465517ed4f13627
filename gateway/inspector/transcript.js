/** @import { Rows as Changed, Session } from "../../js/types/index.js" */
/** @import { Panel } from "./dom.js" */
import { composer } from "./composer.js";
import { h } from "./dom.js";
import { Feed } from "./feed.js";
import { Outline } from "./outline.js";
import { requests } from "./requests.js";
import { empty } from "./widgets.js";

/**
 * @param {Session} session
 * @param {{mayAnswer: boolean, draft: {text: string}}} options
 * @returns {Panel}
 */
export function transcript(session, { mayAnswer, draft }) {
  /** @type {Feed} */
  const feed = new Feed(session, {
    label: "Transcript",
    kind: "transcript",
    placeholder: empty("chat", "No messages yet", h("p", "", "They appear here as soon as a runtime publishes to this session.")),
    create: (key) => outline.create(key),
  });
  let outline = new Outline(session, feed.keys);
  const box = composer(session, draft, () => feed.follow());
  const pending = requests(session, mayAnswer, () => box.focus());

  /** @param {Changed} rows */
  const take = (rows) => {
    outline.take(rows);
    pending.take(rows.actions ?? []);
    box.update();
    feed.schedule();
  };
  take(session.state);
  const unsubscribe = session.subscribe(({ reset, rows }) => {
    if (reset) {
      feed.clear();
      pending.clear();
      outline = new Outline(session, feed.keys);
    }
    take(rows);
  });
  return {
    el: h("div", "conversation", feed.el, h("div", "dock", pending.el, mayAnswer && box.el)),
    close() {
      unsubscribe();
      feed.close();
    },
  };
}
