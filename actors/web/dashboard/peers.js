// The status of the node and its peers, from `/health`.

import { getElement, html, renderIfChanged } from "../common/dom.js";
import { renderNodeLabel } from "../common/envelope.js";
import { formatCount, formatDuration } from "../common/format.js";
import { renderBadge } from "../common/status_icons.js";
import { describeError, requestJson } from "./api.js";
import { formatAge, setNodeTime } from "./clock.js";
import { connection } from "./connection.js";
import { showMessage } from "./widgets.js";

/** @import { FeedState } from "../common/status_icons.js" */
/**
 * @typedef {object} Peer
 * @property {string} peer
 * @property {string} peerUrl
 * @property {boolean} healthy
 * @property {{id: string}[]} skills
 * @property {{state: FeedState, reason: string | null, lastHeard: string | null, lastGap: string | null}} feed
 * @property {boolean | null} isFollowing
 */

/** @returns {Promise<Peer[] | undefined>} Undefined if the node did not tell them. */
export async function refreshPeers() {
  try {
    const health = await requestJson("health");
    if (!health.time) return undefined; // The page has lost the `read` permission.
    setNodeTime(health.time);
    connection.nodeName = health.node.name;
    getElement("about").textContent =
      `${formatCount(health.agents.length, "agent")} · up ${formatDuration(health.uptime)}`;
    showMessage("degraded", health.error ? `The node is degraded: ${health.error}.` : "");
    const rows = /** @type {Peer[]} */ (health.mesh).map(summarizePeer);
    renderIfChanged(getElement("peers"), rows, () =>
      rows.length ? rows.map(renderPeerRow) : [html("li", { class: "muted" }, "This node follows no peers.")],
    );
    showMessage("peers-failed", "");
    return health.mesh;
  } catch (error) {
    showMessage("peers-failed", `This may be out of date: ${describeError(error)}.`);
    return undefined;
  }
}

/** @param {Peer} peer */
function summarizePeer({ peer, peerUrl, healthy, skills, feed, isFollowing }) {
  const agents = skills.map(({ id }) => id).join(", ");
  const warnings = [!healthy && "health probe failing", isFollowing === false && "not following this node"];
  return {
    name: peer,
    state: feed.state,
    reason: feed.state === "up" ? "" : (feed.reason ?? ""),
    lastReceived: feed.lastHeard ? `heard ${formatAge(feed.lastHeard)}` : "never heard",
    lastGap: feed.lastGap ? `last gap ${formatAge(feed.lastGap)}` : "",
    details: [peerUrl, agents, ...warnings].filter(Boolean).join(" · "),
  };
}

/** @param {ReturnType<typeof summarizePeer>} peer */
function renderPeerRow({ name, state, reason, lastReceived, lastGap, details }) {
  return html(
    "li",
    { "data-peer": name },
    html(
      "div",
      { class: "bar" },
      renderNodeLabel(name),
      renderBadge(state),
      html("span", { class: "muted align-end" }, lastReceived),
    ),
    reason && html("p", { class: "reason" }, reason),
    lastGap && html("p", { class: "reason" }, lastGap),
    html("p", { class: "muted details" }, details),
  );
}
