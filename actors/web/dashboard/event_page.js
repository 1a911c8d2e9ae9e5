// One page of the newest events that match a query: those from the live stream, followed by the node's past ones.

import { describeError, HttpError } from "./api.js";
import { getNodeDate } from "./clock.js";
import { connection } from "./connection.js";
import { createPredicate, searchEvents } from "./event_query.js";
import { throttle } from "./timers.js";

/** @import { Envelope } from "../common/envelope.js" */
/** @import { EventQuery } from "./event_query.js" */

// Drawing at every frame would leave too little time to process the stream of a busy node.
const MIN_DRAW_INTERVAL_MS = 250;

export class EventPage {
  /** @type {Envelope[]} Newest first. */
  events = [];
  /** The number of matches from the live stream. */
  liveCount = 0;
  /** @type {"loading" | "loaded" | "failed" | "retrying" | "rejected"} Of the past events. */
  state = "loading";
  errorMessage = "";
  /** The node may lack matches from up to this time. */
  lastGapAt = "";
  /** The `before` of the next page, or "" if there is none. */
  olderCursor = "";
  /** @type {Envelope[]} */
  #liveEvents = [];
  /** @type {Envelope[]} */
  #pastEvents = [];
  #loadCount = 0;

  /**
   * @param {EventQuery} query
   * @param {number} size
   * @param {() => void} onChange
   */
  constructor(query, size, onChange) {
    this.query = query;
    this.size = size;
    this.matchesEvent = createPredicate(query);
    this.notify = throttle(MIN_DRAW_INTERVAL_MS, onChange);
  }

  /** Ask the node for past events. Call it once the stream is open, so that no event is missed in between. */
  async load() {
    const loadCount = ++this.#loadCount;
    // An error stays on the page during a retry.
    this.state = this.errorMessage ? "retrying" : "loading";
    this.lastGapAt = "";
    this.notify();
    /** @type {Envelope[]} */
    const found = [];
    try {
      for await (const { events, next = "", lastGapAt = "" } of searchEvents(this.query, this.size)) {
        if (loadCount !== this.#loadCount) return;
        found.push(...events);
        this.#pastEvents = found;
        this.olderCursor = next;
        if (lastGapAt > this.lastGapAt) this.lastGapAt = lastGapAt;
        this.#mergeEvents();
      }
      Object.assign(this, { state: "loaded", errorMessage: "" });
    } catch (error) {
      if (loadCount !== this.#loadCount) return;
      const isInvalidQuery = error instanceof HttpError && error.isFromNode && error.status === 400;
      this.state = isInvalidQuery ? "rejected" : "failed";
      this.errorMessage = `${describeError(error)}.${isInvalidQuery ? "" : " Retrying."}`;
    }
    this.notify();
  }

  retryFailedLoad() {
    if (this.state === "failed") this.load();
  }

  cancelLoad() {
    this.#loadCount++;
  }

  /** @param {Envelope[]} events Oldest first. */
  addLiveEvents(events) {
    const matches = events.filter(this.matchesEvent);
    if (!matches.length) return;
    this.liveCount += matches.length;
    // One more than fits, which shows that there is an older page.
    this.#liveEvents = removeDuplicates([...matches.reverse(), ...this.#liveEvents]).slice(0, this.size + 1);
    this.#mergeEvents();
  }

  /** @param {string} reason Of a gap in the live stream. */
  addGap(reason) {
    if (reason === "upstream" && this.query.node === connection.nodeName) return;
    this.lastGapAt = getNodeDate().toISOString();
    this.notify();
  }

  #mergeEvents() {
    const events = removeDuplicates([...this.#liveEvents, ...this.#pastEvents]);
    this.events = events.slice(0, this.size);
    if (events.length > this.size) this.olderCursor = events[this.size - 1].id;
    this.notify();
  }
}

/**
 * The stream and a search overlap, and after a crash a node may ingest some of its peers' events again.
 * @param {Envelope[]} events
 */
function removeDuplicates(events) {
  return [...new Map(events.map((event) => [event.id, event])).values()];
}
