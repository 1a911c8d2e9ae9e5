// Drawing of arrows between lanes, efficient for large numbers of them.

import { svg } from "../../../../actors/web/common/dom.js";
import { RADIUS } from "./markers.js";
import { getLaneY, HAS_TALL_LANES } from "./viewport.js";

/** @typedef {{x1: number, y1: number, x2: number, y2: number}} Line */

// Up to this many arrows are drawn in full detail. More are faded, and above `MAX_ARROWS` they are
// downsampled.
export const MAX_DETAILED_ARROWS = 30;
const MAX_ARROWS = 500;
const HEAD = { length: 8, halfWidth: 3.5 };

/**
 * Return a line from `x1` on lane `from` to `x2` on lane `to`. It starts and ends at the edges of the
 * markers.
 * @param {number} x1
 * @param {number} from
 * @param {number} x2
 * @param {number} to
 * @returns {Line}
 */
export function getLineBetweenLanes(x1, from, x2, to) {
  const edgeOffset = Math.sign(to - from) * (RADIUS + 1);
  return { x1, y1: getLaneY(from) + edgeOffset, x2, y2: getLaneY(to) - edgeOffset };
}

/**
 * Draw all `lines` as two paths (shafts and heads), which renders much faster than one element for each
 * arrow.
 * @param {string} style
 * @param {Line[]} lines
 */
export function drawArrows(style, lines) {
  const shafts = lines.map(({ x1, y1, x2, y2 }) => `M${x1} ${y1}L${x2} ${y2}`);
  const heads = lines.map(({ x1, y1, x2, y2 }) => {
    const scale = (HAS_TALL_LANES ? 1 : 0.6) / Math.hypot(x2 - x1, y2 - y1);
    const [dx, dy] = [(x2 - x1) * scale, (y2 - y1) * scale];
    const [x, y] = [x2 - dx * HEAD.length, y2 - dy * HEAD.length];
    const [acrossX, acrossY] = [dy * HEAD.halfWidth, -dx * HEAD.halfWidth];
    return `M${x2} ${y2}L${x + acrossX} ${y + acrossY}L${x - acrossX} ${y - acrossY}Z`;
  });
  return svg(
    "g",
    { class: `arrows ${style}`, "data-count": lines.length },
    svg("path", { class: "shaft", d: shafts.join("") }),
    svg("path", { class: "head", d: heads.join("") }),
  );
}

/**
 * Set the opacity of `element`, lower for more `lines`.
 * @param {SVGElement} element
 * @param {Line[]} lines
 */
export function fadeByLineCount(element, lines) {
  element.setAttribute(
    "opacity",
    String(Math.max(0.08, Math.min(1, (MAX_DETAILED_ARROWS / 2 / lines.length) ** 0.7))),
  );
  return element;
}

/**
 * Keep one line for each grid cell, doubling the cell size until at most `MAX_ARROWS` lines remain.
 * @template {Line} L
 * @param {L[]} lines
 */
export function downsampleLines(lines) {
  let remaining = lines;
  for (let cellPx = 4; remaining.length > MAX_ARROWS; cellPx *= 2) {
    const getCellKey = (/** @type {Line} */ { x1, x2, y1, y2 }) =>
      [x1, x2, y1, y2].map((v) => Math.round(v / cellPx)).join();
    remaining = [...new Map(remaining.map((line) => [getCellKey(line), line])).values()];
  }
  return remaining;
}
