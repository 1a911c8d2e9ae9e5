// Rendering of an event: its labels and its envelope fields.

import { html } from "./dom.js";
import { ICON_BY_EVENT_TYPE, renderBadge } from "./status_icons.js";

/**
 * @typedef {object} Envelope
 * @property {string} id
 * @property {string} rootId
 * @property {string} [parentId]
 * @property {string} node
 * @property {string} [agentId]
 * @property {string} kind
 * @property {string} type
 * @property {string} at
 * @property {string} summary
 * @property {string} [ref]
 * @property {Record<string, unknown>} [data]
 */

// The step gives very different hues to names that differ by one character. The range excludes red, which is
// reserved for errors.
const HUES = { first: 90, range: 240, step: 91.5 };

/**
 * Return the icon name for a `feed:up`, `feed:down` or `feed:gap` event. The kind is checked too: any client
 * can publish those types, but only a node can publish the kind `mesh`.
 * @param {Envelope} event
 */
export function findStatusIcon(event) {
  return event.kind === "mesh" ? ICON_BY_EVENT_TYPE.get(event.type) : undefined;
}

/**
 * Render a node's name on a background colour derived from `name`, so that its rows are easy to find in a
 * list.
 * @param {string} name
 */
export function renderNodeLabel(name) {
  const label = html("span", { class: "node tinted" }, name);
  const hash = [...name].reduce((hash, character) => (hash * 31 + character.charCodeAt(0)) % 3600, 0);
  label.style.setProperty("--hue", String(HUES.first + ((hash * HUES.step) % HUES.range)));
  return label;
}

/** @param {Envelope} event */
export function renderTypeLabel(event) {
  const iconName = findStatusIcon(event);
  return iconName ? renderBadge(iconName, event.type) : html("span", { class: "type" }, event.type);
}

/** @param {Envelope} event */
export function renderEnvelope(event) {
  const rows = Object.entries(event).flatMap(([name, value]) => [
    html("dt", {}, name),
    html("dd", {}, typeof value === "string" ? value : JSON.stringify(value)),
  ]);
  return html("dl", { class: "envelope" }, ...rows);
}
