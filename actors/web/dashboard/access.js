// The page's permissions, and the form that takes a token.

import { getElement } from "../common/dom.js";
import { describeError, findSecretProblem, meshToken, requestJson } from "./api.js";
import { showMessage } from "./widgets.js";

/** @typedef {{permissions: string[], hasValidToken: boolean, nodeHasToken: boolean, name?: string}} Caller */

/** Dispatches `change` when the page's permissions or token have changed. */
export const access = new EventTarget();

/** @type {Caller | undefined} Undefined until the node has responded. */
let caller;
let isFormRequested = false;

/** @param {string} permission */
export function hasPermission(permission) {
  return caller?.permissions.includes(permission) ?? false;
}

export function isReadDenied() {
  return caller !== undefined && !hasPermission("read");
}

/** Return the name of the page's token, which the node records as the approver. */
export function getCallerName() {
  return caller?.name;
}

/** Ask the node for the page's permissions. Throws if it does not respond. */
export async function refreshCaller() {
  const token = meshToken.value;
  const response = await requestJson("caller");
  if (token !== meshToken.value) return;
  if (token && !response.hasValidToken) {
    meshToken.value = "";
    isFormRequested = true;
    showMessage("token-refused", response.nodeHasToken ? "The node no longer accepts the token." : "");
  }
  setCaller(response);
}

export function listenForToken() {
  const field = getElement("token", HTMLInputElement);
  getElement("token-form").addEventListener("submit", async (submitEvent) => {
    submitEvent.preventDefault();
    const token = field.value.trim();
    field.value = "";
    showMessage("token-refused", await signIn(token));
  });
  getElement("use-token").addEventListener("click", () => {
    isFormRequested = !isFormRequested;
    showAccess();
    field.focus();
  });
  getElement("forget-token").addEventListener("click", () => {
    meshToken.value = "";
    location.reload(); // so that nothing that the token revealed stays on the page
  });
}

/**
 * Store `token` only if the node accepts it, so that a wrong one cannot break later requests.
 * @param {string} token
 * @returns {Promise<string>} The error message, or "".
 */
async function signIn(token) {
  const problem = findSecretProblem(token);
  if (problem) return `That is not a token: ${problem}.`;
  try {
    const response = await requestJson("caller", { secret: token });
    if (!response.hasValidToken) return "The node rejected that token.";
    meshToken.value = token;
    isFormRequested = false;
    setCaller(response);
    return "";
  } catch (error) {
    return `Could not check the token: ${describeError(error)}.`;
  }
}

/** @param {Caller} newCaller */
function setCaller(newCaller) {
  const isChanged = JSON.stringify(caller) !== JSON.stringify(newCaller);
  const wasReadDenied = isReadDenied();
  const hadFocus = getElement("sign-in").contains(document.activeElement);
  caller = newCaller;
  showAccess();
  if (!wasReadDenied && isReadDenied()) getElement("token").focus();
  else if (hadFocus && getElement("sign-in").hidden) getElement("use-token").focus();
  if (isChanged) access.dispatchEvent(new Event("change"));
}

function showAccess() {
  if (!caller) return;
  const isFormShown = isReadDenied() || (isFormRequested && caller.nodeHasToken);
  getElement("sign-in").hidden = !isFormShown;
  getElement("token-form").hidden = !caller.nodeHasToken;
  getElement("use-token").hidden = !caller.nodeHasToken || isReadDenied();
  getElement("use-token").ariaExpanded = String(isFormShown);
  getElement("use-token").textContent = meshToken.value ? `Token: ${caller.name ?? "mesh"}` : "Use a token";
  getElement("forget-token").hidden = !meshToken.value;
  showMessage("permissions", describePermissions(caller));
  getElement("main").hidden = !["read", "execute", "approve"].some(hasPermission);
  getElement("main").classList.toggle("without-read", isReadDenied());
}

/** @param {Caller} caller */
function describePermissions({ permissions, nodeHasToken }) {
  if (!nodeHasToken)
    return (
      "This node has no token, and does not give this browser the read permission. Open the page on the node's " +
      "own machine with no proxy, or set MESH_TOKEN or auth.token in the node's settings."
    );
  const granted = permissions.length ? `This page has these permissions: ${permissions.join(", ")}. ` : "";
  const missing = isReadDenied() ? "Events and peers need the read permission. " : "";
  return `${granted}${missing}Enter the node's MESH_TOKEN or auth.token, or an entry of its auth.tokens.`;
}
