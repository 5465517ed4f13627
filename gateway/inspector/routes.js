// Routes live in the fragment, so that the page works under any path and behind any proxy. A row's address is its `order`,
// which means the same in every view of a session.

/** @typedef {{page: "home" | "workers"} | {page: "session", id: string, tab: string, row?: number}} Route */

export const homeHref = "#/";
export const workersHref = "#/workers";

/** @type {(id: string, tab?: string, row?: number) => string} */
export const sessionHref = (id, tab = "transcript", row) =>
  `#/sessions/${encodeURIComponent(id)}${tab === "transcript" ? "" : `/${tab}`}${row ? `?row=${row}` : ""}`;

/** @returns {Route} */
export function currentRoute() {
  if (location.hash === workersHref) return { page: "workers" };
  const [, spelled, tab = "transcript", row] = /^#\/sessions\/([^/]+?)(?:\/(\w+))?(?:\?row=(\d{1,15}))?$/.exec(location.hash) ?? [];
  if (!spelled) return { page: "home" };
  return { page: "session", id: decode(spelled), tab, row: Number(row) || undefined };
}

/** @param {string} spelled */
function decode(spelled) {
  try {
    return decodeURIComponent(spelled);
  } catch {
    // A "%" that was typed and escapes nothing is part of the id.
    return spelled;
  }
}

/** Marks the current entry of the browser's history. It returns false if the reader came back to it, or reloaded it. */
export function firstVisit() {
  const first = !history.state?.visited;
  if (first) history.replaceState({ visited: true }, "");
  return first;
}
