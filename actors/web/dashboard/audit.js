// The audit log's event counts by name. They require the API key, even on loopback.

import { getElement, html, renderIfChanged } from "../common/dom.js";
import { formatNumber } from "../common/format.js";
import { describeError, findSecretProblem, HttpError, requestJson, SessionSecret } from "./api.js";
import { showMessage } from "./widgets.js";

/** @typedef {{event: string, count: number}} EventCount */

const apiKey = new SessionSecret("API key");
// The demo proxies the page's requests to its nodes and adds the API key itself.
const isKeyAddedByProxy = document.querySelector("meta[name=api-key-added]") !== null;

export function listenForApiKey() {
  getElement("api-key-form").addEventListener("submit", async (submitEvent) => {
    submitEvent.preventDefault();
    const field = getElement("key", HTMLInputElement);
    const key = field.value.trim();
    const problem = findSecretProblem(key);
    field.value = "";
    if (problem) return showMessage("audit-failed", `That is not a key: ${problem}.`);
    await loadCounts(key);
    if (apiKey.value) getElement("audit").focus(); // The form is hidden now.
  });
  showKeyForm();
}

export async function refreshAudit() {
  if (apiKey.value || isKeyAddedByProxy) await loadCounts(apiKey.value);
}

/**
 * Store `key` only if the node accepts it, so that a wrong one cannot break later requests.
 * @param {string} key
 */
async function loadCounts(key) {
  try {
    showCounts((await requestJson("api/events/counts", { secret: key })).counts);
    apiKey.value = key;
    showMessage("audit-failed", "");
  } catch (error) {
    const isRejected = error instanceof HttpError && error.isFromNode && error.status === 401;
    if (isRejected) apiKey.value = "";
    const failure = `Could not load the counts: ${describeError(error)}.`;
    showMessage("audit-failed", isRejected ? "The node rejected that key." : failure);
  }
  showKeyForm();
}

function showKeyForm() {
  getElement("api-key-form").hidden = Boolean(apiKey.value) || isKeyAddedByProxy;
}

/** @param {EventCount[]} counts */
function showCounts(counts) {
  const maxCount = Math.max(...counts.map(({ count }) => count));
  const renderRow = (/** @type {EventCount} */ { event, count }) => {
    const bar = html("span", { class: "count-bar" });
    bar.style.width = `${(100 * count) / maxCount}%`;
    return html("li", {}, html("span", { class: "type" }, event), bar, html("span", {}, formatNumber(count)));
  };
  renderIfChanged(getElement("counts"), counts, () =>
    counts.length ? counts.map(renderRow) : [html("li", { class: "muted" }, "The audit log is empty.")],
  );
}
