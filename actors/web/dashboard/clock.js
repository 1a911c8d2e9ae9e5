// The node's clock, and the display of times. Ages never use the browser's clock, which may be wrong.

import { html } from "../common/dom.js";
import { formatDuration } from "../common/format.js";

/** @type {Intl.DateTimeFormatOptions} */
const TIME_FIELDS = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
const TIME_FORMAT = new Intl.DateTimeFormat(undefined, TIME_FIELDS);
const DATE_FORMAT = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", ...TIME_FIELDS });
const YEAR_FORMAT = new Intl.DateTimeFormat(undefined, {
  dateStyle: "medium",
  timeStyle: "medium",
  hourCycle: "h23",
});

let offsetMs = Date.now() - performance.now();

/** @param {string} nodeTime */
export function setNodeTime(nodeTime) {
  offsetMs = Date.parse(nodeTime) - performance.now();
}

export function getNodeDate() {
  return new Date(offsetMs + performance.now());
}

/** @param {string} at */
export function formatAge(at) {
  return `${formatDuration(Math.max(1, Math.round((+getNodeDate() - Date.parse(at)) / 1000)))} ago`;
}

/**
 * Format the time of day of `at` in the browser's time zone, with the date unless that is today.
 * @param {string | number} at A timestamp, or milliseconds since 1970.
 */
export function formatTime(at) {
  const [date, now] = [new Date(at), getNodeDate()];
  if (date.toDateString() === now.toDateString()) return TIME_FORMAT.format(date);
  return (date.getFullYear() === now.getFullYear() ? DATE_FORMAT : YEAR_FORMAT).format(date);
}

/** @param {string | number} at */
export function renderTimeLabel(at) {
  const timestamp = new Date(at).toISOString();
  return html("time", { class: "muted", datetime: timestamp, title: timestamp }, formatTime(at));
}
