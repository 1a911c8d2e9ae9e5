// Drawing of lost events: an arrow that ends before the follower's lane, labelled with the cause.

import { svg } from "../../../../actors/web/common/dom.js";
import { formatNumber } from "../../../../actors/web/common/format.js";
import { drawIcon } from "../../../../actors/web/common/status_icons.js";
import { downsampleLines, fadeByLineCount, getLineBetweenLanes, MAX_DETAILED_ARROWS } from "./arrows.js";
import { getLane, getNode, replayData } from "./replay_data.js";
import { HAS_TALL_LANES } from "./viewport.js";

/** @import { Viewport, LabelPosition } from "./viewport.js" */
/** @typedef {ReturnType<typeof getVisibleLosses>} VisibleLosses */

const ARROW_SHORTENING_PX = HAS_TALL_LANES ? 34 : 1;

/** The most severe first, so that those get the space for labels. */
const allLosses = replayData.feeds
  .flatMap((feed) => feed.losses.map((loss) => ({ feed, loss })))
  .sort((a, b) => Number(a.loss.isMinor) - Number(b.loss.isMinor) || b.loss.count - a.loss.count);

/** @param {Viewport} viewport */
export function getVisibleLosses(viewport) {
  const lines = allLosses.map(({ feed, loss }) => {
    const { times, events, bursts } = getNode(feed.peer);
    const burst = bursts[loss.burst];
    const x = (viewport.x(times[burst.first]) + viewport.x(times[burst.last])) / 2;
    const line = getLineBetweenLanes(x, getLane(feed.peer), x, getLane(feed.follower));
    line.y2 += Math.sign(line.y1 - line.y2) * Math.min(ARROW_SHORTENING_PX, Math.abs(line.y1 - line.y2) / 2);
    return { feed, loss, id: events[Math.max(burst.first, loss.first)].id, ...line };
  });
  return lines.filter(({ x1, x2 }) => viewport.isVisible(x1, x2));
}

/**
 * @param {Viewport} viewport
 * @param {VisibleLosses} losses
 */
export function drawLosses(viewport, losses) {
  const downsampled = downsampleLines(losses);
  const shafts = downsampled.map(({ x1, y1, x2, y2 }) => `M${x1} ${y1}L${x2} ${y2}`).join("");
  const crosses = downsampled.map(({ feed, loss, id, x2, y2 }) => {
    viewport.reserve({ left: x2 - 8, top: y2 - 8, right: x2 + 8, bottom: y2 + 8 });
    return svg(
      "g",
      { class: "marker", "data-event": id },
      svg("title", {}, `${formatNumber(loss.count)} never reached ${feed.follower}: ${loss.reason}`),
      drawIcon("lost", x2, y2, HAS_TALL_LANES && !loss.isMinor ? 1.4 : 0.8),
    );
  });
  return svg(
    "g",
    { class: "losses" },
    fadeByLineCount(svg("path", { class: "shaft", d: shafts }), losses),
    ...crosses,
  );
}

/**
 * @param {Viewport} viewport
 * @param {VisibleLosses} losses
 */
export function labelLosses(viewport, losses) {
  // In a crowded viewport, only the largest loss for each peer and reason is labelled.
  const largest = [
    ...new Map(losses.toReversed().map((line) => [`${line.feed.peer} ${line.loss.reason}`, line])).values(),
  ].toReversed();
  for (const { feed, loss, id, x2, y2 } of (viewport.isCrowded ? largest : losses).slice(
    0,
    MAX_DETAILED_ARROWS,
  )) {
    const headline = `${formatNumber(loss.count)} never ${loss.count === 1 ? "reaches" : "reach"} ${feed.follower}`;
    // Delivery arrows point to the right, so the left side is more often free.
    const positions = [0, -16, 16].flatMap(
      (offsetY) =>
        /** @type {LabelPosition[]} */ ([
          [x2 - 16, y2 + offsetY, "end"],
          [x2 + 16, y2 + offsetY, "start"],
        ]),
    );
    const fullHeadline = loss.isUnreported ? `${headline}, with no feed:gap` : headline;
    const ownEvents = loss.ownEvents ? [loss.ownEvents] : [];
    const labelVariants = [
      [fullHeadline, ...ownEvents, loss.reason],
      [fullHeadline, ...ownEvents],
      [headline],
      [`${formatNumber(loss.count)} lost`],
    ];
    labelVariants.some((lines) => viewport.addLabel(lines, "strong bad", positions, { "data-event": id }));
  }
}
