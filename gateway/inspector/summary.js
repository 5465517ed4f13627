/** @import { Context } from "./session.js" */
import { h, throttled } from "./dom.js";
import { button, failureLine } from "./widgets.js";

/** Sessions of up to this many events are loaded whole for the views that summarise them. */
const loadedWhole = 20_000;

/**
 * Keeps a summary of a session drawn, from when its rows have loaded. It returns a notice for while rows are missing,
 * and what ends it.
 * @param {Context} context
 * @param {HTMLElement} scroller Its position is restored when the summary is first complete.
 * @param {() => void} draw
 * @param {() => void} [scroll] Called after each draw, and after the position has been restored.
 */
export function summarise({ session, state }, scroller, draw, scroll) {
  const failure = failureLine();
  const loadAll = () => failure.attempt(() => session.loadAll()).then(later);
  const partial = h("div", "notice", "This shows the newest part of the session.", button("Load all of it", loadAll, "link"), failure.el);
  const loading = h("div", "notice", "Loading…");
  const restoreScroll = state.keepScroll(scroller, scroller.ariaLabel ?? "");
  const loadsWhole = () => session.hasOlder && session.hydration.eventCount <= loadedWhole;
  let open = true;
  const render = () => {
    // Drawing each page as it comes would move the rows under the pointer.
    const waiting = !session.loaded || (loadsWhole() && !failure.el.textContent);
    loading.hidden = !waiting;
    partial.hidden = waiting || !session.hasOlder;
    if (!open || waiting) return;
    draw();
    restoreScroll();
    scroll?.();
  };
  const later = throttled(200, render);
  const unsubscribe = session.subscribe((change) => {
    if (change.reset && loadsWhole()) loadAll();
    later();
  });
  if (loadsWhole()) loadAll();
  queueMicrotask(render);
  return {
    notice: h("div", "", loading, partial),
    close() {
      open = false;
      unsubscribe();
    },
  };
}
