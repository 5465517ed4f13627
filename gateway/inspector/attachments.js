// The files of a prompt, a reply or a tool's result. A Blob's URL has the page's origin, so no Blob gets a type that a
// browser could open as a page.
/** @import { Attachment, Json, Session } from "../../js/types/index.js" */
import { fill, h, onChange } from "./dom.js";
import * as format from "./format.js";
import { icon } from "./icons.js";
import { failureLine } from "./widgets.js";

const pictureType = /^image\/(?:png|jpeg|gif|webp|avif)\b/i;
/** A larger picture is only offered as a download. */
const largestPicture = 16 << 20;

/**
 * @param {Session} session
 * @returns {{el: HTMLElement, update: (files: readonly Attachment[] | undefined) => void}}
 */
export function attachmentsView(session) {
  const el = h("div", "attachments");
  // A runtime can publish any JSON as its attachments.
  const draw = onChange((/** @type {string} */ json) => fill(el, format.items(JSON.parse(json)).map((file) => attachment(session, file))));
  return { el, update: (files) => draw(JSON.stringify(files ?? [])) };
}

/** @type {(session: Session, file: Json) => HTMLElement} */
function attachment(session, file) {
  const { size, ...texts } = format.members(file);
  const [fileId, url, mediaType, given] = [texts.fileId, texts.url, texts.mediaType, texts.name].map(format.text);
  const name = given || (mediaType.startsWith("image/") ? "Image" : "File");
  const label = [icon("file"), h("span", "file-name", name), h("span", "aside", typeof size === "number" ? format.size(size) : mediaType)];
  if (!fileId && !url.startsWith("data:")) {
    // An event cannot make the browser fetch from another site.
    const link = /^https?:\/\//i.test(url) && h("a", { class: "file", href: url, title: url, target: "_blank", rel: "noopener noreferrer" }, label);
    return h("div", "attachment", link || h("span", "file", label));
  }

  /** @param {string} type */
  async function blobUrl(type) {
    const content = await (fileId ? session.file(fileId) : fetch(url).then((response) => response.blob()));
    return URL.createObjectURL(new Blob([content], { type }));
  }

  async function download() {
    const href = await blobUrl("application/octet-stream");
    h("a", { href, download: name }).click();
    // Some browsers read the URL only after the click has returned.
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }

  /** @param {string} type */
  async function showPicture(type) {
    const picture = h("img", { src: await blobUrl(type), alt: name });
    await picture.decode().finally(() => URL.revokeObjectURL(picture.src));
    el.prepend(picture);
  }

  const [saving, showing] = [failureLine(), failureLine()];
  const save = h("button", { type: "button", class: "file", title: "Download", onclick: () => saving.attempt(download) }, label);
  const el = h("div", "attachment", save, showing.el, saving.el);
  const [type] = pictureType.exec(mediaType) ?? [];
  if (type && !(Number(size) > largestPicture)) showing.attempt(() => showPicture(type));
  return el;
}
