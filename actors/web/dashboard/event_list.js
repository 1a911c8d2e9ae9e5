// The event list, with its pause button and its pager.

import { getElement, html } from "../common/dom.js";
import { renderNodeLabel, renderTypeLabel } from "../common/envelope.js";
import { formatNumber } from "../common/format.js";
import { enableArrowKeys, updateTabStop } from "../common/keyboard.js";
import { formatTime, getNodeDate, renderTimeLabel } from "./clock.js";
import { EventPage } from "./event_page.js";
import { getView, onViewChange, updateView } from "./view.js";
import { showMessage, showRows } from "./widgets.js";

/** @import { Envelope } from "../common/envelope.js" */

const PAGE_SIZE = 200;

export class EventList {
  #list = getElement("events");
  // It stays up to date under every view, because it may have events that the node has lost since.
  #unfilteredPage = new EventPage({}, PAGE_SIZE, () => this.#draw());
  #page = this.#unfilteredPage;
  /** @type {Pick<EventPage, "events" | "olderCursor" | "liveCount">} The page as it was last drawn. */
  #shown = this.#page;
  #isPaused = false;
  /** @type {Map<string, string>} For the `before` of each page that was reached with Older, that of the previous one. */
  #newerCursors = new Map();
  #canLoad = false;

  /** @param {(event: Envelope) => void} onSelect */
  constructor(onSelect) {
    this.onSelect = onSelect;
    enableArrowKeys(this.#list);
    getElement("pause").addEventListener("click", () => {
      this.#isPaused = !this.#isPaused;
      this.#draw();
    });
    getElement("older").addEventListener("click", () => {
      const before = this.#getOlderCursor();
      if (!before) return;
      this.#newerCursors.set(before, getView().before ?? "");
      updateView({ before });
    });
    getElement("newer").addEventListener("click", () =>
      updateView({ before: this.#newerCursors.get(getView().before ?? "") ?? "" }),
    );
    onViewChange(() => this.#showView());
    this.#showView();
  }

  /** The events that the page has, which the node may have evicted since. */
  get loadedEvents() {
    return [...this.#shown.events, ...this.#unfilteredPage.events];
  }

  get #pages() {
    return new Set([this.#page, this.#unfilteredPage]);
  }

  load() {
    this.#canLoad = true;
    for (const page of this.#pages) page.load();
  }

  retryFailedLoad() {
    for (const page of this.#pages) page.retryFailedLoad();
  }

  /** @param {Envelope[]} events */
  addLiveEvents(events) {
    for (const page of this.#pages) page.addLiveEvents(events);
  }

  /** @param {string} reason */
  addGap(reason) {
    for (const page of this.#pages) page.addGap(reason);
  }

  /** Focus the selected row, or the list's tab stop. */
  focus() {
    const buttons = [...this.#list.querySelectorAll("button")];
    (buttons.find(({ tabIndex }) => tabIndex === 0) ?? getElement("search")).focus();
  }

  #showView() {
    const { event: _, ...query } = getView();
    if (JSON.stringify(query) !== JSON.stringify(this.#page.query)) {
      if (this.#page !== this.#unfilteredPage) this.#page.cancelLoad();
      const isFiltered = Object.keys(query).length > 0;
      this.#page = isFiltered ? new EventPage(query, PAGE_SIZE, () => this.#draw()) : this.#unfilteredPage;
      if (isFiltered && this.#canLoad) this.#page.load();
      this.#isPaused = false;
      this.#shown = this.#page;
      this.#list.scrollTop = 0;
    }
    this.#draw();
  }

  #getOlderCursor() {
    return this.#page.state === "loading" ? "" : this.#shown.olderCursor;
  }

  /** Return whether drawing would remove the row on which a keyboard user is. */
  #wouldRemoveFocusedRow() {
    const id = this.#list.querySelector(":focus-visible")?.getAttribute("data-key");
    const hasId = (/** @type {Envelope} */ event) => event.id === id;
    return this.#shown.events.some(hasId) && !this.#page.events.some(hasId);
  }

  #draw() {
    this.#isPaused ||= this.#wouldRemoveFocusedRow();
    const { events, olderCursor, liveCount, errorMessage } = this.#page;
    if (!this.#isPaused) this.#shown = { events, olderCursor, liveCount };
    showRows(this.#list, this.#shown.events, (event) => this.#renderRow(event), getNodeDate().toDateString());
    const { event: selectedId, before } = getView();
    for (const button of this.#list.querySelectorAll("button")) {
      button.ariaCurrent = button.dataset.key === selectedId ? "true" : null;
    }
    updateTabStop(this.#list);

    const newCount = liveCount - this.#shown.liveCount;
    const resume = newCount ? `Resume (${formatNumber(newCount)} new)` : "Resume";
    getElement("pause").textContent = this.#isPaused ? resume : "Pause";
    getElement("pause").classList.toggle("primary", this.#isPaused);
    // With `disabled`, a button would drop the focus.
    getElement("newer").ariaDisabled = String(!before);
    getElement("older").ariaDisabled = String(!this.#getOlderCursor());
    showMessage("events-failed", errorMessage && `Could not load past events: ${errorMessage}`);
    showMessage("events-status", this.#describePage());
  }

  #describePage() {
    const { state, query, lastGapAt } = this.#page;
    if (state !== "loaded") return state === "loading" ? "Searching…" : "";
    if (this.#getOlderCursor()) return query.before ? "An older page, which new events do not change." : "";
    const isFiltered = Object.keys(query).some((name) => name !== "before");
    const noun = isFiltered ? "matching events" : "events";
    const extent = `The node has no ${this.#page.events.length || query.before ? "older " : ""}${noun}.`;
    return lastGapAt ? `${extent} It may lack some from before ${formatTime(lastGapAt)}.` : extent;
  }

  /** @param {Envelope} event */
  #renderRow(event) {
    return html(
      "button",
      { type: "button", class: "row", "data-key": event.id, click: () => this.onSelect(event) },
      renderTimeLabel(event.at),
      renderNodeLabel(event.node),
      html("span", { class: "kind type muted" }, event.kind),
      html(
        "span",
        { class: "description" },
        html("span", { class: "event-type" }, renderTypeLabel(event)),
        html(
          "span",
          { class: "summary", title: event.summary },
          event.agentId && html("span", { class: "agent" }, event.agentId),
          event.summary,
        ),
      ),
    );
  }
}
