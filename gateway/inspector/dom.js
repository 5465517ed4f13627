// All of the page is built here, from elements and text nodes, so no event's text is ever parsed as markup.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: never) => unknown)>} Attributes */

/**
 * A piece of the page that a tab or a route shows.
 * @typedef {object} Panel
 * @property {HTMLElement} el
 * @property {() => void} [close]
 */

/**
 * Makes an element. An attribute whose value is a function is a listener, such as `onclick`.
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {string | Attributes} [attributes] A string is the class.
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  return dress(document.createElement(tag), attributes, children);
}

/**
 * @template {keyof SVGElementTagNameMap} K
 * @param {K} tag
 * @param {string | Attributes} [attributes]
 * @param {Child[]} children
 */
export function svg(tag, attributes = {}, ...children) {
  return dress(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * @template {Element} E
 * @param {E} el
 * @param {string | Attributes} attributes
 * @param {Child[]} children
 */
function dress(el, attributes, children) {
  for (const [name, value] of Object.entries(typeof attributes === "string" ? { class: attributes } : attributes)) {
    if (typeof value === "function") el.addEventListener(name.slice(2), /** @type {EventListener} */ (value));
    else if (value !== undefined && value !== false) el.setAttribute(name, value === true ? "" : String(value));
  }
  return fill(el, ...children);
}

/**
 * Replaces an element's children.
 * @template {Element} E
 * @param {E} el
 * @param {Child[]} children
 */
export function fill(el, ...children) {
  el.replaceChildren(...children.filter((child) => child !== false && child != null));
  return el;
}

/**
 * Makes `children` the element's children. Those that are in place are not touched, and keep their focus and selection.
 * @param {Element} parent
 * @param {Element[]} children
 */
export function arrange(parent, children) {
  const wanted = new Set(children);
  const focused = document.activeElement;
  for (const child of [...parent.children]) {
    if (!wanted.has(child)) child.remove();
  }
  let next = parent.firstElementChild;
  for (const child of children) {
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
  }
  if (focused !== document.activeElement && focused instanceof HTMLElement) focused.focus({ preventScroll: true });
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
