// Routes live in the fragment, so that the page works under any path and behind any proxy.

/** @typedef {{page: "home" | "workers"} | {page: "session", id: string, tab: string}} Route */

export const homeHref = "#/";
export const workersHref = "#/workers";

/** @param {string} id */
export const sessionHref = (id, tab = "transcript") => `#/sessions/${encodeURIComponent(id)}${tab === "transcript" ? "" : `/${tab}`}`;

/** @returns {Route} */
export function currentRoute() {
  if (location.hash === workersHref) return { page: "workers" };
  const [, spelled, tab = "transcript"] = /^#\/sessions\/([^/]+)(?:\/(\w+))?$/.exec(location.hash) ?? [];
  if (!spelled) return { page: "home" };
  try {
    return { page: "session", id: decodeURIComponent(spelled), tab };
  } catch {
    // A "%" that was typed and escapes nothing is part of the id.
    return { page: "session", id: spelled, tab };
  }
}
