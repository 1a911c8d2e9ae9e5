// The causal tree of one root.

import { html, setChildren } from "./dom.js";
import { renderNodeLabel, renderTypeLabel } from "./envelope.js";
import { formatDuration, formatNumber } from "./format.js";
import { enableArrowKeys, updateTabStop } from "./keyboard.js";
import { renderBadge } from "./status_icons.js";

/** @import { Envelope } from "./envelope.js" */
/** @typedef {{event: Envelope, depth: number, isParentMissing: boolean}} TreeRow */

// Deeper rows are indented as if at this depth, so that a long causal chain leaves space for text.
const MAX_DEPTH = 6;
// A tree opens with this many rows on each side of the selected event, and a button adds as many again.
const ROW_COUNT_STEP = 100;

// A page has one tree, which it renders again as events arrive. This is what lasts between those calls.
const treeView = { selectedId: "", countBefore: 0, countAfter: 0, list: html("ol") };

/**
 * Render the events of one root as a tree, each indented under its parent. It scrolls to a newly selected event.
 * @param {Envelope[]} events
 * @param {Envelope} selected
 * @param {(event: Envelope) => void} selectEvent
 */
export function renderCausalTree(events, selected, selectEvent) {
  const rows = flattenCausalTree(events);
  const startMs = Date.parse(rows[0].event.at);
  const selectedIndex = rows.findIndex((row) => row.event.id === selected.id);
  const isNewSelection = selected.id !== treeView.selectedId || !treeView.list.checkVisibility();
  const { scrollTop } = treeView.list;
  const list = html("ol", { class: "tree" });
  treeView.list = list;
  treeView.selectedId = selected.id;
  if (isNewSelection) treeView.countBefore = treeView.countAfter = ROW_COUNT_STEP;

  /**
   * @param {number} omittedCount
   * @param {"countBefore" | "countAfter"} side
   * @param {TreeRow} nextRow The omitted row that is nearest to the shown ones. It receives the focus.
   */
  const renderExpander = (omittedCount, side, nextRow) => {
    const click = () => {
      treeView[side] += ROW_COUNT_STEP;
      showRows();
      [...list.querySelectorAll("button")].find(({ dataset }) => dataset.key === nextRow.event.id)?.focus();
    };
    const text = `Show ${side === "countBefore" ? "earlier" : "later"} rows (${formatNumber(omittedCount)} more)`;
    return html(
      "li",
      {},
      html("button", { type: "button", class: "expander", "data-key": side, click }, text),
    );
  };
  const showRows = () => {
    const start = Math.max(0, selectedIndex - treeView.countBefore);
    const end = selectedIndex + treeView.countAfter + 1;
    setChildren(
      list,
      start > 0 && renderExpander(start, "countBefore", rows[start - 1]),
      ...rows.slice(start, end).map((row) => renderTreeRow(row, startMs, selected, selectEvent)),
      end < rows.length && renderExpander(rows.length - end, "countAfter", rows[end]),
    );
    updateTabStop(list);
  };
  showRows();
  enableArrowKeys(list);
  // The list has no size until the caller has inserted it.
  queueMicrotask(() => {
    list.scrollTop = scrollTop;
    const top = list.querySelector("[aria-current]")?.parentElement?.offsetTop ?? 0;
    const isVisible = top >= list.scrollTop && top < list.scrollTop + list.clientHeight * 0.9;
    if (isNewSelection && !isVisible) list.scrollTop = top - list.clientHeight / 2;
  });
  return list;
}

/**
 * @param {TreeRow} row
 * @param {number} startMs The time of the tree's first event.
 * @param {Envelope} selected
 * @param {(event: Envelope) => void} selectEvent
 */
function renderTreeRow({ event, depth, isParentMissing }, startMs, selected, selectEvent) {
  const elapsedS = (Date.parse(event.at) - startMs) / 1000;
  const click = () => selectEvent(event);
  const button = html(
    "button",
    { type: "button", "data-key": event.id, "aria-current": event.id === selected.id, click },
    renderNodeLabel(event.node),
    renderTypeLabel(event),
    html("span", { class: "summary", title: event.summary }, event.summary),
    elapsedS > 0 && html("span", { class: "muted" }, `+${formatDuration(elapsedS)}`),
  );
  const marker =
    isParentMissing && html("p", { class: "missing-parent" }, renderBadge("gap", "missing parent"));
  const item = html("li", { "data-depth": depth }, marker, button);
  item.style.setProperty("--depth", String(Math.min(depth, MAX_DEPTH)));
  return item;
}

/**
 * Return each event once, with its depth, in depth-first order. An event whose parent is not in `events` is never
 * at depth 0. It becomes a child of the root event, if that is present.
 * @param {Envelope[]} events
 */
function flattenCausalTree(events) {
  const eventsById = new Map(events.map((event) => [event.id, event]));
  const isParentMissing = (/** @type {Envelope} */ { parentId }) => !!parentId && !eventsById.has(parentId);
  const childrenByParent = Map.groupBy(eventsById.values(), (event) =>
    [event.parentId, event.rootId].find((id) => id && id !== event.id && eventsById.has(id)),
  );
  /** @type {Map<string, TreeRow>} */
  const rows = new Map();
  // Publishers set `parentId`, so events can form a cycle that is unreachable from the top-level events.
  for (const subtreeRoot of [...(childrenByParent.get(undefined) ?? []), ...eventsById.values()]) {
    const stack = [{ event: subtreeRoot, depth: isParentMissing(subtreeRoot) ? 1 : 0 }];
    for (let row = stack.pop(); row; row = stack.pop()) {
      if (rows.has(row.event.id)) continue;
      rows.set(row.event.id, { ...row, isParentMissing: isParentMissing(row.event) });
      for (const event of childrenByParent.get(row.event.id)?.toReversed() ?? []) {
        stack.push({ event, depth: row.depth + 1 });
      }
    }
  }
  return [...rows.values()];
}
