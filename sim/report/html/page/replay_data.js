// The run's data, as `sim/report/html` encodes it, and look-ups of the state at a given time. The Python structs of
// the same names document the fields.

import { getElement } from "../../../../actors/web/common/dom.js";

/** @import { Envelope } from "../../../../actors/web/common/envelope.js" */
/** @import { FeedState } from "../../../../actors/web/common/status_icons.js" */
/** @import { NodeStatus } from "../../../../actors/web/common/topology.js" */
/**
 * @typedef {{t: number, end: number, version: string, crash: boolean, sharesRing: boolean, hasHistory: boolean}} Boot
 * @typedef {{t: number, end: number, kind: string, text: string, links: [string, string][], node: string | null}} Fault
 * @typedef {{t: number, line: number, failedAt: number | null}} Step
 * @typedef {{t: number, node: string, text: string, tone: string, event: string | null}} TimelineEntry
 * @typedef {{t: number, node: string, text: string, event: Envelope | null}} Evidence
 * @typedef {"live" | "late" | "duplicate" | "reordered"} Timing
 *
 * @typedef {object} Problem
 * @property {number} t
 * @property {string} title
 * @property {string} message
 * @property {boolean} isExpected
 * @property {Envelope | null} event
 * @property {Evidence[]} evidence
 * @property {string[]} traceback
 * @property {Record<string, string>} appStates
 *
 * @typedef {object} LossFinding
 * @property {number} t
 * @property {string} peer
 * @property {string[]} followers
 * @property {number} count
 * @property {number} position
 * @property {string} title
 * @property {string} message
 * @property {boolean} isUnreported
 * @property {boolean} isMinor
 *
 * @typedef {object} Burst
 * @property {number} first
 * @property {number} last
 * @property {"application" | "system" | "feed-status"} category
 * @property {string} label
 * @property {number} lostCount
 * @property {boolean} isLostForAll
 *
 * @typedef {object} Consumer
 * @property {string} name
 * @property {[t: number, handledCount: number, gapCount: number, waitingCount: number][]} progress
 * @property {string} finalState
 *
 * @typedef {object} Node
 * @property {string} name
 * @property {Boot[]} boots
 * @property {Envelope[]} events The events that it published. A `position` is an index into this list.
 * @property {number[]} times
 * @property {Burst[]} bursts
 * @property {[t: number, size: number][]} ringSizes
 * @property {[t: number, position: number][]} ringStarts
 * @property {[first: number, end: number, t: number, until: number | null][]} storedRanges
 * @property {Consumer[]} consumers
 *
 * @typedef {object} Loss
 * @property {number} first
 * @property {number} last
 * @property {number} count
 * @property {number} burst
 * @property {string} reason
 * @property {string} ownEvents
 * @property {boolean} isUnreported
 * @property {boolean} isMinor
 *
 * @typedef {object} Feed
 * @property {string} follower
 * @property {string} peer
 * @property {boolean} isEverFollowed
 * @property {boolean} isFullyRecorded
 * @property {[t: number, state: FeedState, reason: string][]} states
 * @property {[t: number, first: number, end: number, timing: Timing][]} arrivals
 * @property {[burst: number, first: number, last: number, count: number, t: number, end: number, timing: Timing][]} deliveries
 * @property {Loss[]} losses
 * @property {[first: number, end: number][]} skippedRanges
 * @property {[t: number, position: number][]} cursorMoves
 * @property {[t: number, count: number][]} lostCounts
 * @property {[t: number, end: number | null][]} expiredIntervals
 *
 * @typedef {object} ReplayData
 * @property {string} name
 * @property {string} about
 * @property {string} extraFault The fault that a sweep added, in words, or "".
 * @property {number} seed
 * @property {boolean} passed
 * @property {string[]} caveats
 * @property {string} source
 * @property {number} start
 * @property {number | null} convergenceStart
 * @property {number} end
 * @property {Node[]} nodes
 * @property {Feed[]} feeds
 * @property {Fault[]} faults
 * @property {Step[]} steps
 * @property {TimelineEntry[]} timeline
 * @property {Problem[]} problems
 * @property {LossFinding[]} lossFindings
 *
 * @typedef {{node: Node, position: number}} EventRef An event's publisher, and its index in `events`.
 */

// The minimum difference between two distinct timestamps in the data.
export const TICK_S = 1e-7;

/** @type {ReplayData} */
export const replayData = JSON.parse(getElement("data").textContent ?? "");

const laneByName = new Map(replayData.nodes.map((node, lane) => [node.name, lane]));
const feedsByPeerLane = replayData.nodes.map(({ name }) =>
  replayData.feeds.filter(({ peer }) => peer === name),
);

/** @param {string} name */
export function getLane(name) {
  return laneByName.get(name) ?? -1;
}

/** @param {string} name */
export function getNode(name) {
  return replayData.nodes[getLane(name)];
}

/** @param {Node} node */
export function getFeedsFrom(node) {
  return feedsByPeerLane[getLane(node.name)];
}

/**
 * Return the number of `items` whose key is at most `value`. `items` must be sorted by key.
 * @template T
 * @param {ArrayLike<T>} items
 * @param {number} value
 * @param {(item: T) => number} key
 */
export function bisectRight(items, value, key) {
  let [low, high] = [0, items.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (key(items[middle]) <= value) low = middle + 1;
    else high = middle;
  }
  return low;
}

/**
 * @template {[number, ...unknown[]]} Change
 * @param {Change[]} changes
 * @param {number} t
 * @returns {Change | undefined}
 */
export function getValueAt(changes, t) {
  return changes[bisectRight(changes, t, (change) => change[0]) - 1];
}

/**
 * @param {{t: number, end: number}} interval
 * @param {number} t
 */
export function containsTime(interval, t) {
  return interval.t <= t && (t < interval.end || interval.end === replayData.end);
}

/**
 * @param {Node} node
 * @param {number} t
 */
export function getBootAt(node, t) {
  return node.boots.findLast((boot) => boot.t <= t) ?? node.boots[0];
}

/**
 * @param {Node} node
 * @param {number} t
 * @returns {NodeStatus}
 */
export function getNodeStatusAt(node, t) {
  const boot = getBootAt(node, t);
  return { name: node.name, version: boot.version, running: containsTime(boot, t) };
}

/**
 * Return each arrival of the event at `position` at the follower.
 * @param {Feed} feed
 * @param {number} position
 */
export function getArrivals(feed, position) {
  return feed.arrivals.filter(([, first, end]) => first <= position && position < end);
}

/** Every delivery of every feed, with its peer and the lanes at both ends. */
export const deliveries = replayData.feeds.flatMap((feed) => {
  const [node, from, to] = [getNode(feed.peer), getLane(feed.peer), getLane(feed.follower)];
  return feed.deliveries.map(([burst, first, last, count, t, end, timing]) => {
    const isAnomaly = timing === "duplicate" || timing === "reordered";
    // The events that nodes publish about themselves are drawn faintly, unless they arrive wrongly.
    const isProminent = isAnomaly || node.bursts[burst].category === "application";
    return { first, last, count, t, end, timing, node, from, to, isAnomaly, isProminent };
  });
});

/** @type {Map<string, EventRef>} */
export const eventRefsById = new Map();
for (const node of replayData.nodes) {
  for (const [position, { id }] of node.events.entries()) eventRefsById.set(id, { node, position });
}

/** @param {EventRef} eventRef */
export function getEvent({ node, position }) {
  return node.events[position];
}

/** @param {EventRef} eventRef */
export function getPublishTime({ node, position }) {
  return node.times[position];
}

/**
 * Return all events with `rootId`, from all nodes, in time order.
 * @param {string} rootId
 */
export function getRootEventRefs(rootId) {
  const eventRefs = [...eventRefsById.values()].filter((eventRef) => getEvent(eventRef).rootId === rootId);
  return eventRefs.sort((a, b) => getPublishTime(a) - getPublishTime(b));
}

/**
 * Format `t` seconds as `1:05.250`, or with hours as `1:01:05.250`, like the terminal output.
 * @param {number} t
 */
export function formatTimestamp(t) {
  const ms = Math.round(t * 1000);
  const minutes = Math.floor(ms / 60_000);
  const hours =
    minutes < 60 ? minutes : `${Math.floor(minutes / 60)}:${String(minutes % 60).padStart(2, "0")}`;
  return `${hours}:${((ms % 60_000) / 1000).toFixed(3).padStart(6, "0")}`;
}
