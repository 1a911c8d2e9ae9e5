// A graph of a few nodes: which follows which, and the state of each link.

import { renderIfChanged, svg } from "./dom.js";
import { truncateText } from "./format.js";
import { drawIcon, STATUS_ICONS } from "./status_icons.js";

/** @import { FeedState } from "./status_icons.js" */
/** @typedef {{name: string, version: string, running: boolean}} NodeStatus */
/**
 * Events flow from the peer to the follower.
 * @typedef {{follower: string, peer: string, state: FeedState, reason: string, fault: string}} Link
 */

// With more nodes than this, the graph's arrows overlap.
export const MAX_GRAPH_NODES = 4;
const MAX_LABELLED_LINKS = 6;
const GRAPH = { width: 320, height: 230, nodeRadius: 29, arrowOffset: 9 };
// The number of characters that fit in a node's circle.
const MAX_NAME_CHARS = 9;

/**
 * @param {Element} element
 * @param {NodeStatus[]} nodes
 * @param {Link[]} links
 */
export function showTopology(element, nodes, links) {
  const isRow = nodes.length <= 2;
  const height = isRow ? GRAPH.height * 0.55 : GRAPH.height;
  const [centerY, radiusY] = nodes.length === 3 ? [0.6, 0.43] : [0.5, 0.34];
  const getPosition = (/** @type {string} */ name) => {
    const fraction = nodes.findIndex((node) => node.name === name) / nodes.length;
    const angle = 2 * Math.PI * (fraction - (isRow ? 0.5 : 0.25));
    return {
      x: GRAPH.width * (0.5 + 0.38 * Math.cos(angle)),
      y: height * (centerY + radiusY * Math.sin(angle)),
    };
  };
  const drawLink = (/** @type {Link} */ link) =>
    svg(
      "g",
      { "data-link": `${link.follower} ${link.peer}` },
      svg("title", {}, describeLink(link)),
      drawArrow(link, getPosition(link.peer), getPosition(link.follower), links.length <= MAX_LABELLED_LINKS),
    );
  renderIfChanged(element, [nodes, links], () => [
    svg(
      "svg",
      { class: "topology", viewBox: `0 0 ${GRAPH.width} ${height}`, width: 420 },
      ...links.map(drawLink),
      ...nodes.map((node) => drawNodeCircle(node, getPosition(node.name))),
    ),
  ]);
}

/** @param {Link} link */
function describeLink({ follower, peer, state, reason, fault }) {
  return `${follower} follows ${peer}: ${state}${reason ? `, ${reason}` : ""}${fault ? ` (${fault})` : ""}`;
}

/**
 * @param {Link} link
 * @param {{x: number, y: number}} from
 * @param {{x: number, y: number}} to
 * @param {boolean} showsStateLabel
 */
function drawArrow(link, from, to, showsStateLabel) {
  const length = Math.hypot(to.x - from.x, to.y - from.y);
  const angle = Math.atan2(to.y - from.y, to.x - from.x);
  const degrees = (angle * 180) / Math.PI;
  const [start, end, y] = [GRAPH.nodeRadius + 2, length - GRAPH.nodeRadius - 2, -GRAPH.arrowOffset];
  /** Convert a point from the arrow's coordinates to the graph's. */
  const toGraphPoint = (/** @type {number} */ along, /** @type {number} */ across) => ({
    x: from.x + along * Math.cos(angle) - across * Math.sin(angle),
    y: from.y + along * Math.sin(angle) + across * Math.cos(angle),
  });
  const [stateIcon, fault, label] = [
    toGraphPoint(length * 0.58, y),
    toGraphPoint(length * 0.36, y),
    toGraphPoint(length / 2, y - 15),
  ];
  const labelDegrees = Math.abs(degrees) > 90 ? degrees + 180 : degrees;
  return svg(
    "g",
    { class: `link ${link.state} ${STATUS_ICONS[link.state].tone}` },
    svg(
      "g",
      { transform: `translate(${from.x} ${from.y}) rotate(${degrees})` },
      svg("path", { class: "shaft", d: `M${start} ${y}H${end - 6}` }),
      svg("path", { class: "head", d: `M${end} ${y}l-9-4.5v9Z` }),
    ),
    link.state !== "up" && drawIcon(link.state, stateIcon.x, stateIcon.y),
    link.fault && drawIcon("fault", fault.x, fault.y, 1.2),
    showsStateLabel &&
      svg("text", { transform: `translate(${label.x} ${label.y}) rotate(${labelDegrees})` }, link.state),
  );
}

/**
 * @param {NodeStatus} node
 * @param {{x: number, y: number}} center
 */
function drawNodeCircle({ name, version, running }, { x, y }) {
  const subtitle = running ? (version === "feedmesh" ? "" : version.replace("agentx-", "v")) : "stopped";
  return svg(
    "g",
    { class: running ? "topology-node" : "topology-node stopped", transform: `translate(${x} ${y})` },
    svg("title", {}, `${name}: ${running ? version : "stopped"}`),
    svg("circle", { r: GRAPH.nodeRadius }),
    svg("text", { class: name.length > 4 ? "name long" : "name", y: subtitle ? -6 : 0 }, shortenName(name)),
    subtitle && svg("text", { class: "subtitle", y: 10 }, truncateText(subtitle, MAX_NAME_CHARS)),
  );
}

/**
 * Cut the middle of a long name, because the names in one mesh often differ only at the end.
 * @param {string} name
 */
function shortenName(name) {
  const characters = [...name];
  if (characters.length <= MAX_NAME_CHARS) return name;
  const keptCount = (MAX_NAME_CHARS - 1) / 2;
  return `${characters.slice(0, keptCount).join("")}…${characters.slice(-keptCount).join("")}`;
}
