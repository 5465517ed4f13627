/** @import { GraphNode, LaneEvent, TeamWorkbench } from "../../js/types/index.js" */
/** @import { Panel } from "./dom.js" */
/** @import { Context } from "./session.js" */
import { h, onChange, patch } from "./dom.js";
import * as format from "./format.js";
import { summarise } from "./summary.js";
import { badge, empty, mark, scrollingPage, section, tone } from "./widgets.js";

/** @typedef {(order: number, label: string) => HTMLElement} Link Leads to a row's place in the transcript. */

const newest = 200;

/** @type {[string, (status: string) => boolean][]} */
const columns = [
  ["Waiting", (status) => status === "queued" || status === "idle" || tone(status) === "warn"],
  ["Running", (status) => tone(status) === "busy"],
  ["Ended", () => true],
];

/**
 * @param {Context} context
 * @returns {Panel}
 */
export function team(context) {
  /** @type {Link} */
  const link = (order, label) => h("a", { href: context.href("transcript", order) }, label);
  const body = h("div", "page-body");
  const draw = onChange((/** @type {TeamWorkbench} */ { hasTeamSurface, rosterNodes, workItems, laneEvents }) => {
    if (!hasTeamSurface) {
      return patch(body, empty("team", "This agent works alone", h("p", "", "Subagents, workers, tasks, handoffs and reviews appear here.")));
    }
    return patch(body,
      rosterNodes.length > 0 && section(counted("Roster", rosterNodes), h("ul", "tiles", ...rosterNodes.slice(-newest).map((node) => member(node, link)))),
      workItems.length > 0 && section(counted("Work", workItems), board(workItems.slice(-newest), link)),
      laneEvents.length > 0 && section(counted("Handoffs and reviews", laneEvents), h("ol", "lane", ...laneEvents.slice(-newest).map((event) => laneEvent(event, link)))));
  });
  const page = scrollingPage("Team", body);
  const { notice, close } = summarise(context, page, () => draw(context.session.state.teamWorkbench));
  return { el: h("div", "conversation", notice, page), close };
}

/** @type {(title: string, rows: readonly unknown[]) => string} */
const counted = (title, { length }) => (length > newest ? `${title}: the newest ${newest} of ${format.number(length)}` : title);

/** @type {(node: GraphNode, link: Link) => HTMLElement} */
function member(node, link) {
  return h("li", "tile",
    h("header", "", h("span", "eyebrow", node.role || node.nodeType), badge(node.status)),
    h("h3", "", link(node.order, node.title || node.nodeId)),
    h("p", "tile-text", (node.summary !== node.title && node.summary) || node.promptPreview),
    h("p", "aside", format.dotted(node.background && "background", format.took(node), format.tokens(node.usage), format.cost(node.costUsd))));
}

/** @type {(nodes: readonly GraphNode[], link: Link) => HTMLElement} */
function board(nodes, link) {
  return h("div", "board", ...columns.map(([title], i) => {
    const mine = nodes.filter((node) => columns.findIndex(([, holds]) => holds(node.status)) === i);
    return h("div", "board-column",
      h("h3", "", title, h("span", "count", format.number(mine.length))),
      h("ul", "", ...mine.map((node) =>
        h("li", "tile work", mark(node.status), h("div", "",
          h("strong", "", link(node.order, node.title || node.nodeId)),
          h("p", "aside", format.dotted(node.nodeType, node.status, format.took(node))))))));
  }));
}

/** @type {(event: LaneEvent, link: Link) => HTMLElement} */
function laneEvent({ order, status, lane, title, detail, from, to, verdict, createdAt }, link) {
  return h("li", "", mark(status),
    h("div", "", h("strong", "", link(order, title)), h("p", "aside", format.dotted(lane, (from || to) && `${from ?? ""} → ${to ?? ""}`, detail))),
    verdict && h("span", "tag", verdict),
    h("time", "aside", format.clock(createdAt)));
}
