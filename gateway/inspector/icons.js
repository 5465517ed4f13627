import { svg } from "./dom.js";

const ring = "M8 1.75a6.25 6.25 0 1 0 0 12.5a6.25 6.25 0 1 0 0-12.5";

const paths = {
  alert: "M8 2.25 14.25 13.25H1.75zM8 6.5v3M8 11.4v.1",
  back: "M10 3 5 8l5 5",
  chat: "M2.25 3.25h11.5v7.5H7.5l-3 2.75v-2.75H2.25z",
  check: "M3.25 8.5 6.5 11.75l6.25-7",
  chevron: "M6 4l4 4-4 4",
  cross: "M4 4l8 8M12 4l-8 8",
  dash: "M4 8h8",
  down: "M8 3v10M3.75 8.75 8 13l4.25-4.25",
  file: "M3.75 1.75h5.5l3 3v9.5h-8.5zM9 2v3h3",
  info: `${ring}M8 7.25v4M8 4.8v.1`,
  key: "M5.25 8a2.9 2.9 0 1 0 0 5.8a2.9 2.9 0 1 0 0-5.8M7.4 8.7l6-6M11 5l2 2",
  list: "M5.75 4h8M5.75 8h8M5.75 12h8M2.5 4h.1M2.5 8h.1M2.5 12h.1",
  pause: `${ring}M8 4.75V8l2.25 1.5`,
  question: `${ring}M6.2 6.3c.2-2 3.7-2 3.7.1C9.9 7.8 8 7.7 8 9.1M8 11.3v.1`,
  search: "M7 2.25a4.75 4.75 0 1 0 0 9.5a4.75 4.75 0 1 0 0-9.5M10.5 10.5l3.25 3.25",
  server: "M2.25 2.75h11.5v4H2.25zM2.25 9.25h11.5v4H2.25zM4.75 4.75h.1M4.75 11.25h.1",
  shield: "M8 1.75l5.25 2v4c0 3.25-2.25 5.5-5.25 6.5-3-1-5.25-3.25-5.25-6.5v-4zM5.9 8l1.5 1.5 2.75-3",
  spark: "M8 1.75c.5 3.75 2.5 5.75 6.25 6.25-3.75.5-5.75 2.5-6.25 6.25-.5-3.75-2.5-5.75-6.25-6.25C5.5 7.5 7.5 5.5 8 1.75",
  spin: "M8 2.25A5.75 5.75 0 1 1 2.25 8",
  stop: "M4.25 4.25h7.5v7.5h-7.5z",
  team: "M6 2.75a2.4 2.4 0 1 0 0 4.8a2.4 2.4 0 1 0 0-4.8M1.75 13.25c0-4.5 8.5-4.5 8.5 0M10.75 3c2.25.5 2.25 3.75 0 4.25M12.25 9.9c1.25.6 2 1.75 2 3.35",
  theme: `${ring}M8 1.75v12.5M8 5l4.5-1.25M8 8.25l6-1.7M8 11.5l6-1.75`,
  unread: "M1.75 3.75h12.5v8.5H1.75zM2 4.25l6 4.5 6-4.5",
  up: "M8 13V3M3.75 7.25 8 3l4.25 4.25",
  waterfall: "M2 3.5h7M5 8h6M9 12.5h5",
};

/** @typedef {keyof typeof paths} IconName */

/** @param {IconName} name */
export function icon(name) {
  return svg("svg", { class: `icon icon-${name}`, viewBox: "0 0 16 16", "aria-hidden": "true" }, svg("path", { d: paths[name] }));
}
