// The dialog that confirms an approval or a cancellation. Lists change under the pointer, so it names the item.

import { getElement } from "../common/dom.js";
import { getCallerName } from "./access.js";
import { describeError, isRejection, requestJson } from "./api.js";
import { ignoreRepeatedClicks, showMessage } from "./widgets.js";

/**
 * @typedef {object} Action
 * @property {string} label The text of its buttons.
 * @property {string} question
 * @property {string} path The route to which it is posted.
 * @property {boolean} [recordsName] Whether the route takes `by`.
 */

/**
 * Ask for confirmation, and send `action`. Resolves when the dialog closes, with the node's warning if there is one.
 * @param {Action} action
 * @returns {Promise<string>}
 */
export function confirmAction({ label, question, path, recordsName }) {
  const [dialog, confirmButton] = [getElement("confirmation", HTMLDialogElement), getElement("confirm")];
  const asksForName = recordsName && !getCallerName();
  let isSending = false;
  let warning = "";
  const sendAction = async () => {
    if (isSending) return;
    isSending = true;
    confirmButton.ariaDisabled = "true";
    try {
      const by = (asksForName && getElement("approver", HTMLInputElement).value.trim()) || undefined;
      warning = (await requestJson(path, { body: { by } })).warning ?? "";
      dialog.close();
    } catch (error) {
      showMessage(
        "not-confirmed",
        `${isRejection(error) ? "Not" : "Perhaps not"} done: ${describeError(error)}.`,
      );
    }
    isSending = false;
    confirmButton.ariaDisabled = null;
  };
  showMessage("question", question);
  showMessage("not-confirmed", "");
  getElement("approver-field").hidden = !asksForName;
  confirmButton.textContent = label;
  confirmButton.onclick = ignoreRepeatedClicks(sendAction);
  // The dialog stays open during a request, so that its result is seen.
  getElement("go-back").onclick = ignoreRepeatedClicks(() => isSending || dialog.close());
  dialog.oncancel = () => !isSending;
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => resolve(warning);
  });
}
