// The summary at the top of the page: the run's result, its problems and its lost events.

import { getElement, html, setChildren } from "../../../../actors/web/common/dom.js";
import { formatCount, formatDuration } from "../../../../actors/web/common/format.js";
import { renderBadge, renderIcon } from "../../../../actors/web/common/status_icons.js";
import { deliveries, eventRefsById, formatTimestamp, replayData } from "./replay_data.js";

/** @import { LossFinding, Problem } from "./replay_data.js" */
/** @import { IconName } from "../../../../actors/web/common/status_icons.js" */
/** @typedef {{selectProblem: (problem: Problem) => void, selectLoss: (loss: LossFinding) => void}} Actions */

// How many of each are shown before the list is expanded.
const INITIAL_COUNTS = { problems: 2, losses: 2, caveats: 3 };

export function showHeader() {
  const { name, about, passed, problems, nodes, start, end, seed } = replayData;
  document.title = `${name} · feedmesh replay`;
  getElement("name").textContent = name;
  getElement("about").textContent = about;
  const passedText = problems.some((problem) => problem.isExpected) ? "violates as expected" : "passed";
  setChildren(getElement("verdict"), passed ? renderBadge("passed", passedText) : renderBadge("failed"));
  const runSummary = [
    formatCount(nodes.length, "node"),
    formatCount(eventRefsById.size, "event"),
    formatDuration(end - start),
    `seed ${seed}`,
  ];
  getElement("run-summary").textContent = runSummary.join(" · ");
}

/** @param {Actions} actions */
export function showFindings({ selectProblem, selectLoss }) {
  const renderProblem = (/** @type {Problem} */ problem) =>
    renderFinding("failed", "bad", problem, () => selectProblem(problem));
  const renderLoss = (/** @type {LossFinding} */ loss) =>
    renderFinding("lost", loss.isUnreported ? "bad" : "warning", loss, () => selectLoss(loss));
  const renderCaveats = (/** @type {string[]} */ caveats) =>
    caveats.length > 0 &&
    renderFinding("off", "faint", { title: "Notes on the checks", message: caveats.join("; ") });

  const { problems, extraFault, lossFindings, caveats } = replayData;
  const otherProblems = problems.slice(INITIAL_COUNTS.problems);
  const otherLosses = lossFindings.slice(INITIAL_COUNTS.losses);
  const otherCaveats = caveats.slice(INITIAL_COUNTS.caveats);
  const otherLostCount = otherLosses.reduce((sum, { count, followers }) => sum + count * followers.length, 0);
  const expanderText = [
    otherProblems.length && formatCount(otherProblems.length, "more problem"),
    otherLostCount && formatCount(otherLostCount, "more lost event"),
    otherCaveats.length && formatCount(otherCaveats.length, "more note"),
  ]
    .filter(Boolean)
    .join(", ");
  const expand = () => {
    const items = [...otherProblems.map(renderProblem), ...otherLosses.map(renderLoss)];
    const caveatItem = renderCaveats(otherCaveats);
    if (caveatItem) items.push(caveatItem);
    expander.replaceWith(...items);
    /** @type {HTMLElement} */ (items[0].firstElementChild).focus();
  };
  const expander = html(
    "li",
    { class: "more" },
    html("button", { type: "button", click: expand }, `Show ${expanderText}`),
  );
  setChildren(
    getElement("findings"),
    ...problems.slice(0, INITIAL_COUNTS.problems).map(renderProblem),
    extraFault &&
      renderFinding("fault", "warning", {
        title: "Extra fault",
        message: `${extraFault}. Failed steps are ignored.`,
      }),
    ...lossFindings.slice(0, INITIAL_COUNTS.losses).map(renderLoss),
    renderUnknownLosses() || (!lossFindings.length && renderAbsenceOfLoss()),
    renderCaveats(caveats.slice(0, INITIAL_COUNTS.caveats)),
    expanderText && expander,
  );
}

function renderUnknownLosses() {
  const count = replayData.feeds.filter((feed) => !feed.isFullyRecorded).length;
  const title = `The losses of ${formatCount(count, "feed")} are unknown`;
  return count > 0 && renderFinding("off", "faint", { title, message: "a bus was only partly recorded." });
}

function renderAbsenceOfLoss() {
  const late = deliveries.filter(({ timing, isProminent }) => timing === "late" && isProminent);
  const maxDelayS = late.reduce((max, { t, node, first }) => Math.max(max, t - node.times[first]), 0);
  const delayText = late.length ? `, some as much as ${formatDuration(maxDelayS)} late` : "";
  const message = `every event that a follower requested reached it${delayText}.`;
  return renderFinding("passed", "good", { title: "Nothing was lost", message });
}

/**
 * @param {IconName} iconName
 * @param {string} tone
 * @param {{t?: number, title: string, message: string}} finding
 * @param {() => void} [click]
 */
function renderFinding(iconName, tone, { t, title, message }, click) {
  const time = t !== undefined && html("time", {}, formatTimestamp(t));
  const content = [renderIcon(iconName), " ", time, " ", html("strong", {}, `${title}:`), " ", message];
  const style = `notice ${tone}`;
  return html(
    "li",
    {},
    click
      ? html("button", { type: "button", class: style, click }, ...content)
      : html("p", { class: style, tabindex: -1 }, ...content),
  );
}
