// The links panel: a graph or a grid of the links at the current time, and each one's state, reason and faults as text.

import { getElement, html, renderIfChanged, setChildren } from "../../../../actors/web/common/dom.js";
import { renderBadge, renderIcon } from "../../../../actors/web/common/status_icons.js";
import { MAX_GRAPH_NODES, showTopology } from "../../../../actors/web/common/topology.js";
import { containsTime, getNodeStatusAt, getValueAt, replayData } from "./replay_data.js";

/** @import { FeedState } from "../../../../actors/web/common/status_icons.js" */
/** @import { Link } from "../../../../actors/web/common/topology.js" */

/** @type {FeedState[]} In the order of the list. */
const STATES = ["down", "old", "connecting", "off", "up"];

/** @type {Map<string, HTMLElement>} The cells of the grid by link. Empty if the mesh is drawn as a graph. */
const gridCells = new Map();
const hasGrid = replayData.nodes.length > MAX_GRAPH_NODES;
if (hasGrid) createGrid();

/** @param {number} t */
export function showLinks(t) {
  const faults = replayData.faults.filter((fault) => containsTime(fault, t));
  const linkFaults = Map.groupBy(
    faults.flatMap(({ links, text }) => links.map((link) => ({ key: link.join(" "), text }))),
    ({ key }) => key,
  );
  const links = replayData.feeds.map(({ follower, peer, states }) => {
    const [, state, reason] = getValueAt(states, t) ?? [t, "off", `${follower} has not started`];
    const fault = (linkFaults.get(`${follower} ${peer}`) ?? []).map(({ text }) => text).join("; ");
    return /** @type {Link} */ ({ follower, peer, state, reason, fault });
  });
  if (hasGrid) links.forEach(updateGridCell);
  else {
    const nodes = replayData.nodes.map((node) => getNodeStatusAt(node, t));
    showTopology(getElement("topology"), nodes, links);
  }
  const nodeFaults = faults.filter(({ node, kind }) => node && kind !== "downtime").map(({ text }) => text);
  const groups = groupLinks(links).map((group) => ({ ...group[0], names: formatGroup(group) }));
  renderIfChanged(getElement("link-states"), [nodeFaults, groups], () => [
    ...nodeFaults.map((text) => html("li", {}, renderFault(text))),
    ...groups.map(({ state, reason, fault, names }) =>
      html(
        "li",
        {},
        html("p", {}, renderBadge(state), " ", reason),
        fault && renderFault(fault),
        html("p", { class: "muted" }, names),
      ),
    ),
  ]);
}

/**
 * Group the links that have the same state, reason and faults. Those that work come last.
 * @param {Link[]} links
 */
function groupLinks(links) {
  const groups = Map.groupBy(links, ({ state, reason, fault }) => `${state}\n${reason}\n${fault}`);
  return [...groups.values()].sort(
    ([a], [b]) => STATES.indexOf(a.state) - STATES.indexOf(b.state) || Number(!a.fault) - Number(!b.fault),
  );
}

/**
 * Name the links of one group. Followers of the same peers share a clause.
 * @param {Link[]} links
 */
function formatGroup(links) {
  // The grid shows which links work, and there can be thousands.
  if (hasGrid && links[0].state === "up" && !links[0].fault)
    return links.length === replayData.feeds.length ? "every link" : "every other link";
  const formatPeers = (/** @type {[string, Link[]]} */ [, links]) => links.map(({ peer }) => peer).join(", ");
  const clauses = Map.groupBy(
    Map.groupBy(links, ({ follower }) => follower),
    formatPeers,
  );
  return [...clauses]
    .map(
      ([peers, group]) =>
        `${group.map(([name]) => name).join(", ")} ${group.length > 1 ? "follow" : "follows"} ${peers}`,
    )
    .join("; ");
}

/** @param {string} text */
function renderFault(text) {
  return html("p", {}, renderIcon("fault"), " ", text);
}

function createGrid() {
  const names = replayData.nodes.map(({ name }) => name);
  const createCell = (/** @type {string} */ link) => {
    const cell = html("td", { "data-link": link });
    gridCells.set(link, cell);
    return cell;
  };
  const columnHeaders = names.map((name) => html("th", { scope: "col" }, html("span", {}, name)));
  const rows = names.map((follower) =>
    html(
      "tr",
      {},
      html("th", { scope: "row" }, follower),
      ...names.map((peer) => (peer === follower ? html("td") : createCell(`${follower} ${peer}`))),
    ),
  );
  const table = html("table", {}, html("tr", {}, html("td"), ...columnHeaders), ...rows);
  const keyEntries = [
    ...STATES.toReversed().map((state) => html("li", {}, renderIcon(state), ` ${state}`)),
    html("li", {}, html("span", { class: "faulty" }), " fault"),
  ];
  setChildren(
    getElement("topology"),
    html("div", { id: "link-grid", tabindex: 0, role: "group", "aria-label": "Grid of links" }, table),
    html(
      "ul",
      { id: "link-key", class: "bar muted" },
      html("li", {}, "Each row follows each column."),
      ...keyEntries,
    ),
  );
}

/** @param {Link} link */
function updateGridCell({ follower, peer, state, fault }) {
  const cell = /** @type {HTMLElement} */ (gridCells.get(`${follower} ${peer}`));
  const label = fault ? `${state}, with a fault` : state;
  if (cell.ariaLabel === label) return;
  cell.ariaLabel = label;
  cell.className = fault ? "faulty" : "";
  if (cell.dataset.state !== state) setChildren(cell, renderIcon(state));
  cell.dataset.state = state;
}
