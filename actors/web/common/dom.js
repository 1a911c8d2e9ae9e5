// Helpers that create and find DOM elements. Strings are only inserted as text nodes, so event text is never
// parsed as markup.

import { preserveFocus } from "./keyboard.js";

/** @typedef {Node | string | null | undefined | false} Child */
/** @typedef {Record<string, string | number | boolean | undefined | EventListener>} Attributes */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes A function value is added as a listener for the event of that name.
 * @param {Child[]} children
 */
export function html(tag, attributes = {}, ...children) {
  return applyAttributes(document.createElement(tag), attributes, children);
}

/**
 * @template {keyof SVGElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes = {}, ...children) {
  return applyAttributes(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function applyAttributes(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== undefined && value !== false) element.setAttribute(name, String(value));
  }
  setChildren(element, ...children);
  return element;
}

/**
 * Replace an element's children.
 * @param {Element} element
 * @param {Child[]} children
 */
export function setChildren(element, ...children) {
  element.replaceChildren(.../** @type {(Node | string)[]} */ (children.filter(Boolean)));
}

/** @type {WeakMap<Element, string>} */
const renderedStates = new WeakMap();

/**
 * Replace the children of `element` with `render()`, unless `state` has the same JSON as in the previous
 * call. The focus moves to the new element with the same `data-key`, or at the same index.
 * @param {Element} element
 * @param {unknown} state
 * @param {() => Child[]} render
 */
export function renderIfChanged(element, state, render) {
  const key = JSON.stringify(state);
  if (renderedStates.get(element) === key) return;
  renderedStates.set(element, key);
  preserveFocus(element, () => setChildren(element, ...render()));
}

/**
 * @template {Element} [E=HTMLElement]
 * @param {string} id
 * @param {new () => E} [type]
 * @returns {E}
 */
export function getElement(id, type) {
  const element = document.getElementById(id);
  if (!(element instanceof (type ?? HTMLElement)))
    throw new Error(`no element with id "${id}" and the expected type`);
  return /** @type {E} */ (/** @type {Element} */ (element));
}

/**
 * Return a function that schedules `draw` for the next animation frame. Calls before that frame are
 * coalesced.
 * @param {() => void} draw
 */
export function throttleToFrameRate(draw) {
  let isScheduled = false;
  return () => {
    if (isScheduled) return;
    isScheduled = true;
    requestAnimationFrame(() => {
      isScheduled = false;
      draw();
    });
  };
}
