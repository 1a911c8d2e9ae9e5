// What the user has selected. A selection moves the playhead, highlights the lanes and opens the inspector.

import { getElement } from "../../../../actors/web/common/dom.js";
import { inspectEvent, inspectProblem } from "./inspector.js";
import { eventRefsById, getEvent, getNode, getPublishTime, getRootEventRefs } from "./replay_data.js";
import { selectRing } from "./rings.js";

/** @import { Envelope } from "../../../../actors/web/common/envelope.js" */
/** @import { Highlight } from "./lanes.js" */
/** @import { EventRef, LossFinding, Problem } from "./replay_data.js" */

// In a larger root, only this many events around the selected one are highlighted.
const MAX_HIGHLIGHTED_EVENTS = 200;

export class EventSelection {
  #inspector = getElement("inspector");
  /** @type {Problem | null} */
  #problem = null;
  /** @type {Element | null} The control that opened the inspector. It gets the focus back. */
  #opener = null;

  /** @param {{seek: (t: number) => void, setHighlight: (highlight: Highlight) => void}} actions */
  constructor(actions) {
    this.actions = actions;
  }

  /** @param {EventRef} eventRef */
  selectEvent(eventRef, t = getPublishTime(eventRef)) {
    this.#show(null, getEvent(eventRef), t);
    this.#focusInspector();
  }

  /** @param {LossFinding} loss */
  selectLoss({ peer, position, t }) {
    this.selectEvent({ node: getNode(peer), position }, t);
    selectRing(getNode(peer));
  }

  /** @param {Problem} problem */
  selectProblem(problem) {
    this.showProblem(problem);
    this.#focusInspector();
  }

  /**
   * Like `selectProblem`, but the page neither scrolls nor moves the focus.
   * @param {Problem} problem
   */
  showProblem(problem) {
    this.#show(problem, problem.event, problem.t);
  }

  clear() {
    const hadFocus = this.#inspector.contains(document.activeElement);
    this.#inspector.hidden = true;
    this.actions.setHighlight({});
    selectRing();
    const hasOpener = this.#opener?.isConnected && this.#opener !== document.body;
    if (hadFocus) /** @type {HTMLElement} */ (hasOpener ? this.#opener : getElement("scroller")).focus();
  }

  /**
   * @param {Problem | null} problem
   * @param {Envelope | null} event
   * @param {number} t
   */
  #show(problem, event, t) {
    this.#problem = problem;
    inspectProblem(problem, (evidence) => this.#showEvent(evidence.event, evidence.t));
    this.#inspector.hidden = false;
    selectRing();
    this.#showEvent(event, t);
  }

  /**
   * @param {Envelope | null} event
   * @param {number} t
   */
  #showEvent(event, t) {
    const root = event && eventRefsById.has(event.id) ? getRootEventRefs(event.rootId) : [];
    const index = root.findIndex((eventRef) => getEvent(eventRef).id === event?.id);
    const first = Math.max(0, index - MAX_HIGHLIGHTED_EVENTS / 2);
    this.actions.setHighlight({
      root: root.slice(first, first + MAX_HIGHLIGHTED_EVENTS),
      evidence: this.#problem?.evidence,
    });
    inspectEvent(event, root, (eventRef) => this.#showEvent(getEvent(eventRef), getPublishTime(eventRef)));
    this.actions.seek(t);
  }

  #focusInspector() {
    if (!this.#inspector.contains(document.activeElement)) this.#opener = document.activeElement;
    getElement("inspector-title").focus({ preventScroll: true });
    getElement("inspector-title").scrollIntoView({ block: "nearest" });
  }
}
