// The geometry of the timeline drawing, and placement of labels without overlap.

import { svg } from "../../../../actors/web/common/dom.js";
import { axisUnits, timeToFraction } from "./axis.js";
import { FAULT_ROW_HEIGHT, faultRowCount } from "./fault_rows.js";
import { replayData } from "./replay_data.js";
import { measureTextWidth } from "./text_width.js";

/** @import { Attributes } from "../../../../actors/web/common/dom.js" */
/** @typedef {{left: number, top: number, right: number, bottom: number}} Box */
/** @typedef {[x: number, y: number, anchor: "start" | "middle" | "end"]} LabelPosition */

export const MARGIN = 12;
export const RULER_HEIGHT = 26;
// With many nodes, lanes shrink to the height of a small marker and one line of text.
export const LANE_HEIGHT = Math.max(36, Math.min(128, Math.round(350 / replayData.nodes.length)));
export const HAS_TALL_LANES = LANE_HEIGHT >= 48;
export const LANES_TOP = RULER_HEIGHT + FAULT_ROW_HEIGHT * faultRowCount;
export const HEIGHT = LANES_TOP + LANE_HEIGHT * replayData.nodes.length;

const MIN_LABELLED_UNIT_PX = 14;
const LINE_HEIGHT = 15;

/** @param {number} lane */
export function getLaneY(lane) {
  return LANES_TOP + LANE_HEIGHT * (lane + 0.5);
}

/** The state of one rendering. The timeline is `width` pixels wide, and only `left` to `right` is drawn. */
export class Viewport {
  /** @type {Box[]} */
  #reservedBoxes = [];
  labels = svg("g", { class: "labels" });

  /**
   * @param {number} width
   * @param {number} left
   * @param {number} right
   */
  constructor(width, left, right) {
    this.width = width;
    /** Whether markers are too dense for each to have a label. */
    this.isCrowded = width / axisUnits < MIN_LABELLED_UNIT_PX * Math.sqrt(replayData.nodes.length - 1);
    this.left = Math.max(0, left);
    this.right = Math.min(width, right);
  }

  /** @param {number} t */
  x(t) {
    return MARGIN + timeToFraction(t) * (this.width - 2 * MARGIN);
  }

  /**
   * @param {number} from
   * @param {number} to
   */
  isVisible(from, to = from) {
    return to >= this.left && from <= this.right;
  }

  /** @param {Box} box An area that labels must not overlap. */
  reserve(box) {
    this.#reservedBoxes.push(box);
  }

  /**
   * Add a label at the first free position in `positions`, and return whether there was one. Add the most
   * important labels first.
   * @param {string[]} lines
   * @param {string} style
   * @param {LabelPosition[]} positions
   * @param {Attributes} attributes
   */
  addLabel(lines, style, positions, attributes = {}) {
    const width = Math.max(...lines.map(measureTextWidth));
    const height = LINE_HEIGHT * lines.length;
    for (const [x, y, anchor] of positions) {
      const left = x - width * { start: 0, middle: 0.5, end: 1 }[anchor];
      const box = { left: left - 3, top: y - height / 2, right: left + width + 3, bottom: y + height / 2 };
      const fits = left >= this.left && left + width <= this.right && box.top >= 0 && box.bottom <= HEIGHT;
      if (!fits || this.#reservedBoxes.some((other) => boxesOverlap(box, other))) continue;
      this.reserve(box);
      const rows = lines.map((line, row) =>
        svg("tspan", { x, y: box.top + LINE_HEIGHT * (row + 0.5) }, line),
      );
      this.labels.append(svg("text", { class: style, "text-anchor": anchor, ...attributes }, ...rows));
      return true;
    }
    return false;
  }
}

/**
 * @param {Box} a
 * @param {Box} b
 */
function boxesOverlap(a, b) {
  return a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
}
