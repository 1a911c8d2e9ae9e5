// The connection's state, in the header and the title. The header stays on screen when the page scrolls.

import { getElement, html, renderIfChanged } from "../common/dom.js";
import { renderBadge } from "../common/status_icons.js";
import { access, isReadDenied } from "./access.js";

const RECONNECT_ADVICE = "What you see may be out of date. This page keeps reconnecting.";

export const connection = {
  nodeName: "",
  /** @type {"connecting" | "live" | "disconnected" | "ended"} `ended` is final, and stops all requests. */
  state: "connecting",
  reason: "",
};

/**
 * @param {typeof connection.state} state
 * @param {string} reason
 */
export function setConnectionState(state, reason = "") {
  if (connection.state !== "ended") Object.assign(connection, { state, reason });
  showConnection();
}

function showConnection() {
  const { nodeName, state, reason } = connection;
  const isFailed = state === "disconnected" || state === "ended";
  const label = isReadDenied() && !isFailed ? "no access" : state;
  const icon = label === "live" || label === "connecting" ? label : "down";
  renderIfChanged(getElement("connection"), label, () => [renderBadge(icon, label)]);
  renderIfChanged(getElement("disconnected"), [state, reason], () =>
    state === "ended" ? [reason] : [html("strong", {}, `Disconnected: ${reason}. `), RECONNECT_ADVICE],
  );
  getElement("disconnected").hidden = !isFailed;
  getElement("name").textContent = nodeName;
  getElement("about").hidden = label !== "live";
  document.body.classList.toggle("stale", isFailed);
  document.title = `${label === "live" ? "" : `(${label}) `}${nodeName && `${nodeName} · `}feedmesh`;
}

access.addEventListener("change", showConnection);
