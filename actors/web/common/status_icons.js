// Status icons, shared by all pages. Each status has a shape and a name, so colour is never the only
// indicator.

import { html, svg } from "./dom.js";

/** @typedef {"good" | "warning" | "bad" | "plain" | "faint"} Tone */
/** @typedef {{shape: keyof typeof SHAPES, tone: Tone}} IconStyle */

// SVG paths, centred on the origin in a 16 x 16 square.
const SHAPES = {
  up: "M0-6 6.5 5.5H-6.5Z",
  down: "M0 6 6.5-5.5H-6.5Z",
  diamond: "M0-7 7 0 0 7-7 0Z",
  dot: "M-4.5 0a4.5 4.5 0 1 0 9 0a4.5 4.5 0 1 0-9 0",
  square: "M-5-5H5V5H-5Z",
  cross: "M-6-4-4-6 0-2 4-6 6-4 2 0 6 4 4 6 0 2-4 6-6 4-2 0Z",
  tick: "M-7 1-5-1-2 2 5-5.5 7-3.5-2 6Z",
  dash: "M-6-1.5H6V1.5H-6Z",
  dots: "M-7-1.5h3v3h-3ZM-1.5-1.5h3v3h-3ZM4-1.5h3v3h-3Z",
  bolt: "M2-8-6 1.5H-1L-2 8 6-1.5H1Z",
  alert: "M-1.7-7H1.7L1.2 2H-1.2ZM-1.6 3.8H1.6V7H-1.6Z",
};

/** @satisfies {Record<string, IconStyle>} */
export const STATUS_ICONS = {
  // Feed states
  up: { shape: "up", tone: "good" },
  down: { shape: "down", tone: "bad" },
  connecting: { shape: "dots", tone: "plain" },
  old: { shape: "square", tone: "faint" },
  off: { shape: "dash", tone: "faint" },
  // Other statuses
  gap: { shape: "diamond", tone: "warning" },
  lost: { shape: "cross", tone: "bad" },
  fault: { shape: "bolt", tone: "warning" },
  passed: { shape: "tick", tone: "good" },
  failed: { shape: "alert", tone: "bad" },
  live: { shape: "dot", tone: "good" },
};

/** @typedef {keyof typeof STATUS_ICONS} IconName */
/** @typedef {"up" | "down" | "connecting" | "old" | "off"} FeedState */

/** @type {Map<string, IconName>} */
export const ICON_BY_EVENT_TYPE = new Map([
  ["feed:up", "up"],
  ["feed:down", "down"],
  ["feed:gap", "gap"],
]);

/**
 * Draw an icon centred at (`x`, `y`) in an SVG drawing.
 * @param {IconName} name
 */
export function drawIcon(name, x = 0, y = 0, scale = 1) {
  const { shape, tone } = STATUS_ICONS[name];
  const transform = `translate(${x} ${y}) scale(${scale})`;
  return svg("path", { class: `status-icon ${tone}`, d: SHAPES[shape], transform, "data-icon": name });
}

/**
 * Render an icon for use inline in HTML text.
 * @param {IconName} name
 */
export function renderIcon(name) {
  return svg("svg", { class: "icon", viewBox: "-8 -8 16 16", "aria-hidden": "true" }, drawIcon(name));
}

/**
 * @param {IconName} name
 * @param {string} text
 */
export function renderBadge(name, text = name) {
  return html("span", { class: `badge ${STATUS_ICONS[name].tone}` }, renderIcon(name), text);
}
