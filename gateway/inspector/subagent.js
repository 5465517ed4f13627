/** @import { GraphNode, Tool } from "../../js/types/index.js" */
/** @import { RowView } from "./feed.js" */
/** @import { Group } from "./outline.js" */
/** @import { Context } from "./session.js" */
import { h, onChange, patch } from "./dom.js";
import { Rows } from "./feed.js";
import * as format from "./format.js";
import { icon } from "./icons.js";
import { Markdown } from "./markdown/render.js";
import { asText, outputText } from "./tool.js";
import { button, failureBadge, failureLine, mark } from "./widgets.js";

// A card opens with its newest steps and then grows. Only while nobody is reading it are the oldest taken out again.
const firstSteps = 40;
const mostSteps = 200;

/** @type {(group: Group) => number} */
const failuresIn = ({ failed, inner }) => [...inner].reduce((sum, group) => sum + failuresIn(group), failed.size);

/**
 * The card of a subagent: its report, and its own work.
 * @param {Context} context
 * @param {Group} group
 * @param {{create: (key: number) => RowView, following: () => boolean}} outline
 * @returns {RowView}
 */
export function subagentView({ session, state }, group, { create, following }) {
  const node = () => session.row("graph", group.node ?? 0);
  const summary = h("summary");
  const task = h("p", "subagent-task");
  const report = reportView(session);
  const rows = new Rows(h("div", "transcript"), create);
  const earlier = button("Show earlier steps", () => {
    group.from = group.keys.list[Math.max(0, group.keys.index(group.from ?? 0) - mostSteps)];
    update();
  }, "link");
  const card = h("details", { class: "card", ontoggle: () => void update() }, summary, h("div", "subagent-body", task, report.el, earlier, rows.el));
  state.keepOpen(card, `subagent ${group.id}`, node()?.status === "running");

  const draw = onChange((/** @type {GraphNode | undefined} */ row, /** @type {number} */ steps, /** @type {number} */ failures) => {
    patch(summary,
      row && mark(row.status),
      h("span", "card-title", row?.title || group.id),
      h("span", "card-facts",
        failureBadge(failures),
        h("span", "tag", icon("team"), row?.role || "Subagent"),
        h("span", "card-meta", format.dotted(row?.background && "background", steps > 0 && format.count(steps, "step"), row && format.took(row)))),
      icon("chevron"));
    patch(task, !group.call && row?.promptPreview);
  });
  function update() {
    const { list } = group.keys;
    card.open ||= group.revealed;
    group.revealed = false;
    draw(node(), list.length - (group.call ? 1 : 0), failuresIn(group));
    if (!card.open) return rows.show([]);
    report.update(node(), session.row("tools", group.call ?? 0));
    if (list.length > firstSteps) group.from ??= rows.views.keys().next().value ?? list[list.length - firstSteps];
    if (following() && list.length - group.keys.index(group.from ?? 0) > mostSteps) group.from = list[list.length - mostSteps];
    const start = group.keys.index(group.from ?? 0);
    earlier.hidden = start === 0;
    return rows.show(list.slice(start)) || !node();
  }
  return { el: h("div", "row subagent", card), update };
}

/**
 * What a subagent reported. That is the output of the call that started it, unless the call returned at once.
 * @param {Context["session"]} session
 */
function reportView(session) {
  const markdown = new Markdown();
  const failure = failureLine();
  const el = h("section", "value subagent-report", h("h3", "", "Report"), markdown.el, failure.el);
  const draw = onChange((/** @type {string} */ text, /** @type {string | undefined} */ ref) => {
    el.hidden = !text;
    markdown.update(ref ? `${text}…` : text);
    if (ref) failure.attempt(async () => markdown.update(asText(await session.ref(ref))));
  });
  /** @type {(node: GraphNode | undefined, call: Tool | undefined) => void} */
  const update = onChange((node, call) => {
    const output = call && !node?.background && outputText(call);
    if (output) draw(output, call.outputRef);
    else draw(node?.summary !== node?.title ? (node?.summary ?? "") : "", undefined);
  });
  return { el, update };
}
