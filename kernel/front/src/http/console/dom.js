// Pages are functions from state to nodes. A string given here only ever becomes a text node.

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | Child[]} Child */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: any) => void)>} Attributes */

const SVG = "http://www.w3.org/2000/svg";
const SVG_TAGS = new Set(["svg", "path", "rect", "title"]);
const HANDLERS = ["onclick", "oninput", "onkeydown", "onsubmit", "onpointermove", "onpointerleave"];

/**
 * Makes an element. Classes follow the tag, as in `td.number`.
 * @param {string} spec
 * @param {Attributes} [attributes]
 * @param {...Child} children
 */
export function element(spec, attributes = {}, ...children) {
  const [tag, ...classes] = spec.split(".");
  const made = SVG_TAGS.has(tag) ? document.createElementNS(SVG, tag) : document.createElement(tag);
  made.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") Reflect.set(made, name, value);
    else if (value !== undefined && value !== false) {
      made.setAttribute(name, value === true ? "" : String(value));
    }
  }
  made.append(...nodes(children));
  return made;
}

/** @param {unknown[]} children */
function nodes(children) {
  const leaves = /** @type {Leaf[]} */ (children.flat(Infinity));
  // What is left out keeps its place, so that its neighbours are not taken for it when it comes.
  return leaves.map((leaf) =>
    leaf instanceof Node ? leaf : new Text(leaf === false ? "" : String(leaf ?? "")),
  );
}

/**
 * Makes `parent` hold `children`, but keeps the nodes that it has where it can, and with them the
 * focus, the selection and what has been typed. An element whose `data-key` differs is replaced.
 * @param {Element} parent
 * @param {...Child} children
 */
export function show(parent, ...children) {
  const wanted = nodes(children);
  wanted.forEach((node, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(node);
    else if (old instanceof Text && node instanceof Text) {
      if (old.data !== node.data) old.data = node.data;
    } else if (old instanceof Element && node instanceof Element && isSame(old, node)) {
      update(old, node);
    } else old.replaceWith(node);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/** @type {(one: Element, other: Element) => boolean} */
const isSame = (one, other) =>
  one.nodeName === other.nodeName &&
  one.getAttribute("data-key") === other.getAttribute("data-key");

/**
 * @param {Element} old
 * @param {Element} model
 */
function update(old, model) {
  for (const name of old.getAttributeNames()) {
    // Whether a <details> is open is the reader's choice.
    if (!model.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of model.attributes) {
    if (name !== "open" && old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  for (const name of HANDLERS) Reflect.set(old, name, Reflect.get(model, name));
  show(old, [...model.childNodes]);
}

/** @param {string} selector of an element that the page always has */
export const part = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));

/**
 * A handler for a form's `onsubmit`.
 * @param {(values: Record<string, string>, form: HTMLFormElement) => void} act
 */
export const submitted = (act) => (/** @type {SubmitEvent} */ event) => {
  event.preventDefault();
  const form = /** @type {HTMLFormElement} */ (event.target);
  act(Object.fromEntries([...new FormData(form)].map(([name, it]) => [name, String(it)])), form);
};
