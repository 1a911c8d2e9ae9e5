// The filter form. It writes to the view, and shows the view.

import { getElement, html, renderIfChanged } from "../common/dom.js";
import { describeError, requestJson } from "./api.js";
import { getView, onViewChange, updateView } from "./view.js";
import { showMessage } from "./widgets.js";

/** @import { Envelope } from "../common/envelope.js" */

// Twice as many as the node returns. Publishers choose their own kinds, so a menu needs a limit.
const MAX_OPTIONS = 1000;
// Typing is debounced, so that a word causes one search instead of one for each letter.
const DEBOUNCE_MS = 200;

export class Filters {
  #search = getElement("search", HTMLInputElement);
  #menus = { kind: new Menu("kind", "All kinds"), node: new Menu("node", "All nodes") };
  #debounceTimer = 0;
  #hasLoadFailed = false;

  constructor() {
    getElement("filters").addEventListener("submit", (event) => event.preventDefault());
    this.#search.addEventListener("input", () => {
      clearTimeout(this.#debounceTimer);
      this.#debounceTimer = setTimeout(() => this.#applyText(), DEBOUNCE_MS);
    });
    for (const name of ["since", "until"]) {
      const field = getElement(name, HTMLInputElement);
      // The fields show whole seconds. The node's `since` is exclusive, and its `until` is inclusive.
      const offsetMs = name === "since" ? -1 : 999;
      field.addEventListener("change", () => {
        const timestamp = new Date(Date.parse(field.value) + offsetMs).toJSON() ?? "";
        updateView({ [name]: field.validity.valid ? timestamp : "", before: "" }, "replaceState");
      });
    }
    getElement("clear-filters").addEventListener("click", () => {
      updateView({ text: "", kind: "", node: "", since: "", until: "", before: "" });
      this.#search.focus();
    });
    onViewChange(() => this.#showView());
    this.#showView();
  }

  async load() {
    try {
      const { kinds, nodes } = await requestJson("events/names");
      this.#menus.kind.addOptions(kinds);
      this.#menus.node.addOptions(nodes);
      this.#hasLoadFailed = false;
      showMessage("menus-failed", "");
    } catch (error) {
      this.#hasLoadFailed = true;
      showMessage("menus-failed", `The menus are incomplete: ${describeError(error)}.`);
    }
  }

  retryFailedLoad() {
    if (this.#hasLoadFailed) this.load();
  }

  /** @param {Envelope[]} events */
  addLiveEvents(events) {
    this.#menus.kind.addOptions(events.map(({ kind }) => kind));
    this.#menus.node.addOptions(events.map(({ node }) => node));
  }

  #applyText() {
    this.#debounceTimer = 0;
    // A search is one entry in the browser's history, however often it is edited.
    updateView({ text: this.#search.value, before: "" }, getView().text ? "replaceState" : "pushState");
  }

  #showView() {
    const { text = "", kind = "", node = "", since = "", until = "" } = getView();
    if (!this.#debounceTimer) this.#search.value = text;
    this.#menus.kind.selectOption(kind);
    this.#menus.node.selectOption(node);
    showTime(getElement("since", HTMLInputElement), Date.parse(since) + 1);
    showTime(getElement("until", HTMLInputElement), Date.parse(until));
    if (since || until) getElement("time-range", HTMLDetailsElement).open = true;
    getElement("clear-filters").hidden = !(text || kind || node || since || until);
  }
}

/** A sorted menu for one field of the view. */
class Menu {
  /** @type {Set<string>} */
  #values = new Set();

  /**
   * @param {"kind" | "node"} name
   * @param {string} emptyLabel
   */
  constructor(name, emptyLabel) {
    this.element = getElement(name, HTMLSelectElement);
    this.emptyLabel = emptyLabel;
    this.element.addEventListener("change", () => updateView({ [name]: this.element.value, before: "" }));
  }

  /** @param {string[]} values */
  addOptions(values) {
    const previousCount = this.#values.size;
    for (const value of values) if (this.#values.size < MAX_OPTIONS) this.#values.add(value);
    if (this.#values.size > previousCount) this.selectOption(this.element.value);
  }

  /** @param {string} selected */
  selectOption(selected) {
    const values = [...new Set(["", selected, ...this.#values])].sort();
    renderIfChanged(this.element, values, () =>
      values.map((value) => html("option", { value }, value || this.emptyLabel)),
    );
    this.element.value = selected;
  }
}

/**
 * Show a time in the browser's time zone. A field that is being edited is left unchanged.
 * @param {HTMLInputElement} field
 * @param {number} ms NaN for no time.
 */
function showTime(field, ms) {
  if (field === document.activeElement) return;
  const localDate = new Date(ms - 60_000 * new Date(ms).getTimezoneOffset());
  field.value = localDate.toJSON()?.slice(0, "YYYY-MM-DDTHH:MM:SS".length) ?? "";
}
