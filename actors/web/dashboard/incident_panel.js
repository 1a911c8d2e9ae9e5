// The panel of losses and outages, and their count in the header. Dismissals last in this browser.

import { getElement, html, renderIfChanged } from "../common/dom.js";
import { formatCount } from "../common/format.js";
import { renderBadge } from "../common/status_icons.js";
import { describeError } from "./api.js";
import { searchEvents } from "./event_query.js";
import { Incidents, MAX_INCIDENTS_PER_SUBJECT } from "./incidents.js";
import { throttle } from "./timers.js";
import { ignoreRepeatedClicks, renderButton, showMessage } from "./widgets.js";

/** @import { Envelope } from "../common/envelope.js" */
/** @import { EventQuery } from "./event_query.js" */
/** @import { Incident } from "./incidents.js" */
/** @typedef {{subject: string, incidents: Incident[]}} Row The undismissed incidents of a subject, newest first. */

const STORAGE_KEY = `feedmesh dismissed ${location.pathname}`;
// This is well above the number of past incidents that the panel reads, so none reappears after a reload.
const MAX_DISMISSALS = 5000;
// Of gaps and of link changes, the panel reads this many from before the page was opened.
const PAST_EVENT_LIMIT = 500;
const MIN_DRAW_INTERVAL_MS = 100;
// In the order of display.
const STYLES = /** @type {const} */ ({
  loss: { icon: "gap", tone: "warning", label: "gap" },
  outage: { icon: "down", tone: "bad", label: "down" },
  "ended outage": { icon: "up", tone: "faint", label: "ended" },
});

export class IncidentPanel {
  #panel = getElement("incidents");
  /** @type {Set<string>} Results of `getIncidentId`. */
  #dismissals = new Set(JSON.parse(localStorage.getItem(STORAGE_KEY) ?? "[]"));
  #scheduleDraw = throttle(MIN_DRAW_INTERVAL_MS, () => this.#draw());
  #hasLoadFailed = false;
  /** @type {Row[]} */
  #shownRows = [];
  incidents = new Incidents(this.#scheduleDraw);

  constructor() {
    getElement("incident-count").addEventListener("click", () => this.#panel.focus());
    getElement("dismiss-all").addEventListener(
      "click",
      ignoreRepeatedClicks(() => this.#dismiss(this.#shownRows)),
    );
  }

  async load() {
    this.#hasLoadFailed = false;
    try {
      const omittedUntil = await this.#loadEvents({ type: "feed:gap" });
      if (omittedUntil) this.incidents.recordOmittedGaps(omittedUntil);
      await this.#loadEvents({ type: "feed:down,feed:up", origin: "local" });
      showMessage("incidents-failed", "");
    } catch (error) {
      this.#hasLoadFailed = true;
      showMessage("incidents-failed", `Could not load earlier losses and outages: ${describeError(error)}.`);
    }
    this.#draw();
  }

  retryFailedLoad() {
    if (this.#hasLoadFailed) this.load();
  }

  /** @param {Envelope[]} events */
  addLiveEvents(events) {
    this.incidents.addEvents(events, true);
  }

  /**
   * Load past `mesh` events. If the node has more than the limit, return the time of the oldest loaded one.
   * @param {EventQuery} query
   */
  async #loadEvents(query) {
    let omittedUntil;
    for await (const { events, next } of searchEvents({ kind: "mesh", ...query }, PAST_EVENT_LIMIT)) {
      this.incidents.addEvents(events, false);
      omittedUntil = next && events.at(-1)?.at;
    }
    return omittedUntil;
  }

  /** @param {Row[]} rows */
  #dismiss(rows) {
    for (const { subject, incidents } of rows) {
      for (const incident of incidents) this.#dismissals.add(getIncidentId(subject, incident));
    }
    localStorage.setItem(STORAGE_KEY, JSON.stringify([...this.#dismissals].slice(-MAX_DISMISSALS)));
    this.#draw();
    if (this.#panel.hidden) getElement("search").focus({ preventScroll: true });
  }

  #draw() {
    const types = Object.keys(STYLES);
    const getRank = (/** @type {Row} */ { incidents }) => types.indexOf(incidents[0].type);
    const rows = [...this.incidents.listIncidents()]
      .map(([subject, incidents]) => ({
        subject,
        incidents: incidents.filter((it) => !this.#dismissals.has(getIncidentId(subject, it))).reverse(),
      }))
      .filter(({ incidents }) => incidents.length)
      .sort((a, b) => getRank(a) - getRank(b) || a.subject.localeCompare(b.subject));
    this.#shownRows = rows;
    renderIfChanged(getElement("incident-list"), rows, () => rows.map((row) => this.#renderRow(row)));
    this.#panel.hidden = !rows.length && !this.#hasLoadFailed;

    const incidents = rows.flatMap((row) => row.incidents);
    const [lossCount, outageCount] = types.map((type) => incidents.filter((it) => it.type === type).length);
    getElement("incident-count").hidden = !lossCount && !outageCount;
    renderIfChanged(getElement("incident-count"), [lossCount, outageCount], () => [
      lossCount > 0 && renderBadge("gap", formatCount(lossCount, "gap")),
      outageCount > 0 && renderBadge("down", `${outageCount} down`),
    ]);
  }

  /** @param {Row} row */
  #renderRow(row) {
    const [{ type, text }, ...earlier] = row.incidents;
    const { icon, tone, label } = STYLES[type];
    const attributes = { "data-key": row.subject, "aria-label": `Dismiss: ${text}` };
    return html(
      "li",
      { class: `notice ${tone}`, "data-type": type },
      renderBadge(icon, label),
      html("div", {}, html("p", {}, text), earlier.length > 0 && this.#renderEarlier(row.subject, earlier)),
      renderButton("Dismiss", () => this.#dismiss([row]), attributes),
    );
  }

  /**
   * @param {string} subject
   * @param {Incident[]} incidents
   */
  #renderEarlier(subject, incidents) {
    const key = `earlier ${subject}`;
    const open = Boolean(this.#panel.querySelector(`[open] > [data-key="${CSS.escape(key)}"]`));
    const count = formatCount(incidents.length, `earlier ${incidents[0].type === "loss" ? "gap" : "outage"}`);
    const summary = incidents.length + 1 < MAX_INCIDENTS_PER_SUBJECT ? count : `at least ${count}`;
    const paragraphs = incidents.map(({ text }) => html("p", {}, text));
    return html("details", { open }, html("summary", { "data-key": key }, summary), ...paragraphs);
  }
}

/**
 * @param {string} subject
 * @param {Incident} incident
 */
function getIncidentId(subject, { at }) {
  return `${subject} ${at}`;
}
