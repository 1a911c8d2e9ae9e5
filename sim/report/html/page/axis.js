// The non-linear time axis. Each drawn item gets a minimum width, and the time between items gets a width
// that is logarithmic in its duration. Ten idle minutes are therefore little wider than one, and a busy
// millisecond is wide.

import { bisectRight, deliveries, getLane, replayData } from "./replay_data.js";

/**
 * A request for `width` between the item at `t` and the previous item on `lane`. With `sourceLane` instead,
 * the width is measured on that lane but not reserved. With neither, it applies to all lanes.
 * @typedef {{t: number, width: number, lane?: number, sourceLane?: number}} WidthRequest
 */

// Widths are in axis units. One unit is about the width of one marker.
const WIDTHS = {
  edge: 0.7,
  marker: 1,
  feedStatus: 1.4,
  burst: 2.2,
  delivery: 1,
  catchUp: 1.6,
  downtime: 2.5,
};
// Shorter durations get almost no width.
const NEGLIGIBLE_S = 0.2;
// An idle interval of at least this length gets an axis break symbol.
const MIN_IDLE_S = 9.5;
// An idle interval of at least this length gets a fraction of the total width, so it is visible in any run.
const LONG_IDLE_S = 55;
const LONG_IDLE_FRACTION = 0.04;
const TOTAL_LONG_IDLE_FRACTION = 0.25;

function getWidthRequests() {
  /** @type {WidthRequest[]} */
  const requests = [{ t: replayData.end, width: WIDTHS.marker }];
  if (replayData.steps.length) requests.push({ t: replayData.steps[0].t, width: WIDTHS.edge });
  for (const { t, end, kind } of replayData.faults) {
    if (kind !== "downtime") requests.push({ t, width: WIDTHS.edge }, { t: end, width: WIDTHS.marker });
  }
  for (const [lane, { boots, bursts, times }] of replayData.nodes.entries()) {
    for (const { t } of boots.slice(1)) requests.push({ t, width: WIDTHS.downtime, lane });
    for (const { end } of boots) requests.push({ t: end, width: WIDTHS.marker, lane });
    for (const { first, last, category, lostCount } of bursts) {
      if (category === "system" && !lostCount) continue;
      const width = category === "feed-status" ? WIDTHS.feedStatus : WIDTHS.marker;
      requests.push({ t: times[first], width, lane });
      if (last > first && category === "application")
        requests.push({ t: times[last], width: WIDTHS.burst, lane });
    }
  }
  for (const { from, to, t, end, timing, isProminent } of deliveries) {
    if (!isProminent) continue;
    // Followers receive a live event at about the same time, so their arrivals share one width.
    if (timing === "live") requests.push({ t, width: WIDTHS.delivery, sourceLane: from });
    else requests.push({ t, width: WIDTHS.catchUp, lane: to });
    if (end - t > NEGLIGIBLE_S) requests.push({ t: end, width: WIDTHS.delivery, sourceLane: from });
  }
  for (const { t, node } of replayData.problems.slice(0, 1).flatMap((problem) => problem.evidence)) {
    if (getLane(node) >= 0) requests.push({ t, width: WIDTHS.marker, lane: getLane(node) });
  }
  return requests.sort((a, b) => a.t - b.t);
}

/** @param {number} longIdleWidth The minimum width of an idle interval of `LONG_IDLE_S` or more. */
function computeBreakpoints(longIdleWidth) {
  const breakpoints = [{ t: replayData.start, x: 0 }];
  const lastXByLane = replayData.nodes.map(() => 0);
  for (const { t, width, lane, sourceLane } of widthRequests) {
    const last = breakpoints[breakpoints.length - 1];
    if (t <= last.t) continue;
    const precedingLane = lane ?? sourceLane;
    const elapsedWidth = Math.max(
      Math.log10(1 + (t - last.t) / NEGLIGIBLE_S),
      t - last.t >= LONG_IDLE_S ? longIdleWidth : 0,
    );
    // `x` strictly increases, so that the scrubber can select each timestamp.
    const x = Math.max(
      last.x + elapsedWidth + 1e-3,
      (precedingLane === undefined ? last.x : lastXByLane[precedingLane]) + width,
    );
    if (lane !== undefined) lastXByLane[lane] = x;
    else if (sourceLane === undefined) lastXByLane.fill(x);
    breakpoints.push({ t, x });
  }
  return breakpoints;
}

const widthRequests = getWidthRequests();
const compactLayout = computeBreakpoints(0);
const idleIntervalCount = compactLayout.filter(
  ({ t }, index) => index && t - compactLayout[index - 1].t >= LONG_IDLE_S,
).length;
const finalLayout = computeBreakpoints(
  compactLayout[compactLayout.length - 1].x *
    Math.min(LONG_IDLE_FRACTION, TOTAL_LONG_IDLE_FRACTION / idleIntervalCount),
);

/** The total width of the axis, in axis units. */
export const axisUnits = Math.max(1, finalLayout[finalLayout.length - 1].x);

// On a narrow screen, a long run scrolls horizontally instead of shrinking below this width in pixels.
export const MIN_WIDTH = Math.min(720, 20 * axisUnits);

/** Time is linear between consecutive breakpoints. `x` ranges from 0 to 1. */
export const breakpoints = finalLayout.map(({ t, x }) => ({ t, x: x / axisUnits }));

export const idleIntervals = breakpoints
  .slice(1)
  .map((to, index) => ({ from: breakpoints[index], to }))
  .filter(({ from, to }) => to.t - from.t >= MIN_IDLE_S);

/**
 * @param {number} value
 * @param {"t" | "x"} inputKey
 * @param {"t" | "x"} outputKey
 */
function interpolate(value, inputKey, outputKey) {
  const count = bisectRight(breakpoints, value, (breakpoint) => breakpoint[inputKey]);
  if (count === 0 || count === breakpoints.length) return breakpoints[Math.max(0, count - 1)][outputKey];
  const [from, to] = [breakpoints[count - 1], breakpoints[count]];
  return (
    from[outputKey] +
    ((value - from[inputKey]) / (to[inputKey] - from[inputKey])) * (to[outputKey] - from[outputKey])
  );
}

/** @param {number} t */
export function timeToFraction(t) {
  return interpolate(t, "t", "x");
}

/** @param {number} fraction */
export function fractionToTime(fraction) {
  return interpolate(fraction, "x", "t");
}
