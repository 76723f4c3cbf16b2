// Builds and updates the page. A string only ever becomes a text node, so no name or payload can become markup.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | false | undefined | ((event: MouseEvent) => unknown)>} Attributes */

const SVG_TAGS = ["svg", "path"];
const HANDLERS = ["onclick", "onsubmit", "oninput", "onpointermove", "onpointerleave"];

/**
 * An element, from a tag with its classes such as `"div.card.red"`.
 * @param {string} selector
 * @param {Attributes} [attributes]
 * @param {Child[]} children
 * @returns {HTMLElement | SVGElement}
 */
export function el(selector, attributes = {}, ...children) {
  const [tag = "div", ...classes] = selector.split(".");
  const element = SVG_TAGS.includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") Reflect.set(element, name, value);
    else if (typeof value === "string") setAttribute(element, name, value);
  }
  element.append(...present(children));
  return element;
}

/**
 * Makes `parent` hold `children`, keeping the nodes that it has, so that a refresh disturbs no focus or selection.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function update(parent, ...children) {
  const wanted = present(children);
  wanted.forEach((child, index) => {
    const fresh = typeof child === "string" ? new Text(child) : child;
    const old = parent.childNodes[index];
    if (!old) parent.append(fresh);
    else if (old.nodeName !== fresh.nodeName) old.replaceWith(fresh);
    else if (old instanceof Element && fresh instanceof Element) copy(fresh, old);
    else if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/**
 * @param {Element} from
 * @param {Element} to
 */
function copy(from, to) {
  for (const name of to.getAttributeNames()) if (!from.hasAttribute(name)) to.removeAttribute(name);
  for (const { name, value } of from.attributes) if (to.getAttribute(name) !== value) setAttribute(to, name, value);
  for (const name of HANDLERS) Reflect.set(to, name, Reflect.get(from, name));
  update(to, ...from.childNodes);
}

/**
 * @param {Element} element
 * @param {string} name
 * @param {string} value
 */
function setAttribute(element, name, value) {
  // The content security policy forbids the style attribute, but not the property.
  if (name === "style" && element instanceof HTMLElement) element.style.cssText = value;
  else element.setAttribute(name, value);
}

/** @param {Child[]} children */
function present(children) {
  return children.filter((child) => typeof child === "string" || child instanceof Node);
}

/**
 * What has been typed into a form, by field.
 * @param {Element | EventTarget | null} form
 */
export function fields(form) {
  const inputs = form instanceof Element ? [...form.querySelectorAll("input")] : [];
  return Object.fromEntries(inputs.map((input) => [input.name, input.value]));
}
