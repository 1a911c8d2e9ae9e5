// The result of the demo's comparison: what node a received after the same outage of two peers.

import { html } from "../common/dom.js";
import { renderNodeLabel } from "../common/envelope.js";
import { renderBadge } from "../common/status_icons.js";

/**
 * @typedef {object} PublisherResult
 * @property {string} node
 * @property {boolean} hasHistory
 * @property {number} publishedCount
 * @property {number} receivedCount
 * @property {boolean} hasGap
 */
/** @typedef {{phase: keyof typeof PHASE_TEXTS | "done", results: PublisherResult[]}} Comparison */

const PHASE_TEXTS = {
  ready:
    "Cuts off b and c while each publishes more events than its ring retains. Only b has a history. " +
    "What will a receive?",
  outage: "b and c are cut off, and are publishing…",
  "catch-up": "The links are healed, and a is catching up…",
};

/** @param {Comparison} comparison */
export function renderComparison({ phase, results }) {
  return phase === "done" ? results.map(renderResult) : [html("p", { class: "muted" }, PHASE_TEXTS[phase])];
}

/** @param {PublisherResult} result */
function renderResult({ node, hasHistory, publishedCount, receivedCount, hasGap }) {
  return html(
    "p",
    { class: `notice ${hasGap ? "warning" : "good"}`, "data-publisher": node },
    renderNodeLabel(node),
    ` has ${hasHistory ? "a history" : "only its ring"}: a received `,
    html("strong", {}, `${receivedCount} of ${publishedCount}`),
    ". ",
    hasGap ? renderBadge("gap", "feed:gap") : renderBadge("passed", "no gap"),
  );
}
