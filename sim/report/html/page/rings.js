// The ring panel. Each node has a bar that spans all events it publishes in the run and shows those in its ring
// and its history, with its followers' cursors and its consumers below.

import { getElement, html, renderIfChanged } from "../../../../actors/web/common/dom.js";
import { formatCount, formatNumber } from "../../../../actors/web/common/format.js";
import { renderIcon } from "../../../../actors/web/common/status_icons.js";
import {
  bisectRight,
  getBootAt,
  getFeedsFrom,
  getNodeStatusAt,
  getValueAt,
  replayData,
} from "./replay_data.js";

/** @import { Consumer, Feed, Node } from "./replay_data.js" */
/** @typedef {[first: number, end: number]} Range Positions among a node's events, without `end`. */
/** @typedef {ReturnType<typeof getRingAt>} Ring */
/** @typedef {{names: string[], position: number, lostRanges: Range[], text: string}} Cursor */

// With up to this many events, the bar has one cell for each.
const MAX_CELLS = 80;
// A part of the bar is labelled if it has at least this fraction of the width for each character.
const MIN_FRACTION_PER_CHAR = 0.027;
const PART_LABELS = { gone: "gone", stored: "in the history", retained: "in the ring", lost: "lost" };

const getFollowers = (/** @type {Node} */ node) => getFeedsFrom(node).filter((feed) => feed.isEverFollowed);
const panels = new Map(
  replayData.nodes
    .filter((node) => getFollowers(node).length || node.consumers.length)
    .map((node) => [node, html("div", { class: "ring", "data-ring": node.name })]),
);
getElement("rings").append(...(panels.size ? panels.values() : ["No node follows another."]));
getElement("rings").classList.toggle("many", panels.size > 4);

/** @param {number} t */
export function showRings(t) {
  for (const [node, panel] of panels) {
    const ring = getRingAt(node, t);
    const cursors = getCursors(node, ring, t);
    const consumers = node.consumers.map((consumer) => [consumer.name, describeConsumer(consumer, t)]);
    renderIfChanged(panel, [ring, cursors, consumers], () => [
      renderHeading(ring),
      renderBar(node, ring, cursors),
      html("div", { class: "cursors" }, ...cursors.map((cursor) => renderCursor(node, cursor))),
      ...consumers.map(([name, text]) =>
        html("p", { class: "consumer" }, html("b", {}, `consumer ${name}: `), text),
      ),
    ]);
  }
}

/**
 * Outline the ring of `selected` and scroll to it. Without `selected`, remove the outline.
 * @param {Node} [selected]
 */
export function selectRing(selected) {
  for (const [node, panel] of panels) panel.classList.toggle("selected", node === selected);
  if (selected) panels.get(selected)?.scrollIntoView({ block: "nearest" });
}

/**
 * @param {Node} node
 * @param {number} t
 */
function getRingAt(node, t) {
  const { sharesRing, hasHistory } = getBootAt(node, t);
  const end = bisectRight(node.times, t, Number);
  /** @type {Range[]} */
  const storedRanges = [];
  for (const [first, rangeEnd, from, until] of node.storedRanges) {
    if (t < from || t >= (until ?? Infinity) || first >= end) continue;
    const start = storedRanges.at(-1)?.[1] === first ? storedRanges.pop()?.[0] : undefined;
    storedRanges.push([start ?? first, Math.min(rangeEnd, end)]);
  }
  return {
    ...getNodeStatusAt(node, t),
    start: getValueAt(node.ringStarts, t)?.[1] ?? 0,
    end,
    size: (getValueAt(node.ringSizes, t) ?? node.ringSizes[0])[1],
    storedRanges,
    sharesRing,
    hasHistory,
  };
}

/**
 * Return the number of positions from `start` to `end` that are in one of `ranges`.
 * @param {Range[]} ranges
 */
function countPositions(ranges, start = 0, end = Infinity) {
  return ranges.reduce(
    (sum, range) => sum + Math.max(0, Math.min(range[1], end) - Math.max(range[0], start)),
    0,
  );
}

/**
 * Return the cursors on the ring of `node`, lowest position first. Followers with the same position and
 * status share one.
 * @param {Node} node
 * @param {Ring} ring
 * @param {number} t
 * @returns {Cursor[]}
 */
function getCursors(node, ring, t) {
  const cursors = getFollowers(node).map((feed) => getCursor(feed, ring, t));
  return [...Map.groupBy(cursors, ({ position, text }) => `${position} ${text}`).values()]
    .map((group) => ({ ...group[0], names: group.flatMap(({ names }) => names) }))
    .sort((a, b) => a.position - b.position);
}

/**
 * @param {Feed} feed
 * @param {Ring} ring
 * @param {number} t
 * @returns {Cursor}
 */
function getCursor(feed, { end }, t) {
  const position = getValueAt(feed.cursorMoves, t)?.[1] ?? 0;
  const lostCount = getValueAt(feed.lostCounts, t)?.[1] ?? 0;
  const expiredInterval = getValueAt(feed.expiredIntervals, t);
  const unreadCount = end - position - countPositions(feed.skippedRanges, position, end);
  let text = unreadCount > 0 ? `${formatNumber(unreadCount)} behind` : "up to date";
  if (expiredInterval && t < (expiredInterval[1] ?? Infinity))
    text = lostCount ? "cursor expired" : "cursor expired, nothing lost";
  if (lostCount) text += `, ${formatNumber(lostCount)} lost`;
  if (!feed.isFullyRecorded) text = "not fully recorded";
  return { names: [feed.follower], position, lostRanges: getLostRanges(feed, lostCount), text };
}

/**
 * Return the ranges of the first `lostCount` events that the follower loses.
 * @param {Feed} feed
 * @param {number} lostCount
 */
function getLostRanges(feed, lostCount) {
  /** @type {Range[]} */
  const ranges = [];
  let remainingCount = lostCount;
  for (const { first, last, count } of feed.losses) {
    if (remainingCount > 0) ranges.push([first, remainingCount < count ? first + remainingCount : last + 1]);
    remainingCount -= count;
  }
  return ranges;
}

/**
 * @param {Consumer} consumer
 * @param {number} t
 */
function describeConsumer({ progress, finalState }, t) {
  if (!progress.length) return `its state at the end of the run is ${finalState}`;
  const [, handledCount, gapCount, waitingCount] = getValueAt(progress, t) ?? progress[0];
  const text = `${formatNumber(handledCount)} handled, ${formatNumber(waitingCount)} waiting`;
  return gapCount ? `${text}, ${formatCount(gapCount, "gap")}` : text;
}

/** @param {Ring} ring */
function renderHeading({ name, running, start, end, size, sharesRing, hasHistory, storedRanges }) {
  const capacity = `capacity ${formatNumber(size)}${sharesRing ? ", shared" : ""}`;
  const ringText = running
    ? `holds ${formatCount(end - start, "event")} · ${capacity}`
    : "is not running, so its ring is empty";
  const historyText = hasHistory && ` · ${formatNumber(countPositions(storedRanges))} in its history`;
  return html(
    "p",
    {},
    html("span", { class: "node" }, name),
    " ",
    html("span", { class: "muted" }, ringText, historyText),
  );
}

/**
 * @param {Node} node
 * @param {Ring} ring
 * @param {Cursor[]} cursors
 */
function renderBar(node, { start, end, storedRanges }, cursors) {
  /** @type {Record<keyof typeof PART_LABELS, Range[]>} Where parts overlap, the last is shown. */
  const rangesByPart = {
    gone: [[0, start]],
    stored: storedRanges,
    retained: [[start, end]],
    lost: cursors.flatMap(({ lostRanges }) => lostRanges),
  };
  const names = /** @type {(keyof typeof PART_LABELS)[]} */ (Object.keys(rangesByPart));
  const edges = [...new Set(Object.values(rangesByPart).flat(2))].sort((a, b) => a - b);
  /** @type {{name: keyof typeof PART_LABELS | undefined, from: number, to: number}[]} */
  const parts = [];
  for (const [index, to] of edges.slice(1).entries()) {
    const [from, previous] = [edges[index], parts.at(-1)];
    const name = names.findLast((name) => countPositions(rangesByPart[name], from, to));
    if (previous && previous.name === name) previous.to = to;
    else parts.push({ name, from, to });
  }
  const element = html("div", { class: "ring-bar" });
  for (const { name = "gone", from, to } of parts) {
    const fitsLabel = (to - from) / node.events.length > PART_LABELS[name].length * MIN_FRACTION_PER_CHAR;
    const part = html("span", { class: name }, fitsLabel && html("b", {}, PART_LABELS[name]));
    part.style.left = formatPercentage(node, from);
    part.style.width = formatPercentage(node, to - from);
    element.append(part);
  }
  if (node.events.length <= MAX_CELLS) element.style.setProperty("--cell", formatPercentage(node, 1));
  return element;
}

/**
 * @param {Node} node
 * @param {Cursor} cursor
 */
function renderCursor(node, { names, position, lostRanges, text }) {
  const [isLeft, hasLost] = [position < node.events.length / 2, lostRanges.length > 0];
  const element = html(
    "p",
    { class: `cursor ${isLeft ? "left" : "right"} ${hasLost ? "bad" : ""}` },
    html("span", {}, hasLost && renderIcon("lost"), html("b", {}, ` ${names.join(", ")}: `), text),
  );
  element.style.setProperty("--position", formatPercentage(node, position));
  return element;
}

/**
 * @param {Node} node
 * @param {number} eventCount
 */
function formatPercentage(node, eventCount) {
  return `${(100 * eventCount) / Math.max(1, node.events.length)}%`;
}
