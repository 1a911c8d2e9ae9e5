// The legend of the timeline's markers.

import { getElement, html, setChildren, svg } from "../../../../actors/web/common/dom.js";
import { renderIcon } from "../../../../actors/web/common/status_icons.js";
import { drawArrows } from "./arrows.js";

export function showLegend() {
  const drawSample = (/** @type {SVGElement} */ shape) =>
    svg("svg", { viewBox: "0 0 26 14", class: "sample", "aria-hidden": "true" }, shape);
  const drawSampleMarker = (/** @type {string} */ style, /** @type {SVGElement} */ shape) =>
    drawSample(svg("g", { class: `marker ${style}` }, shape));
  const box = { x: 1, y: 1, width: 24, height: 12, rx: 4 };
  /** @type {[SVGElement, string][]} */
  const entries = [
    [drawSampleMarker("application", svg("rect", box)), "published"],
    [drawSample(drawArrows("late", [{ x1: 0, y1: 7, x2: 26, y2: 7 }])), "arrives"],
    [drawSampleMarker("arrival plain", svg("rect", box)), "caught up"],
    [drawSampleMarker("arrival warning", svg("rect", box)), "twice, out of order"],
    [renderIcon("lost"), "never arrives"],
    [renderIcon("down"), "feed:down"],
    [renderIcon("up"), "feed:up"],
    [renderIcon("gap"), "feed:gap"],
    [renderIcon("fault"), "fault"],
    [drawSample(svg("rect", { class: "downtime", ...box })), "not running"],
    [drawSample(svg("rect", { class: "process other", ...box })), "not feedmesh"],
    [drawSampleMarker("system", svg("circle", { cx: 18, cy: 7, r: 2.5 })), "health, audit"],
  ];
  setChildren(getElement("legend"), ...entries.map((entry) => html("li", {}, ...entry)));
}
