// All of the page is built here, from elements and text nodes, so no event's text is ever parsed as markup.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {(Child | Child[])[]} Children */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: never) => unknown)>} Attributes */

/**
 * A piece of the page that a tab or a route shows.
 * @typedef {object} Panel
 * @property {HTMLElement} el
 * @property {() => void} [close]
 * @property {(order: number | undefined, reveal: boolean) => void} [select] Marks the row with an address, or none. With
 *   `reveal`, it also brings that row into view.
 */

/**
 * Makes an element. An attribute whose value is a function is a listener, such as `onclick`.
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {string | Attributes} [attributes] A string is the class.
 * @param {Children} children
 */
export function h(tag, attributes = {}, ...children) {
  return dress(document.createElement(tag), attributes, children);
}

/**
 * @template {keyof SVGElementTagNameMap} K
 * @param {K} tag
 * @param {string | Attributes} [attributes]
 * @param {Children} children
 */
export function svg(tag, attributes = {}, ...children) {
  return dress(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * @template {Element} E
 * @param {E} el
 * @param {string | Attributes} attributes
 * @param {Children} children
 */
function dress(el, attributes, children) {
  for (const [name, value] of Object.entries(typeof attributes === "string" ? { class: attributes || undefined } : attributes)) {
    if (typeof value === "function") el.addEventListener(name.slice(2), /** @type {EventListener} */ (value));
    else if (value !== undefined && value !== false) el.setAttribute(name, value === true ? "" : String(value));
  }
  for (const child of present(children)) el.append(child);
  return el;
}

/**
 * Drops the children that are absent, and joins neighbouring texts.
 * @param {Children} children
 */
function present(children) {
  /** @type {(Node | string)[]} */
  const kept = [];
  for (const child of children.flat()) {
    if (typeof child === "string" && typeof kept.at(-1) === "string") kept[kept.length - 1] += child;
    else if (child) kept.push(child);
  }
  return kept;
}

/**
 * Runs a change to an element's contents. If that removes what had the focus, the nearest focusable container takes it.
 * @param {Element} el
 * @param {() => void} change
 */
function keepingFocus(el, change) {
  const focused = document.activeElement;
  const inside = focused instanceof HTMLElement && focused !== el && el.contains(focused);
  change();
  if (!inside || focused === document.activeElement) return;
  /** @type {HTMLElement | null} */ (focused.isConnected ? focused : el.closest("[tabindex]"))?.focus({ preventScroll: true });
}

/**
 * Replaces an element's children.
 * @template {Element} E
 * @param {E} el
 * @param {Children} children
 */
export function fill(el, ...children) {
  keepingFocus(el, () => el.replaceChildren(...present(children)));
  return el;
}

/**
 * Makes an element's contents look like `children`, and keeps every node that it can, with its focus, selection, scroll
 * position and a click that is under way. The children are only a pattern, so they must be new and have no listeners.
 * @type {(el: Element, ...children: Children) => void}
 */
export const patch = (el, ...children) => patchFrom(el, 0, children);

/**
 * Does what `patch` does, but leaves the first `start` nodes alone.
 * @type {(el: Element, start: number, children: Children) => void}
 */
export function patchFrom(el, start, children) {
  const wanted = present(children).map((child) => (typeof child === "string" ? new Text(child) : child));
  keepingFocus(el, () => patchNodes(el, el.childNodes[start] ?? null, wanted));
}

/** @type {(parent: Element, first: ChildNode | null, wanted: Node[]) => void} */
function patchNodes(parent, first, wanted) {
  let old = first;
  for (const node of wanted) {
    const next = old?.nextSibling ?? null;
    if (!old) parent.append(node);
    else if (old.nodeName !== node.nodeName) old.replaceWith(node);
    else if (old instanceof Text) patchText(old, node.nodeValue ?? "");
    else if (!old.isEqualNode(node)) patchElement(/** @type {Element} */ (old), /** @type {Element} */ (node));
    old = next;
  }
  while (old?.nextSibling) old.nextSibling.remove();
  old?.remove();
}

/** @type {(old: Element, wanted: Element) => void} */
function patchElement(old, wanted) {
  for (const name of old.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  patchNodes(old, old.firstChild, [...wanted.childNodes]);
}

/**
 * Replaces only what follows the common beginning, so that a selection there survives.
 * @type {(node: Text, text: string) => void}
 */
function patchText(node, text) {
  const { data } = node;
  if (data === text) return;
  let same = text.startsWith(data) ? data.length : 0;
  while (same < data.length && data[same] === text[same]) same++;
  node.replaceData(same, data.length - same, text.slice(same));
}

/**
 * Makes `children` the element's children. Those that are in place are not touched, and keep their focus and selection.
 * @param {Element} parent
 * @param {Element[]} children
 */
export function arrange(parent, children) {
  const wanted = new Set(children);
  keepingFocus(parent, () => {
    for (const child of [...parent.children]) {
      if (!wanted.has(child)) child.remove();
    }
    let next = parent.firstElementChild;
    for (const child of children) {
      if (child === next) next = next.nextElementSibling;
      else parent.insertBefore(child, next);
    }
  });
}

/**
 * Returns a function that runs `work` soon, and at most once in `ms`.
 * @param {number} ms
 * @param {() => void} work
 */
export function throttled(ms, work) {
  let waiting = false;
  let ranAt = -Infinity;
  return () => {
    if (waiting) return;
    waiting = true;
    setTimeout(() => {
      waiting = false;
      ranAt = performance.now();
      work();
    }, Math.max(0, ranAt + ms - performance.now()));
  };
}

/**
 * Returns a function that runs `render` only if its arguments differ from those of the call before.
 * @template {unknown[]} A
 * @param {(...inputs: A) => unknown} render
 * @returns {(...inputs: A) => void}
 */
export function onChange(render) {
  /** @type {A | undefined} */
  let last;
  return (...inputs) => {
    if (last && inputs.every((input, i) => input === last?.[i])) return;
    last = inputs;
    render(...inputs);
  };
}
