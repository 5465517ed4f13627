/** @import { Session } from "../../js/types/index.js" */
import { h, throttled } from "./dom.js";
import { button, failureLine } from "./widgets.js";

/** Sessions of up to this many events are loaded whole for the tabs that summarise them. */
const loadedWhole = 20_000;

/**
 * Keeps a summary of a session drawn. It returns a notice for while older rows are missing, and what ends it.
 * @param {Session} session
 * @param {() => void} draw
 */
export function summarise(session, draw) {
  const failure = failureLine();
  const loadAll = () => failure.attempt(() => session.loadAll());
  const notice = h("div", "notice", "This shows the newest part of the session.", button("Load all of it", loadAll, "link"), failure.el);
  let open = true;
  const render = () => {
    notice.hidden = !session.hasOlder;
    if (open) draw();
  };
  const later = throttled(200, render);
  const complete = () => session.hasOlder && session.hydration.eventCount <= loadedWhole && loadAll();
  const unsubscribe = session.subscribe((change) => {
    if (change.reset) complete();
    later();
  });
  complete();
  queueMicrotask(render);
  return {
    notice,
    close() {
      open = false;
      unsubscribe();
    },
  };
}
