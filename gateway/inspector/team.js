/** @import { GraphNode, LaneEvent, Session, TeamWorkbench } from "../../js/types/index.js" */
/** @import { Panel } from "./dom.js" */
import { fill, h, onChange } from "./dom.js";
import * as format from "./format.js";
import { summarise } from "./summary.js";
import { badge, empty, mark, section, tone } from "./widgets.js";

const newest = 200;

/** @type {[string, (status: string) => boolean][]} */
const columns = [
  ["Waiting", (status) => status === "queued" || status === "idle" || tone(status) === "warn"],
  ["Running", (status) => tone(status) === "busy"],
  ["Ended", () => true],
];

/**
 * @param {Session} session
 * @returns {Panel}
 */
export function team(session) {
  const body = h("div", "page-body");
  const draw = onChange((/** @type {TeamWorkbench} */ { hasTeamSurface, rosterNodes, workItems, laneEvents }) => {
    if (!hasTeamSurface) {
      return fill(body, empty("team", "This agent works alone", h("p", "", "Subagents, workers, tasks, handoffs and reviews appear here.")));
    }
    return fill(body,
      rosterNodes.length > 0 && section(counted("Roster", rosterNodes), h("ul", "tiles", ...rosterNodes.slice(-newest).map(member))),
      workItems.length > 0 && section(counted("Work", workItems), board(workItems.slice(-newest))),
      laneEvents.length > 0 && section(counted("Handoffs and reviews", laneEvents), h("ol", "lane", ...laneEvents.slice(-newest).map(laneEvent))));
  });
  const { notice, close } = summarise(session, () => session.loaded && draw(session.state.teamWorkbench));
  return { el: h("div", { class: "page", tabindex: 0, role: "region", "aria-label": "Team" }, notice, body), close };
}

/** @type {(title: string, rows: readonly unknown[]) => string} */
const counted = (title, { length }) => (length > newest ? `${title}: the newest ${newest} of ${format.number(length)}` : title);

/** @param {GraphNode} node */
function member(node) {
  return h("li", "tile",
    h("header", "", h("span", "eyebrow", node.role || node.nodeType), badge(node.status)),
    h("h3", "", node.title || node.nodeId),
    h("p", "tile-text", node.summary || node.promptPreview),
    h("p", "aside", format.dotted(node.background && "background", format.took(node), format.tokens(node.usage), format.cost(node.costUsd))));
}

/** @param {readonly GraphNode[]} nodes */
function board(nodes) {
  return h("div", "board", ...columns.map(([title], i) => {
    const mine = nodes.filter((node) => columns.findIndex(([, holds]) => holds(node.status)) === i);
    return h("div", "board-column",
      h("h3", "", title, h("span", "count", format.number(mine.length))),
      h("ul", "", ...mine.map((node) =>
        h("li", "tile work", mark(node.status), h("div", "",
          h("strong", "", node.title || node.nodeId),
          h("p", "aside", format.dotted(node.nodeType, node.status, format.took(node))))))));
  }));
}

/** @param {LaneEvent} event */
function laneEvent({ status, lane, title, detail, from, to, verdict, createdAt }) {
  return h("li", "", mark(status),
    h("div", "", h("strong", "", title), h("p", "aside", format.dotted(lane, (from || to) && `${from ?? ""} → ${to ?? ""}`, detail))),
    verdict && h("span", "tag", verdict),
    h("time", "aside", format.clock(createdAt)));
}
