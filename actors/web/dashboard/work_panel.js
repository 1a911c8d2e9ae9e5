// A panel that lists one type of the node's work, with the actions that the page's permissions allow.

import { getElement, html, renderIfChanged } from "../common/dom.js";
import { hasPermission } from "./access.js";
import { describeError } from "./api.js";
import { confirmAction } from "./confirmation.js";
import { searchEvents } from "./event_query.js";
import { renderButton, showMessage } from "./widgets.js";

/** @import { Envelope } from "../common/envelope.js" */
/** @import { Action } from "./confirmation.js" */
/**
 * @typedef {object} WorkItem
 * @property {string} id
 * @property {string} title
 * @property {string} status
 * @property {string[]} details Empty ones are omitted.
 * @property {string} [rootId]
 * @property {Action[]} actions
 */
/**
 * @typedef {object} WorkSource
 * @property {string} id Of the panel's list.
 * @property {string[]} listPermissions The page needs one of them.
 * @property {string} [actionPermission]
 * @property {string} emptyText
 * @property {(limit: number) => Promise<{items: WorkItem[], hasMore: boolean}>} fetchItems
 */

const INITIAL_LIMIT = 10;
// The largest page that the node returns.
const MAX_LIMIT = 200;

export class WorkPanel {
  #limit = INITIAL_LIMIT;
  #refreshCount = 0;

  /**
   * @param {WorkSource} source
   * @param {(event: Envelope) => void} selectEvent
   */
  constructor(source, selectEvent) {
    this.source = source;
    this.selectEvent = selectEvent;
    this.list = getElement(source.id);
    this.list.before(
      html("p", { id: `${source.id}-failed`, class: "notice bad load-error", hidden: true }),
      html("p", { id: `${source.id}-result`, class: "notice warning", role: "alert", hidden: true }),
    );
  }

  async refresh() {
    const { id, listPermissions, fetchItems } = this.source;
    const refreshCount = ++this.#refreshCount;
    try {
      const page = listPermissions.some(hasPermission) ? await fetchItems(this.#limit) : undefined;
      if (refreshCount !== this.#refreshCount) return;
      const permissions = ["read", this.source.actionPermission ?? ""].map(hasPermission);
      renderIfChanged(this.list, [page, permissions, this.#limit], () => this.#renderRows(page));
      showMessage(`${id}-failed`, "");
    } catch (error) {
      showMessage(`${id}-failed`, `This may be out of date: ${describeError(error)}.`);
    }
  }

  /** @param {{items: WorkItem[], hasMore: boolean} | undefined} page Undefined without the permission. */
  #renderRows(page) {
    const { listPermissions, actionPermission = "", emptyText } = this.source;
    const renderNote = (/** @type {string} */ text) => html("li", { class: "muted" }, text);
    if (!page) return [renderNote(`This list needs the ${listPermissions.join(" or ")} permission.`)];
    if (!page.items.length) return [renderNote(emptyText)];
    const isActionDenied =
      page.items.some(({ actions }) => actions.length) && !hasPermission(actionPermission);
    const showMore = () => {
      this.#limit = Math.min(5 * this.#limit, MAX_LIMIT);
      this.refresh();
    };
    return [
      isActionDenied && renderNote(`Approving and rejecting need the ${actionPermission} permission.`),
      ...page.items.map((item) => this.#renderItem(item, isActionDenied)),
      page.hasMore &&
        (this.#limit < MAX_LIMIT
          ? html("li", {}, renderButton("Show more", showMore))
          : renderNote("There are more than this page can list. The command line lists them all.")),
    ];
  }

  /**
   * @param {WorkItem} item
   * @param {boolean} isActionDenied
   */
  #renderItem({ id, title, status, details, rootId, actions }, isActionDenied) {
    const renderItemButton = (/** @type {string} */ label, /** @type {() => unknown} */ onClick) =>
      renderButton(label, onClick, { "data-key": `${label} ${id}`, "aria-label": `${label}: ${title}` });
    const buttons = [
      rootId && hasPermission("read") && renderItemButton("Events", () => this.#showEvents(rootId)),
      ...(isActionDenied ? [] : actions).map((action) =>
        renderItemButton(action.label, () => this.#runAction(action, `${action.label} ${id}`)),
      ),
    ];
    return html(
      "li",
      { class: "work-item", "data-id": id },
      html(
        "div",
        {},
        html("p", {}, html("strong", {}, title), " ", html("span", { class: "status" }, status)),
        html("p", { class: "muted details" }, details.filter(Boolean).join(" · ")),
      ),
      html("div", { class: "bar" }, ...buttons),
    );
  }

  /**
   * @param {Action} action
   * @param {string} buttonKey
   */
  async #runAction(action, buttonKey) {
    const warning = await confirmAction(action);
    showMessage(`${this.source.id}-result`, warning && `Canceled, but ${warning}.`);
    // The button that opened the dialog may have been rendered again, or removed, meanwhile.
    const button = [...this.list.querySelectorAll("button")].find(({ dataset }) => dataset.key === buttonKey);
    this.list.tabIndex = -1;
    (button ?? this.list).focus();
    await this.refresh();
  }

  /** @param {string} root */
  async #showEvents(root) {
    let message = "The node no longer has the events of that item.";
    try {
      for await (const { events } of searchEvents({ root }, 1)) {
        if (!events.length) continue;
        message = "";
        this.selectEvent(events[0]);
        getElement("close").focus();
      }
    } catch (error) {
      message = `Could not load its events: ${describeError(error)}.`;
    }
    showMessage(`${this.source.id}-result`, message);
  }
}
