// The panel for the user's selection: a problem with its evidence, an event, or both.

import { renderCausalTree } from "../../../../actors/web/common/causal_tree.js";
import { getElement, html, setChildren } from "../../../../actors/web/common/dom.js";
import { renderEnvelope } from "../../../../actors/web/common/envelope.js";
import { formatDuration, formatNumber } from "../../../../actors/web/common/format.js";
import { preserveFocus } from "../../../../actors/web/common/keyboard.js";
import { renderIcon } from "../../../../actors/web/common/status_icons.js";
import {
  eventRefsById,
  formatTimestamp,
  getArrivals,
  getEvent,
  getFeedsFrom,
  getPublishTime,
  replayData,
} from "./replay_data.js";

/** @import { Envelope } from "../../../../actors/web/common/envelope.js" */
/** @import { Evidence, Feed, EventRef, Problem } from "./replay_data.js" */

/**
 * Show `event`, or no event if it is null.
 * @param {Envelope | null} event As some node's bus has it. A forged event has no publisher.
 * @param {EventRef[]} root
 * @param {(eventRef: EventRef) => void} selectEvent
 */
export function inspectEvent(event, root, selectEvent) {
  const eventRef = eventRefsById.get(event?.id ?? "");
  updatePager(eventRef, selectEvent);
  const deliveryStatuses = eventRef
    ? getFeedsFrom(eventRef.node).map((feed) => html("li", {}, ...describeDelivery(feed, eventRef)))
    : [html("li", {}, "No node published this event during the run.")];
  // A node's clock can be skewed, so the tree gets the simulator's time instead of `at`.
  const treeEvents = root.map((ref) => ({
    ...getEvent(ref),
    at: new Date(1000 * getPublishTime(ref)).toISOString(),
  }));
  const selectTreeEvent = (/** @type {Envelope} */ { id }) =>
    selectEvent(/** @type {EventRef} */ (eventRefsById.get(id)));
  const details = event && [
    html("ul", { class: "delivery-statuses" }, ...deliveryStatuses),
    renderEnvelope(event),
    root.length > 1 && html("h3", {}, "Its root, across nodes"),
    root.length > 1 && renderCausalTree(treeEvents, event, selectTreeEvent),
  ];
  preserveFocus(getElement("details"), () => setChildren(getElement("details"), ...(details ?? [])));
}

/**
 * The buttons are never replaced or disabled, because either would take the focus from them.
 * @param {EventRef | undefined} eventRef
 * @param {(eventRef: EventRef) => void} selectEvent
 */
function updatePager(eventRef, selectEvent) {
  getElement("pager").hidden = !eventRef;
  if (!eventRef) return;
  const { node, position } = eventRef;
  for (const [id, target] of Object.entries({ previous: position - 1, next: position + 1 })) {
    const exists = target in node.events;
    getElement(id).ariaDisabled = String(!exists);
    getElement(id).onclick = () => exists && selectEvent({ node, position: target });
  }
  getElement("pager-text").textContent =
    `${formatNumber(position + 1)} of ${formatNumber(node.events.length)} that ${node.name} publishes, ` +
    `at ${formatTimestamp(getPublishTime(eventRef))}`;
}

/**
 * @param {Feed} feed
 * @param {EventRef} eventRef
 */
function describeDelivery(feed, eventRef) {
  const { position } = eventRef;
  const follower = html("b", {}, feed.follower);
  const delays = getArrivals(feed, position).map(
    ([t, , , timing]) =>
      formatDuration(t - getPublishTime(eventRef)) + (timing === "reordered" ? ", out of order" : ""),
  );
  if (delays.length)
    return [renderIcon("passed"), " reached ", follower, ` after ${delays.join(", and again after ")}`];
  if (feed.skippedRanges.some(([first, end]) => first <= position && position < end))
    return [renderIcon("off"), " not requested by ", follower];
  const loss = feed.losses.find(({ first, last }) => first <= position && position <= last);
  if (loss) return [renderIcon("lost"), " never reached ", follower, `: ${loss.reason}`];
  const status = feed.isFullyRecorded
    ? " was still on its way, when the run ended, to "
    : " not recorded at ";
  return [renderIcon("connecting"), status, follower];
}

/**
 * Show `problem`, or no problem if it is null.
 * @param {Problem | null} problem
 * @param {(evidence: Evidence) => void} selectEvidence
 */
export function inspectProblem(problem, selectEvidence) {
  getElement("inspector-title").textContent = problem
    ? problem.evidence.length
      ? "Evidence"
      : "Problem"
    : "Event";
  if (!problem) return setChildren(getElement("problem"));
  const { t, title, message, evidence, traceback, appStates } = problem;
  const buttons = evidence.map((row, index) => {
    const click = () => {
      for (const button of buttons) button.ariaCurrent = button === buttons[index] ? "true" : null;
      selectEvidence(row);
    };
    const parts = [
      html("b", {}, String(index + 1)),
      html("time", {}, formatTimestamp(row.t)),
      html("span", {}, row.text),
    ];
    return html("button", { type: "button", class: "row", click }, ...parts);
  });
  setChildren(
    getElement("problem"),
    html("p", {}, html("strong", {}, title), ` at ${formatTimestamp(t)}: ${message}`),
    html("ol", { id: "evidence" }, ...buttons.map((button) => html("li", {}, button))),
    traceback.length > 0 && html("pre", { id: "traceback", tabindex: 0 }, traceback.join("\n")),
    ...renderAppStates(appStates, t),
  );
}

/**
 * @param {Record<string, string>} appStates
 * @param {number} t
 */
function renderAppStates(appStates, t) {
  if (!Object.keys(appStates).length) return [];
  const entries = replayData.nodes.flatMap(({ name }) => [
    html("dt", {}, name),
    html(
      "dd",
      {},
      html("pre", { tabindex: 0 }, Object.hasOwn(appStates, name) ? appStates[name] : "not running"),
    ),
  ]);
  return [html("h3", {}, `App state at ${formatTimestamp(t)}`), html("dl", { id: "app-states" }, ...entries)];
}
