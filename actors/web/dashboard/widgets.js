// Small interface parts that several panels use.

import { getElement, html } from "../common/dom.js";
import { preserveFocus } from "../common/keyboard.js";

/** @import { Attributes } from "../common/dom.js" */

/**
 * Show `text` in the element with the id `id`, or hide the element if `text` is empty.
 * @param {string} id
 * @param {string} text
 */
export function showMessage(id, text) {
  const element = getElement(id);
  // Screen readers announce each change of an alert.
  if (element.textContent !== text) element.textContent = text;
  element.hidden = !text;
}

/**
 * Wrap a click listener so that a double click calls it once, even if the first click changes the button.
 * @param {() => unknown} listener
 */
export function ignoreRepeatedClicks(listener) {
  return (/** @type {Event} */ event) => {
    if (!(event instanceof UIEvent && event.detail > 1)) listener();
  };
}

/**
 * @param {string} text
 * @param {() => unknown} onClick
 * @param {Attributes} attributes
 */
export function renderButton(text, onClick, attributes = {}) {
  return html("button", { type: "button", click: ignoreRepeatedClicks(onClick), ...attributes }, text);
}

/**
 * Update `list` to show `entries`. Existing rows are reused, so they keep the focus and pending clicks.
 * @template {{id: string}} T
 * @param {HTMLElement} list
 * @param {T[]} entries
 * @param {(entry: T) => HTMLElement} renderEntry
 * @param {string} version Rows of another version are rendered again.
 */
export function showRows(list, entries, renderEntry, version) {
  preserveFocus(list, () => {
    if (list.dataset.version !== version) list.replaceChildren();
    list.dataset.version = version;
    const rows = new Map([...list.children].map((row) => [row.getAttribute("data-id"), row]));
    const ids = new Set(entries.map(({ id }) => id));
    for (const [id, row] of rows) if (!ids.has(id ?? "")) row.remove();
    let next = list.firstElementChild;
    for (const entry of entries) {
      const row = rows.get(entry.id) ?? html("li", { "data-id": entry.id }, renderEntry(entry));
      if (row === next) next = row.nextElementSibling;
      else list.insertBefore(row, next);
    }
  });
}
