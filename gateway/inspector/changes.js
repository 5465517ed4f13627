// What a person can do to a conversation: start, edit, fork, rename, pin, archive and delete it.
/** @import { Part, SessionEdit } from "../../js/types/index.js" */
/** @import { App } from "./main.js" */
/** @import { Context } from "./session.js" */
import { ask } from "./dialog.js";
import { fill, h } from "./dom.js";
import * as format from "./format.js";
import { sessionHref } from "./routes.js";
import { sessionState } from "./view-state.js";
import { button, iconButton } from "./widgets.js";

const randomName = () => crypto.getRandomValues(new Uint32Array(1))[0].toString(36);

/**
 * Opens a prompt box for a new id. The session exists from its first prompt.
 * @param {App} app
 */
export function newSession({ prefix }) {
  // A token's prefix that ends in a letter or a digit covers only the ids that go on with a separator.
  const value = `${prefix.replace(/[\p{L}\p{N}]$/u, "$&.")}chat-${randomName()}`;
  const says = "Your first prompt creates it, and waits for a runtime that serves this id.";
  ask({ title: "New session", says, confirm: "Start", field: { label: "Session id", value } }, (id) => {
    sessionState(id).set("starting", true);
    location.hash = sessionHref(id);
    return true;
  });
}

/**
 * The menu in a session's header. It is absent if the token allows none of its items.
 * @param {Context} context
 */
export function sessionMenu(context) {
  const { client, session, state, may, send } = context;
  if (!may("answer") && !may("delete")) return undefined;
  const menu = h("div", { class: "menu", popover: true, role: "group", "aria-label": "Session actions", onbeforetoggle: draw });
  const control = iconButton("more", "More actions", () => {});
  control.popoverTargetElement = menu;

  /** @type {(about: string, what: string, edit: SessionEdit) => Promise<boolean>} */
  const change = (about, what, edit) => send({ about, what, control, request: () => client.editSession(session.id, edit) });

  const rename = () => ask({
    title: "Rename the session",
    says: "All its users see the title. An empty one brings back the runtime's.",
    confirm: "Rename",
    field: { label: "Title", value: format.text(session.facts.title), optional: true, draft: [state, "title"] },
  }, (title) => change("the title", "The new title", { title }));

  const erase = () => ask({
    title: "Delete the session",
    says: `This erases ${session.id} for every user, with its events and files. It cannot be undone.`,
    confirm: "Delete",
    danger: true,
  }, async () => {
    const deleted = await send({ about: "the deletion", what: "The deletion", control, request: () => client.deleteSession(session.id) });
    if (deleted) state.clear();
    return deleted;
  });

  /** @type {(label: string, act: () => unknown) => HTMLElement} */
  const item = (label, act) => button(label, () => {
    menu.hidePopover();
    control.focus();
    act();
  });

  /** @param {ToggleEvent} event */
  function draw({ newState }) {
    if (newState !== "open") return;
    const [pinned, archived] = [session.facts.pinned === true, session.facts.archived === true];
    fill(menu,
      may("answer") && [
        item("Rename…", rename),
        item(pinned ? "Unpin" : "Pin", () => change("the pin", `${pinned ? "Unpinning" : "Pinning"} the session`, { pinned: !pinned })),
        item(archived ? "Unarchive" : "Archive", () => change("archiving", `${archived ? "Unarchiving" : "Archiving"} the session`, { archived: !archived })),
      ],
      mayFork(context) && item("Fork…", () => fork(context, control)),
      may("delete") && item("Delete…", erase));
  }
  return h("div", "", control, menu);
}

/** @param {Context} context */
const mayFork = ({ may }) => may("read") && may("answer");

/**
 * @param {Context} context
 * @param {HTMLElement} control
 * @param {{at: string, row: number}} [end] Without it, the whole session is copied.
 */
function fork({ slowClient, session, state, send }, control, end) {
  ask({
    title: "Fork the session",
    says: `The new session starts with a copy of this one${end ? ", up to the end of this turn" : ""}. Nothing that is copied runs again.`,
    confirm: "Fork",
    field: { label: "Id of the new session", value: `${session.id}.fork-${randomName()}`, draft: [state, `fork ${end?.at ?? ""}`] },
  }, async (target) => {
    const from = location.hash;
    const forked = await send({ about: "the fork", what: "The fork", control, row: end?.row, request: () => slowClient.fork(session.id, target, { at: end?.at }) });
    if (forked && location.hash === from) location.hash = sessionHref(target);
    return forked;
  });
}

/**
 * The button that forks a session at the end of a turn.
 * @param {Context} context
 * @param {string} turnId
 * @param {number} row
 */
export function forkButton(context, turnId, row) {
  const control = iconButton("fork", "Fork from here", () => fork(context, control, { at: turnId, row }));
  return mayFork(context) ? h("div", "row-actions", control) : undefined;
}

/**
 * The buttons under a prompt.
 * @param {Context} context
 * @param {number} order
 */
export function promptButtons({ session, state, may, send }, order) {
  if (!may("answer")) return undefined;
  const read = () => /** @type {Part} */ (session.row("messages", order));
  const about = `the prompt ${order}`;
  const withdraws = "All that follows it is withdrawn, for every user. What the agent has already done is not undone.";

  const edit = iconButton("edit", "Edit", () => {
    const part = read();
    ask({
      title: "Edit the prompt",
      says: `This takes the prompt's place${part.attachments ? ", and keeps its files" : ""}. ${withdraws}`,
      confirm: "Send the edit",
      field: { label: "New text", value: part.text, optional: Boolean(part.attachments), multiline: true, draft: [state, `edit ${part.sourceEventId} ${part.partId}`] },
    }, (text) => send({ about, what: "Your edit", control: edit, row: order, request: () => session.edit(part, text, { attachments: part.attachments }) }));
  });
  const again = iconButton("again", "Regenerate", () => {
    const part = read();
    ask({ title: "Regenerate the reply", says: `The prompt is sent again. ${withdraws}`, confirm: "Send it again" },
      () => send({ about, what: "Your request to regenerate", control: again, row: order, request: () => session.regenerate(part) }));
  });
  return h("div", "row-actions", edit, again);
}
