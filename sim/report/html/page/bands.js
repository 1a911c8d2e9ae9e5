// The timeline's background: the time ruler, the faults, and each node's uptime and downtime.

import { svg } from "../../../../actors/web/common/dom.js";
import { formatDuration, truncateText } from "../../../../actors/web/common/format.js";
import { drawIcon } from "../../../../actors/web/common/status_icons.js";
import { breakpoints, idleIntervals } from "./axis.js";
import { FAULT_ICON_WIDTH, FAULT_ROW_HEIGHT } from "./fault_rows.js";
import { formatTimestamp, getLane, replayData } from "./replay_data.js";
import { measureTextWidth } from "./text_width.js";
import { getLaneY, HEIGHT, LANE_HEIGHT, LANES_TOP, RULER_HEIGHT } from "./viewport.js";

/** @import { Viewport, LabelPosition } from "./viewport.js" */
/** @import { FaultBand } from "./fault_rows.js" */
/** @import { Node } from "./replay_data.js" */

const BAND_HEIGHT = Math.min(30, LANE_HEIGHT / 2);
const MIN_TICK_GAP = 70;
// A timestamp that covers at least this many pixels gets a bracket instead of a tick.
const MIN_BRACKET_WIDTH = 12;
// In a narrower idle interval the axis break symbol does not fit.
const MIN_IDLE_WIDTH = 22;
// A fault's label is cut to this many characters if its full text does not fit.
const SHORT_LABEL_CHARS = 18;

/** The first and last breakpoint of each displayed timestamp. */
const timestampRanges = [...Map.groupBy(breakpoints, ({ t }) => formatTimestamp(t))].map(([text, group]) => ({
  text,
  start: group[0].t,
  end: group[group.length - 1].t,
}));

/** Create the fill pattern for downtime. */
export function createHatchPattern() {
  const tile = { width: 6, height: 6, patternUnits: "userSpaceOnUse", patternTransform: "rotate(45)" };
  return svg("pattern", { id: "hatching", ...tile }, svg("rect", { width: 1.5, height: 6 }));
}

/** @param {Viewport} viewport */
export function drawRuler(viewport) {
  const y = RULER_HEIGHT - 5;
  const ruler = svg("g", { class: "ruler" }, svg("path", { d: `M${viewport.left} ${y}H${viewport.right}` }));
  for (const { from, to } of idleIntervals.toSorted((a, b) => b.to.t - b.from.t - (a.to.t - a.from.t))) {
    const [left, right] = [viewport.x(from.t), viewport.x(to.t)];
    if (right - left < MIN_IDLE_WIDTH || !viewport.isVisible(left, right)) continue;
    const x = (left + right) / 2;
    ruler.append(svg("path", { class: "break", d: `M${x - 9} ${y}l3-4 6 8 6-8 3 4` }));
    viewport.addLabel([`${formatDuration(to.t - from.t)} pass`], "idle", [[x, 8, "middle"]]);
  }
  let lastX = -Infinity;
  for (const { text, start, end } of timestampRanges) {
    const [left, right] = [viewport.x(start), viewport.x(end)];
    if (!viewport.isVisible(left, right)) continue;
    // Simultaneous items are drawn side by side, so one timestamp can cover a wide range of the axis.
    const isWide = right - left >= MIN_BRACKET_WIDTH;
    const x = (left + right) / 2;
    const anchor = x - measureTextWidth(text) / 2 < 0 ? "start" : "middle";
    if (x - lastX < MIN_TICK_GAP || !viewport.addLabel([text], "time", [[x, 8, anchor]])) continue;
    lastX = x;
    if (isWide) ruler.append(svg("path", { class: "bracket", d: `M${left} ${y}v-4H${right}v4` }));
    else {
      ruler.append(
        svg("path", { d: `M${x} ${y - 4}V${y}` }),
        svg("path", { class: "grid", d: `M${x} ${y}V${HEIGHT}` }),
      );
    }
  }
  return ruler;
}

/**
 * @param {Viewport} viewport
 * @param {FaultBand} band
 */
export function drawFault(viewport, { fault, label, row }) {
  const [left, right] = [viewport.x(fault.t), viewport.x(fault.end)];
  const lanes = (fault.node ? [fault.node] : fault.links.flat()).map(getLane).filter((lane) => lane >= 0);
  if (!lanes.length || !viewport.isVisible(left, right)) return null;
  const top = RULER_HEIGHT + FAULT_ROW_HEIGHT * row;
  const bottom = LANES_TOP + LANE_HEIGHT * (Math.max(...lanes) + 1);
  const y = top + FAULT_ROW_HEIGHT / 2;
  const getLabelX = (/** @type {string} */ text) =>
    Math.min(Math.max(left, viewport.left) + FAULT_ICON_WIDTH, viewport.right - measureTextWidth(text) - 1);
  const placedText = [label, truncateText(label, SHORT_LABEL_CHARS)].find((text) =>
    viewport.addLabel([text], "warning", [[getLabelX(text), y, "start"]]),
  );
  const drawShading = (/** @type {number} */ y, /** @type {number} */ height) =>
    svg("rect", { x: left, y, width: right - left, height });
  return svg(
    "g",
    { class: "fault" },
    svg("title", {}, fault.text),
    drawShading(top + 1, FAULT_ROW_HEIGHT - 2),
    ...[...new Set(lanes)].map((lane) => drawShading(LANES_TOP + LANE_HEIGHT * lane, LANE_HEIGHT)),
    svg("path", { d: `M${left} ${top}V${bottom}M${right} ${top}V${bottom}` }),
    placedText && drawIcon("fault", getLabelX(placedText) - FAULT_ICON_WIDTH / 2, y, 0.8),
  );
}

/**
 * @param {Viewport} viewport
 * @param {Node} node
 */
export function drawLane(viewport, node) {
  const y = getLaneY(getLane(node.name));
  const drawBand = (
    /** @type {string} */ style,
    /** @type {number} */ t,
    /** @type {number} */ end,
    title = "",
  ) => {
    const box = {
      x: viewport.x(t),
      y: y - BAND_HEIGHT / 2,
      width: viewport.x(end) - viewport.x(t),
      height: BAND_HEIGHT,
    };
    return svg("rect", { class: style, ...box, rx: 4 }, svg("title", {}, title));
  };
  const bands = node.boots.flatMap((boot, index) => {
    const next = node.boots[index + 1]?.t ?? replayData.end;
    return [
      drawBand(boot.version === "feedmesh" ? "process" : "process other", boot.t, boot.end, boot.version),
      boot.end < next && drawBand("downtime", boot.end, next, boot.crash ? "crashed" : "stopped"),
    ];
  });
  return svg("g", { "data-lane": node.name }, ...bands);
}

/**
 * @param {Viewport} viewport
 * @param {Node} node
 */
export function labelLane(viewport, node) {
  const y = getLaneY(getLane(node.name));
  const offset = Math.min(BAND_HEIGHT / 2 + 9, LANE_HEIGHT / 2);
  const rows = [y, y - offset, y + offset];
  const hasVersionChange = node.boots.some(({ version }) => version !== node.boots[0].version);
  for (const [index, boot] of node.boots.entries()) {
    const next = node.boots[index + 1]?.t ?? replayData.end;
    if (boot.end < next) {
      const x = (viewport.x(boot.end) + viewport.x(next)) / 2;
      const positions = rows.map((y) => /** @type {LabelPosition} */ ([x, y, "middle"]));
      viewport.addLabel([boot.crash ? "crashed" : "stopped"], "state", positions);
    }
    if (hasVersionChange && boot.version !== node.boots[index - 1]?.version) {
      const x = Math.min(viewport.x(boot.t) + 8, viewport.width - measureTextWidth(boot.version) - 1);
      const positions = [x, x + 30].flatMap((x) =>
        rows.map((y) => /** @type {LabelPosition} */ ([x, y, "start"])),
      );
      viewport.addLabel([boot.version], "state", positions);
    }
  }
}
