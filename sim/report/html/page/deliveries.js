// Drawing of deliveries: arrows from the publisher's lane to each follower's, and markers for the arrivals
// that are late, repeated or out of order.

import { svg } from "../../../../actors/web/common/dom.js";
import { formatDuration, formatNumber } from "../../../../actors/web/common/format.js";
import {
  downsampleLines,
  drawArrows,
  fadeByLineCount,
  getLineBetweenLanes,
  MAX_DETAILED_ARROWS,
} from "./arrows.js";
import { drawPill, getLabelPositions } from "./markers.js";
import { deliveries } from "./replay_data.js";
import { measureTextWidth } from "./text_width.js";
import { getLaneY, HAS_TALL_LANES } from "./viewport.js";

/** @import { Viewport } from "./viewport.js" */
/** @import { Timing } from "./replay_data.js" */
/** @typedef {{lane: number, x: number, t: number, timing: Timing, count: number, delayS: number, id: string}} ArrivalGroup */
/** @typedef {ReturnType<typeof getVisibleDeliveries>[0]} VisibleDelivery */

// Arrivals within this many pixels of each other share one marker.
const ARRIVAL_MERGE_PX = 24;

/** @param {Viewport} viewport */
export function getVisibleDeliveries(viewport) {
  return deliveries.flatMap((delivery) => {
    const { node, from } = delivery;
    const [left, arrivalRight] = [viewport.x(node.times[delivery.first]), viewport.x(delivery.end)];
    if (!viewport.isVisible(left, arrivalRight)) return [];
    const [right, arrivalLeft] = [viewport.x(node.times[delivery.last]), viewport.x(delivery.t)];
    return {
      delivery,
      left,
      right,
      arrivalLeft,
      arrivalRight,
      ...getLineBetweenLanes((left + right) / 2, from, (arrivalLeft + arrivalRight) / 2, delivery.to),
    };
  });
}

/** @param {VisibleDelivery[]} visible */
export function drawDeliveries(visible) {
  const prominent = visible.filter(({ delivery }) => delivery.isProminent);
  const faint = visible.filter(({ delivery }) => !delivery.isProminent && delivery.timing === "live");
  const drawRibbon = (/** @type {VisibleDelivery} */ { left, right, arrivalLeft, arrivalRight, y1, y2 }) =>
    svg("path", { class: "ribbon", d: `M${left} ${y1}H${right}L${arrivalRight} ${y2}H${arrivalLeft}Z` });
  const arrowsByTiming = [...Map.groupBy(prominent, ({ delivery }) => delivery.timing)].map(
    ([timing, lines]) => fadeByLineCount(drawArrows(timing, downsampleLines(lines)), lines),
  );
  return svg(
    "g",
    { class: "deliveries" },
    visible.length <= MAX_DETAILED_ARROWS && drawArrows("system", faint),
    ...(prominent.length <= MAX_DETAILED_ARROWS ? prominent.map(drawRibbon) : []),
    ...arrowsByTiming,
  );
}

/**
 * Group the arrivals that are not live. Events that a follower receives in one catch-up form one group.
 * The late ones come first, so that the others are drawn above them.
 * @param {VisibleDelivery[]} visible
 */
export function groupArrivals(visible) {
  const arrivals = visible
    .filter(({ delivery }) => delivery.isProminent && delivery.timing !== "live")
    .sort((a, b) => Number(a.delivery.isAnomaly) - Number(b.delivery.isAnomaly) || a.x2 - b.x2);
  /** @type {ArrivalGroup[]} */
  const arrivalGroups = [];
  /** @type {Map<string, ArrivalGroup>} By lane and timing. */
  const lastGroups = new Map();
  for (const { delivery, x2: x } of arrivals) {
    const { to: lane, t, timing, count, first, node } = delivery;
    const [delayS, lastGroup] = [t - node.times[first], lastGroups.get(`${lane} ${timing}`)];
    if (lastGroup && x - lastGroup.x < ARRIVAL_MERGE_PX) {
      lastGroup.count += count;
      lastGroup.delayS = Math.max(lastGroup.delayS, delayS);
    } else {
      const arrivalGroup = { lane, x, t, timing, count, delayS, id: node.events[first].id };
      lastGroups.set(`${lane} ${timing}`, arrivalGroup);
      arrivalGroups.push(arrivalGroup);
    }
  }
  return arrivalGroups;
}

/**
 * @param {Viewport} viewport
 * @param {ArrivalGroup} arrivalGroup
 */
export function drawArrivalGroup(viewport, arrivalGroup) {
  const { lane, x, t, count, id } = arrivalGroup;
  const halfWidth = count > 1 && HAS_TALL_LANES ? measureTextWidth(formatNumber(count)) / 2 : 0;
  return svg(
    "g",
    { class: `marker arrival ${getTone(arrivalGroup)}`, "data-event": id, "data-time": t },
    svg("title", {}, describeArrivalGroup(arrivalGroup)),
    ...drawPill(
      viewport,
      x - halfWidth,
      x + halfWidth,
      getLaneY(lane),
      count > 1 ? [formatNumber(count)] : [],
    ),
  );
}

/**
 * @param {Viewport} viewport
 * @param {ArrivalGroup[]} arrivalGroups
 */
export function labelArrivalGroups(viewport, arrivalGroups) {
  const largest = arrivalGroups.toSorted((a, b) => b.count - a.count).slice(0, MAX_DETAILED_ARROWS);
  for (const arrivalGroup of largest) {
    viewport.addLabel(
      [describeArrivalGroup(arrivalGroup)],
      `strong ${getTone(arrivalGroup)}`,
      getLabelPositions(arrivalGroup.x, arrivalGroup.lane),
      { "data-event": arrivalGroup.id, "data-time": arrivalGroup.t },
    );
  }
}

/** @param {ArrivalGroup} arrivalGroup */
function getTone({ timing }) {
  return timing === "late" ? "plain" : "warning";
}

/** @param {ArrivalGroup} arrivalGroup */
function describeArrivalGroup({ count, timing, delayS }) {
  const manner = {
    live: "",
    late: `${formatDuration(delayS)} late`,
    duplicate: "again",
    reordered: "out of order",
  };
  return `${formatNumber(count)} ${count === 1 ? "arrives" : "arrive"} ${manner[timing]}`;
}
