// The list of announcements, and the form that sends one to the node's followers.

import { getElement, html } from "../common/dom.js";
import { renderNodeLabel } from "../common/envelope.js";
import { hasPermission } from "./access.js";
import { describeError, isRejection, requestJson } from "./api.js";
import { getNodeDate, renderTimeLabel } from "./clock.js";
import { connection } from "./connection.js";
import { EventPage } from "./event_page.js";
import { showMessage, showRows } from "./widgets.js";

/** @import { Envelope } from "../common/envelope.js" */

const MAX_SHOWN = 50;
// A summary may lack the end of the text, so only its start is compared.
const COMPARED_CHARS = 60;

export class Announcements {
  #field = getElement("text", HTMLInputElement);
  #page = new EventPage({ kind: "announce" }, MAX_SHOWN, () => this.#draw());
  /** @type {{text: string, hasArrived: boolean} | undefined} The last note, unless the node has answered for it. */
  #unconfirmed;

  constructor() {
    getElement("announce").addEventListener("submit", (submitEvent) => {
      submitEvent.preventDefault();
      // The field is read-only during a request, so that a second click sends no duplicate.
      if (!this.#field.readOnly) this.#sendAnnouncement();
    });
  }

  load() {
    this.#page.load();
  }

  retryFailedLoad() {
    this.#page.retryFailedLoad();
  }

  /** @param {Envelope[]} events */
  addLiveEvents(events) {
    this.#page.addLiveEvents(events);
    const note = this.#unconfirmed;
    if (!note) return;
    const start = note.text.trim().replaceAll(/\s+/g, " ").slice(0, COMPARED_CHARS);
    note.hasArrived ||= events.some(
      ({ kind, node, summary }) =>
        kind === "announce" && node === connection.nodeName && summary.includes(start),
    );
    if (note.hasArrived && !this.#field.readOnly) this.#confirmNote(note.text, "");
  }

  /** Show which nodes a note would reach. */
  async refreshAudience() {
    const canSend = hasPermission("publish");
    getElement("announce").hidden = !canSend;
    if (!canSend) return showMessage("audience", "Sending a note needs the publish permission.");
    /** @type {{followers: {node: string | null, address: string}[]} | undefined} */
    const response = await requestJson("mesh/followers").catch(() => undefined);
    if (!response) return showMessage("audience", "");
    const names = [...new Set(response.followers.map(({ node, address }) => node ?? address))].sort();
    showMessage(
      "audience",
      names.length ? `Following now: ${names.join(", ")}.` : "No node follows this one now.",
    );
  }

  async #sendAnnouncement() {
    const note = { text: this.#field.value, hasArrived: false };
    const by = getElement("by", HTMLInputElement).value.trim() || undefined;
    this.#unconfirmed = note;
    this.#field.readOnly = true;
    try {
      const { truncated } = await requestJson("mesh/announce", { body: { text: note.text, by } });
      this.#confirmNote(
        note.text,
        truncated ? "Sent, but the end of the note was too long and was cut." : "",
      );
    } catch (error) {
      if (isRejection(error)) this.#unconfirmed = undefined;
      if (this.#unconfirmed?.hasArrived) this.#confirmNote(note.text, "");
      else
        showMessage(
          "not-sent",
          `${this.#unconfirmed ? "Perhaps not" : "Not"} sent: ${describeError(error)}.`,
        );
    }
    this.#field.readOnly = false;
  }

  /**
   * @param {string} text
   * @param {string} warning
   */
  #confirmNote(text, warning) {
    this.#unconfirmed = undefined;
    if (this.#field.value === text) this.#field.value = "";
    showMessage("not-sent", warning);
  }

  #draw() {
    const { events, errorMessage } = this.#page;
    showRows(getElement("announcements"), events, renderAnnouncement, getNodeDate().toDateString());
    showMessage("announcements-failed", errorMessage && `Could not load earlier notes: ${errorMessage}.`);
  }
}

/** @param {Envelope} event */
function renderAnnouncement({ at, node, agentId, summary }) {
  const agent = agentId && html("span", { class: "agent" }, agentId);
  return html(
    "div",
    {},
    html("div", { class: "bar" }, renderNodeLabel(node), agent, renderTimeLabel(at)),
    html("p", {}, summary),
  );
}
