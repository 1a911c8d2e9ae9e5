// The timeline, with one lane for each node. It is redrawn only on zoom, resize, or a scroll out of the drawn
// range. Seeking only moves the playhead.

import {
  getElement,
  html,
  setChildren,
  svg,
  throttleToFrameRate,
} from "../../../../actors/web/common/dom.js";
import { drawArrows, getLineBetweenLanes } from "./arrows.js";
import { axisUnits, fractionToTime, MIN_WIDTH } from "./axis.js";
import { createHatchPattern, drawFault, drawLane, drawRuler, labelLane } from "./bands.js";
import {
  drawArrivalGroup,
  drawDeliveries,
  getVisibleDeliveries,
  groupArrivals,
  labelArrivalGroups,
} from "./deliveries.js";
import { faultBands } from "./fault_rows.js";
import { drawLosses, getVisibleLosses, labelLosses } from "./losses.js";
import { drawMarker, getVisibleMarkers, labelMarker, RADIUS } from "./markers.js";
import {
  eventRefsById,
  getArrivals,
  getEvent,
  getFeedsFrom,
  getLane,
  getPublishTime,
  replayData,
} from "./replay_data.js";
import { getLaneY, HAS_TALL_LANES, HEIGHT, LANE_HEIGHT, LANES_TOP, MARGIN, Viewport } from "./viewport.js";

/** @import { Evidence, EventRef } from "./replay_data.js" */
/** @typedef {{root?: EventRef[], evidence?: Evidence[]}} Highlight */

// A pointer that moves further than this with its button down drags. Otherwise it clicks.
const MIN_DRAG_PX = 4;
// The zoom limit, in pixels for each axis unit. Higher zoom shows no more detail.
const MAX_UNIT_PX = 120;

export class Lanes {
  #scroller = getElement("scroller");
  #drawing = getElement("lanes", SVGElement);
  #highlightLayer = svg("g", { class: "highlight" });
  #viewport = new Viewport(0, 0, 0);
  #zoom = 1;
  #viewWidth = 0;
  #t = replayData.start;
  /** @type {Highlight} */
  #highlight = {};

  /** @param {{seek: (t: number) => void, selectEvent: (eventRef: EventRef, t?: number) => void}} actions */
  constructor({ seek, selectEvent }) {
    showLaneNames();
    this.#draw();
    const redraw = throttleToFrameRate(() => this.#draw());
    addEventListener("resize", redraw);
    this.#scroller.addEventListener("scroll", () => {
      const { scrollLeft, clientWidth } = this.#scroller;
      if (scrollLeft < this.#viewport.left || scrollLeft + clientWidth > this.#viewport.right + 1) redraw();
    });

    const seekTo = (/** @type {MouseEvent} */ { clientX }) => {
      const x = clientX - this.#drawing.getBoundingClientRect().left;
      seek(fractionToTime((x - MARGIN) / (this.#viewport.width - 2 * MARGIN)));
    };
    let [pressX, isDragging] = [0, false];
    this.#drawing.addEventListener("pointerdown", ({ clientX }) => {
      [pressX, isDragging] = [clientX, false];
    });
    // Only a mouse drag seeks. A touch drag scrolls.
    this.#drawing.addEventListener("pointermove", (move) => {
      if (move.buttons !== 1 || move.pointerType !== "mouse") return;
      isDragging ||= Math.abs(move.clientX - pressX) > MIN_DRAG_PX;
      if (!isDragging) return;
      this.#drawing.setPointerCapture(move.pointerId);
      seekTo(move);
    });
    this.#drawing.addEventListener("click", (click) => {
      const target = /** @type {Element} */ (click.target).closest("[data-event]");
      const [eventRef, t] = [
        eventRefsById.get(target?.getAttribute("data-event") ?? ""),
        target?.getAttribute("data-time"),
      ];
      if (eventRef && !isDragging) selectEvent(eventRef, t ? Number(t) : undefined);
      else seekTo(click);
    });
  }

  /** @param {number} t */
  moveTo(t) {
    this.#t = t;
    const x = this.#viewport.x(t);
    getElement("playhead").style.transform = `translateX(${x}px)`;
    if (this.#viewport.width <= this.#viewWidth) return;
    const left = this.#scroller.scrollLeft;
    if (x < left || x > left + this.#viewWidth) this.#scroller.scrollLeft = x - this.#viewWidth / 2;
  }

  /** @param {number} factor */
  zoomBy(factor) {
    const maxZoom = Math.max(2, (axisUnits * MAX_UNIT_PX) / Math.max(MIN_WIDTH, this.#viewWidth));
    this.#zoom = Math.max(1, Math.min(maxZoom, this.#zoom * factor));
    this.#scroller.scrollLeft = this.#resize().x(this.#t) - this.#viewWidth / 2;
    this.#draw();
  }

  /** @param {Highlight} highlight */
  setHighlight(highlight) {
    this.#highlight = highlight;
    this.#drawing.classList.toggle("dimmed", Boolean(highlight.root && !highlight.evidence));
    setChildren(
      this.#highlightLayer,
      ...drawRoot(this.#viewport, highlight.root ?? []),
      ...drawEvidence(this.#viewport, highlight.evidence ?? []),
    );
  }

  #resize() {
    this.#viewWidth = this.#scroller.clientWidth;
    const width = Math.floor(Math.max(MIN_WIDTH, this.#viewWidth) * this.#zoom);
    this.#drawing.setAttribute("width", String(width));
    this.#drawing.setAttribute("height", String(HEIGHT));
    const left = this.#scroller.scrollLeft;
    const overscan = Math.max(MIN_WIDTH, this.#viewWidth / 2);
    return new Viewport(width, left - overscan, left + this.#viewWidth + overscan);
  }

  #draw() {
    const viewport = this.#resize();
    this.#viewport = viewport;
    const [markers, deliveries, losses] = [
      getVisibleMarkers(viewport),
      getVisibleDeliveries(viewport),
      getVisibleLosses(viewport),
    ];
    const arrivalGroups = groupArrivals(deliveries);
    const scene = svg(
      "g",
      { class: "scene" },
      ...faultBands.map((band) => drawFault(viewport, band)),
      drawRuler(viewport),
      ...replayData.nodes.map((node) => drawLane(viewport, node)),
      drawDeliveries(deliveries),
      drawLosses(viewport, losses),
      ...arrivalGroups.map((arrivalGroup) => drawArrivalGroup(viewport, arrivalGroup)),
      ...markers.map((marker) => drawMarker(viewport, marker)),
      viewport.labels,
    );
    const labelMarkers = (/** @type {string} */ expectedCategory) => {
      for (const marker of markers) if (marker.category === expectedCategory) labelMarker(viewport, marker);
    };
    const { late = [], anomalous = [] } = Object.groupBy(arrivalGroups, ({ timing }) =>
      timing === "late" ? "late" : "anomalous",
    );
    for (const node of replayData.nodes) labelLane(viewport, node);
    labelLosses(viewport, losses);
    labelArrivalGroups(viewport, anomalous);
    if (!viewport.isCrowded) {
      labelMarkers("feed-status");
      labelArrivalGroups(viewport, late);
      labelMarkers("application");
    }
    setChildren(this.#drawing, createHatchPattern(), scene, this.#highlightLayer);
    this.setHighlight(this.#highlight);
    getElement("playhead").style.transform = `translateX(${viewport.x(this.#t)}px)`;
  }
}

function showLaneNames() {
  const names = replayData.nodes.map(({ name, boots }) => {
    const versions = new Set(boots.map(({ version }) => version));
    const version = HAS_TALL_LANES && versions.size === 1 && boots[0].version !== name && boots[0].version;
    return html(
      "div",
      { title: name },
      html("span", { class: "node" }, name),
      version && html("small", {}, version),
      HAS_TALL_LANES && boots.some((boot) => boot.hasHistory) && html("small", {}, "history"),
    );
  });
  setChildren(getElement("lane-names"), ...names);
  getElement("lane-names").classList.toggle("tall-lanes", HAS_TALL_LANES);
  getElement("lane-names").style.setProperty("--top", `${LANES_TOP}px`);
  getElement("lane-names").style.setProperty("--lane", `${LANE_HEIGHT}px`);
}

/**
 * Highlight each event of `root`, its deliveries, and the link from its parent if that is on another node.
 * @param {Viewport} viewport
 * @param {EventRef[]} root
 */
function drawRoot(viewport, root) {
  const getCoordinates = (/** @type {EventRef} */ eventRef) =>
    /** @type {const} */ ([viewport.x(getPublishTime(eventRef)), getLane(eventRef.node.name)]);
  const deliveries = root.flatMap((eventRef) =>
    getFeedsFrom(eventRef.node).flatMap((feed) =>
      getArrivals(feed, eventRef.position).map(([t]) =>
        getLineBetweenLanes(...getCoordinates(eventRef), viewport.x(t), getLane(feed.follower)),
      ),
    ),
  );
  const causes = root.flatMap((eventRef) => {
    const parent = eventRefsById.get(getEvent(eventRef).parentId ?? "");
    return parent && parent.node !== eventRef.node
      ? getLineBetweenLanes(...getCoordinates(parent), ...getCoordinates(eventRef))
      : [];
  });
  const dots = root.map((eventRef) => {
    const [x, lane] = getCoordinates(eventRef);
    const { id, type, summary } = getEvent(eventRef);
    const dot = {
      class: "highlighted marker",
      cx: x,
      cy: getLaneY(lane),
      r: RADIUS * 0.75,
      "data-event": id,
    };
    return svg("circle", dot, svg("title", {}, `${type}: ${summary}`));
  });
  return [drawArrows("highlighted", deliveries), drawArrows("highlighted cause", causes), ...dots];
}

/**
 * @param {Viewport} viewport
 * @param {Evidence[]} evidence
 */
function drawEvidence(viewport, evidence) {
  let last = { x: -Infinity, y: 0 };
  return evidence.flatMap(({ t, node }, index) => {
    if (getLane(node) < 0) return [];
    const y = getLaneY(getLane(node)) - RADIUS - 5;
    last = { x: Math.max(viewport.x(t) - RADIUS - 3, y === last.y ? last.x + 17 : 0), y };
    const attributes = { class: "evidence", transform: `translate(${last.x} ${y})` };
    return svg("g", attributes, svg("circle", { r: 8 }), svg("text", {}, String(index + 1)));
  });
}
