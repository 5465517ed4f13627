// The files that a person has picked for their next prompt. They are uploaded when it is sent.
import { GatewayError } from "../../js/src/index.js";
import { fill, h, onChange } from "./dom.js";
import * as format from "./format.js";
import { icon } from "./icons.js";
import { iconButton } from "./widgets.js";

const largestFile = 64 << 20;

/** @type {Map<string, File[]>} By session. A File cannot be kept in the view state, so a reload drops these. */
const drafts = new Map();
/** @type {File[]} */
const none = [];

/**
 * @param {string} sessionId
 * @param {() => void} changed Called when the person adds or removes a file.
 */
export function draftFiles(sessionId, changed) {
  const files = () => drafts.get(sessionId) ?? none;
  const list = h("div", "attachments");
  const picker = h("input", { type: "file", multiple: true, hidden: true, onchange: picked });

  function picked() {
    add(picker.files);
    picker.value = "";
  }

  /**
   * Returns whether there was anything to add.
   * @param {FileList | null | undefined} added
   */
  function add(added) {
    if (!added?.length) return false;
    drafts.set(sessionId, [...files(), ...added]);
    changed();
    return true;
  }

  /** @param {File[]} gone */
  const remove = (gone) => void drafts.set(sessionId, files().filter((file) => !gone.includes(file)));

  const draw = onChange((/** @type {File[]} */ shown) => fill(list, shown.map((file) =>
    h("span", "file", icon("file"), h("span", "file-name", file.name), h("span", "aside", format.size(file.size)),
      iconButton("cross", `Remove ${file.name}`, () => {
        remove([file]);
        changed();
      })))));

  return { el: [list, picker, iconButton("clip", "Attach files", () => picker.click())], files, add, remove, update: () => draw(files()) };
}

/**
 * Refuses a file as the gateway would. A browser reports a refusal in the middle of an upload as a fault of the network.
 * @param {File[]} files
 */
export function checkSizes(files) {
  const large = files.find(({ size }) => size > largestFile);
  if (large) throw new GatewayError(413, "too_large", `the file ${large.name} is larger than the limit of ${format.size(largestFile)}`);
}
