// The scenario's source text, with the current step highlighted.

import { getElement, html, setChildren } from "../../../../actors/web/common/dom.js";
import { enableArrowKeys, updateTabStop } from "../../../../actors/web/common/keyboard.js";
import { renderIcon } from "../../../../actors/web/common/status_icons.js";
import { bisectRight, replayData } from "./replay_data.js";

const list = getElement("source");
const failedSteps = replayData.steps.filter((step) => step.failedAt !== null);
const failedLines = new Set(failedSteps.map((step) => step.line));
const firstStepByLine = new Map(replayData.steps.toReversed().map((step) => [step.line, step]));
/** @type {Element | undefined} */
let currentItem;

/** @param {(t: number) => void} seek */
export function showSource(seek) {
  const lines = replayData.source.trimEnd().split(/\r\n?|\n/);
  const items = lines.map((text, index) => {
    const step = firstStepByLine.get(index + 1);
    const commentIndex = text.search(/(^|\s)# /);
    const parts =
      commentIndex < 0 ? [text] : [text.slice(0, commentIndex), html("i", {}, text.slice(commentIndex))];
    if (!step) return html("li", {}, html("span", {}, ...parts));
    const hasFailed = failedLines.has(step.line);
    const button = html(
      "button",
      { type: "button", class: "row", click: () => seek(step.t) },
      ...parts,
      hasFailed && renderIcon("failed"),
    );
    return html("li", { class: hasFailed && "bad" }, button);
  });
  setChildren(list, ...items);
  enableArrowKeys(list);
  updateTabStop(list);
  if (!replayData.steps.length) list.tabIndex = 0;
}

/** @param {number} t */
export function highlightCurrentStep(t) {
  const { steps, convergenceStart } = replayData;
  const latestStep =
    t < (convergenceStart ?? Infinity) ? steps[bisectRight(steps, t, (step) => step.t) - 1] : undefined;
  // A background step can fail after later steps have started.
  const step = failedSteps.find(({ failedAt }) => failedAt === t) ?? latestStep;
  const item = step && /** @type {HTMLElement} */ (list.children[step.line - 1]);
  if (item === currentItem) return;
  currentItem?.firstElementChild?.removeAttribute("aria-current");
  currentItem = item;
  if (!item) return;
  item.firstElementChild?.setAttribute("aria-current", "step");
  // Scroll only the list: `scrollIntoView` would also scroll the page.
  list.scrollTop = item.offsetTop - list.clientHeight / 2;
}
