// Assigns each fault to a row above the lanes, so that overlapping faults do not cover each other's labels.

import { formatDuration, truncateText } from "../../../../actors/web/common/format.js";
import { MIN_WIDTH, timeToFraction } from "./axis.js";
import { replayData } from "./replay_data.js";
import { measureTextWidth } from "./text_width.js";

/** @import { Fault } from "./replay_data.js" */
/** @typedef {{fault: Fault, label: string, row: number}} FaultBand */

export const FAULT_ROW_HEIGHT = 18;
export const FAULT_ICON_WIDTH = 18;
// More rows would push the lanes off the screen. The list of faults has every text in full.
const MAX_ROWS = 8;
const MAX_LABEL_CHARS = 70;
// An upper bound on the width of the page's margins and the lanes' names.
const SIDE_WIDTH = 260;

/**
 * Format how long `fault` lasts. Empty for a fault that takes no time.
 * @param {Fault} fault
 */
export function formatFaultDuration({ t, end }) {
  return end - t < 0.001 ? "" : ` · ${formatDuration(end - t)}`;
}

function assignRows() {
  // The rows are laid out once, for the lowest zoom. A higher zoom only adds space.
  const width = Math.max(MIN_WIDTH, document.body.clientWidth - SIDE_WIDTH);
  /** @type {number[]} The x from which each row is free. */
  const freeFromX = [];
  // Downtime is drawn in the node's own lane.
  return replayData.faults
    .filter(({ kind }) => kind !== "downtime")
    .map((fault) => {
      const label = truncateText(fault.text, MAX_LABEL_CHARS) + formatFaultDuration(fault);
      const labelWidth = measureTextWidth(label) + 2 * FAULT_ICON_WIDTH;
      const left = Math.min(width * timeToFraction(fault.t), width - labelWidth);
      let row = freeFromX.findIndex((x) => x <= left);
      if (row < 0)
        row = freeFromX.length < MAX_ROWS ? freeFromX.length : freeFromX.indexOf(Math.min(...freeFromX));
      freeFromX[row] = Math.max(left + labelWidth, width * timeToFraction(fault.end));
      return { fault, label, row };
    });
}

/** @type {FaultBand[]} */
export const faultBands = assignRows();
export const faultRowCount = faultBands.reduce((count, { row }) => Math.max(count, row + 1), 0);
