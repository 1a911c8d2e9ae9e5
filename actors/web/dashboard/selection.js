// The panel for the selected event: its envelope, and its causal tree, which grows as more events with the same
// `rootId` arrive.

import { renderCausalTree } from "../common/causal_tree.js";
import { getElement, renderIfChanged, setChildren } from "../common/dom.js";
import { renderEnvelope } from "../common/envelope.js";
import { formatCount, formatNumber } from "../common/format.js";
import { describeError, requestJson } from "./api.js";
import { formatTime } from "./clock.js";
import { EventPage } from "./event_page.js";
import { getView, onViewChange, updateView } from "./view.js";
import { showMessage } from "./widgets.js";

/** @import { Envelope } from "../common/envelope.js" */
/** @import { EventList } from "./event_list.js" */

// A tree loads this many events at first. A button doubles that.
const INITIAL_TREE_SIZE = 5000;

export class EventSelection {
  #panel = getElement("selection");
  /** @type {Envelope | undefined} */
  #event;
  /** @type {EventPage | undefined} The events of the selected root. */
  #page;
  /** @type {Envelope[]} Events of that root that the list had, oldest first. */
  #listedEvents = [];
  /** @type {Element | null} What had the focus when the event was selected. */
  #opener = null;
  #hasLookupFailed = false;

  /** @param {EventList} eventList */
  constructor(eventList) {
    this.eventList = eventList;
    getElement("close").addEventListener("click", () => updateView({ event: "" }));
    getElement("load-tree").addEventListener("click", () => {
      if (this.#event && this.#page) this.#loadTree(this.#event.rootId, 2 * this.#page.size);
      getElement("close").focus(); // This button is hidden while the tree loads.
    });
    addEventListener("keydown", ({ key }) => {
      if (key === "Escape" && !document.querySelector("dialog[open]")) updateView({ event: "" });
    });
    onViewChange(() => this.#showView());
  }

  /** @param {Envelope} event */
  selectEvent(event) {
    if (!this.#panel.contains(document.activeElement)) this.#opener = document.activeElement;
    const method = getView().event ? "replaceState" : "pushState";
    this.#showEvent(event);
    updateView({ event: event.id }, method);
  }

  load() {
    this.#page?.load();
    this.#showView();
  }

  retryFailedLoad() {
    this.#page?.retryFailedLoad();
    if (this.#hasLookupFailed) this.#showView();
  }

  /** @param {Envelope[]} events */
  addLiveEvents(events) {
    this.#page?.addLiveEvents(events);
  }

  /** @param {string} reason */
  addGap(reason) {
    this.#page?.addGap(reason);
  }

  async #showView() {
    const { event: id } = getView();
    this.#hasLookupFailed = false;
    if (!id) return this.#close();
    if (id === this.#event?.id) return;
    let event = this.eventList.loadedEvents.find((event) => event.id === id);
    let message = `The node has no event with the id ${id}. It may have been evicted.`;
    try {
      event ??= (await requestJson("events/search", { query: { id } })).events[0];
    } catch (error) {
      this.#hasLookupFailed = true;
      message = `Could not load the event: ${describeError(error)}. Retrying.`;
    }
    if (id !== getView().event) return;
    if (event) return this.#showEvent(event);
    this.#clear();
    showMessage("incomplete-tree", message);
    this.#panel.hidden = false;
  }

  /** @param {Envelope} event */
  #showEvent(event) {
    const isNewRoot = event.rootId !== this.#event?.rootId;
    this.#event = event;
    if (isNewRoot) {
      this.#listedEvents = this.eventList.loadedEvents
        .filter(({ rootId }) => rootId === event.rootId)
        .reverse();
      this.#loadTree(event.rootId, INITIAL_TREE_SIZE);
    }
    setChildren(getElement("envelope"), renderEnvelope(event));
    getElement("selected-event").hidden = this.#panel.hidden = false;
    this.#drawTree();
    this.#panel.scrollIntoView({ block: "nearest" });
  }

  /**
   * @param {string} root
   * @param {number} size
   */
  #loadTree(root, size) {
    this.#page?.cancelLoad();
    this.#page = new EventPage({ root }, size, () => this.#drawTree());
    this.#page.load();
  }

  #clear() {
    this.#page?.cancelLoad();
    this.#event = this.#page = undefined;
    getElement("selected-event").hidden = getElement("load-tree").hidden = true;
  }

  #close() {
    const hadFocus = this.#panel.contains(document.activeElement);
    this.#clear();
    this.#panel.hidden = true;
    if (!hadFocus) return;
    if (this.#opener instanceof HTMLButtonElement && this.#opener.isConnected) this.#opener.focus();
    else this.eventList.focus();
  }

  #drawTree() {
    const [selected, page] = [this.#event, this.#page];
    if (!selected || !page) return;
    const nodeIds = new Set(page.events.map(({ id }) => id));
    const evictedEvents = [...this.#listedEvents, selected].filter(({ id }) => !nodeIds.has(id));
    const events = [...evictedEvents, ...page.events.toReversed()];
    showMessage("incomplete-tree", describeIncompleteTree(events, page));
    getElement("load-tree").hidden = page.state !== "loaded" || !page.olderCursor;
    // The tree scrolls to the selected row when it is first drawn, so it waits for the rows above that one.
    if (page.state === "loading") return renderIfChanged(getElement("tree"), "", () => ["Loading…"]);
    renderIfChanged(getElement("tree"), [selected.id, events.map(({ id }) => id)], () => [
      renderCausalTree(events, selected, (event) => this.selectEvent(event)),
    ]);
  }
}

/**
 * @param {Envelope[]} events
 * @param {EventPage} page
 */
function describeIncompleteTree(events, { state, errorMessage, olderCursor, size, lastGapAt }) {
  if (errorMessage) return `This tree may be incomplete: ${errorMessage}`;
  if (state === "loading") return "";
  if (olderCursor) return `This tree is incomplete: only its newest ${formatNumber(size)} events are loaded.`;
  const ids = new Set(events.map(({ id }) => id));
  const parentIds = new Set(events.flatMap(({ parentId }) => parentId ?? []));
  const missingCount = [...parentIds].filter((id) => !ids.has(id)).length;
  if (missingCount)
    return `This tree is incomplete: the node lacks ${formatCount(missingCount, "parent event")}.`;
  // A root id need not be an event's id. If the first event is not certain, a gap at any time counts.
  const first = events.reduce((first, event) => (event.at < first.at ? event : first));
  const hasFirstEvent = ids.has(first.rootId) || parentIds.has(first.id);
  const isAffected = lastGapAt && (!hasFirstEvent || lastGapAt >= first.at);
  return isAffected
    ? `This tree may be incomplete: the node may lack events from before ${formatTime(lastGapAt)}.`
    : "";
}
