// The list of every fault in the run. Those that are active at the current time are highlighted.

import { getElement, html } from "../../../../actors/web/common/dom.js";
import { enableArrowKeys, updateTabStop } from "../../../../actors/web/common/keyboard.js";
import { formatFaultDuration } from "./fault_rows.js";
import { containsTime, formatTimestamp, replayData } from "./replay_data.js";

const list = getElement("fault-list");

/** @param {(t: number) => void} seek */
export function showFaultList(seek) {
  for (const fault of replayData.faults) {
    const parts = [html("time", {}, formatTimestamp(fault.t)), " ", fault.text, formatFaultDuration(fault)];
    const button = html("button", { type: "button", class: "row", click: () => seek(fault.t) }, ...parts);
    list.append(html("li", {}, button));
  }
  getElement("faults").hidden = !replayData.faults.length;
  enableArrowKeys(list);
  updateTabStop(list);
}

/** @param {number} t */
export function highlightActiveFaults(t) {
  for (const [index, button] of list.querySelectorAll("button").entries()) {
    const fault = replayData.faults[index];
    const ariaCurrent = fault.t === t || containsTime(fault, t) ? "time" : null;
    if (button.ariaCurrent === ariaCurrent) continue;
    button.ariaCurrent = ariaCurrent;
    // Scroll only the list: `scrollIntoView` would also scroll the page.
    if (ariaCurrent && !list.matches(":hover, :focus-within"))
      list.scrollTop = button.offsetTop - list.clientHeight / 2;
  }
}
