// Markers for the bursts on each lane. Bursts that would overlap at the current zoom share one marker.

import { svg } from "../../../../actors/web/common/dom.js";
import { findStatusIcon } from "../../../../actors/web/common/envelope.js";
import { formatCount, formatNumber, truncateText } from "../../../../actors/web/common/format.js";
import { drawIcon, STATUS_ICONS } from "../../../../actors/web/common/status_icons.js";
import { replayData } from "./replay_data.js";
import { measureTextWidth } from "./text_width.js";
import { getLaneY, HAS_TALL_LANES, LANE_HEIGHT } from "./viewport.js";

/** @import { Burst, Node } from "./replay_data.js" */
/** @import { Viewport, LabelPosition } from "./viewport.js" */
/** @typedef {Burst & {node: Node, lane: number, left: number, right: number, count: number}} Marker */

export const RADIUS = HAS_TALL_LANES ? 10 : 7;
const DOT_RADIUS = RADIUS * 0.6;
const MIN_MARKER_DISTANCE = 7;
const MAX_LABEL_CHARS = 28;

/** @param {Viewport} viewport */
export function getVisibleMarkers(viewport) {
  /** @type {Marker[]} */
  const markers = [];
  for (const [lane, node] of replayData.nodes.entries()) {
    /** @type {Map<string, Marker>} The most recent marker of each style on this lane. */
    const lastMarkerByStyle = new Map();
    for (const burst of node.bursts) {
      const { first, last, category, lostCount, isLostForAll } = burst;
      const [left, right] = [viewport.x(node.times[first]), viewport.x(node.times[last])];
      if (!viewport.isVisible(left, right)) continue;
      const shape = category === "feed-status" ? node.events[first].type : category;
      const styleKey = `${shape} ${lostCount > 0} ${isLostForAll}`;
      const previous = lastMarkerByStyle.get(styleKey);
      if (
        previous &&
        left - (category === "application" ? previous.right : previous.left) < MIN_MARKER_DISTANCE
      ) {
        Object.assign(previous, { right, last, label: category === "feed-status" ? previous.label : "" });
        previous.count += last - first + 1;
        previous.lostCount += lostCount;
      } else {
        const marker = { ...burst, node, lane, left, right, count: last - first + 1 };
        lastMarkerByStyle.set(styleKey, marker);
        markers.push(marker);
      }
    }
  }
  const order = ["system", "application", "feed-status"];
  return markers.sort((a, b) => order.indexOf(a.category) - order.indexOf(b.category));
}

/**
 * @param {Viewport} viewport
 * @param {Marker} marker
 */
export function drawMarker(viewport, marker) {
  const { node, lane, first, category, count, lostCount, isLostForAll, left, right } = marker;
  const [event, y] = [node.events[first], getLaneY(lane)];
  const iconName = findStatusIcon(event);
  const titleSuffix = count > 1 ? `, and ${formatCount(count - 1, "more event")}` : "";
  const group = svg(
    "g",
    { class: `marker ${category} ${lostCount ? "lost" : ""}`, "data-event": event.id },
    svg("title", {}, `${event.type}: ${event.summary}${titleSuffix}`),
  );
  if (iconName) {
    viewport.reserve(getBoundingBox(left, left, y));
    if (lostCount) group.append(svg("circle", { cx: left, cy: y, r: RADIUS + 3 }));
    group.append(drawIcon(iconName, left, y, RADIUS / 7.5));
  } else if (category === "system") {
    group.append(svg("circle", { cx: left, cy: y, r: 2.5 }));
  } else {
    const total = formatNumber(count);
    const lostText = lostCount < count ? `${formatNumber(lostCount)} of ${total} lost` : `${total} lost`;
    const texts = isLostForAll ? [lostText, total] : [total];
    group.append(...drawPill(viewport, left, right, y, count > 1 ? texts : []));
  }
  return group;
}

/**
 * Draw a rounded bar with the first of `texts` that fits, or a dot if `texts` is empty.
 * @param {Viewport} viewport
 * @param {number} left
 * @param {number} right
 * @param {number} y
 * @param {string[]} texts
 */
export function drawPill(viewport, left, right, y, texts) {
  viewport.reserve(getBoundingBox(left, right, y));
  if (!texts.length) return [svg("circle", { cx: left, cy: y, r: DOT_RADIUS })];
  const box = {
    x: left - DOT_RADIUS,
    y: y - RADIUS,
    width: right - left + 2 * DOT_RADIUS,
    height: 2 * RADIUS,
  };
  const text = texts.find((text) => measureTextWidth(text) + 4 < box.width);
  const bar = svg("rect", { ...box, rx: DOT_RADIUS });
  return text ? [bar, svg("text", { x: (left + right) / 2, y }, text)] : [bar];
}

/**
 * @param {number} left
 * @param {number} right
 * @param {number} y
 */
function getBoundingBox(left, right, y) {
  return { left: left - RADIUS, top: y - RADIUS, right: right + RADIUS, bottom: y + RADIUS };
}

/**
 * Return candidate label positions above and below `x` on `lane`. Arrows run between the lanes, so the outer
 * side comes first.
 * @param {number} x
 * @param {number} lane
 */
export function getLabelPositions(x, lane) {
  const side = lane < (replayData.nodes.length - 1) / 2 ? -1 : 1;
  return [side, -side, side * 1.7].flatMap((side) => {
    const y = getLaneY(lane) + side * Math.min(RADIUS + 14, LANE_HEIGHT / 2);
    return /** @type {LabelPosition[]} */ ([
      [x, y, "middle"],
      [x - 8, y, "start"],
      [x + 8, y, "end"],
    ]);
  });
}

/**
 * @param {Viewport} viewport
 * @param {Marker} marker
 */
export function labelMarker(viewport, { node, lane, first, label, left, right }) {
  if (!label) return;
  const event = node.events[first];
  const iconName = findStatusIcon(event);
  viewport.addLabel(
    [truncateText(label, MAX_LABEL_CHARS)],
    iconName ? `strong ${STATUS_ICONS[iconName].tone}` : "",
    getLabelPositions(iconName ? left : (left + right) / 2, lane),
    { "data-event": event.id },
  );
}
