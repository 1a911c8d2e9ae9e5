// The panel that `feedmesh demo` adds to the dashboard: the mesh topology, and buttons that inject faults.

import { getElement, html, renderIfChanged } from "../common/dom.js";
import { showTopology } from "../common/topology.js";
import { describeError, HttpError, isTimeout, requestJson } from "../dashboard/api.js";
import { connection, setConnectionState } from "../dashboard/connection.js";
import { poll, sleep, throttle } from "../dashboard/timers.js";
import { renderButton, showMessage } from "../dashboard/widgets.js";
import { renderComparison } from "./comparison.js";

/** @import { Link, NodeStatus } from "../common/topology.js" */
/** @import { Comparison } from "./comparison.js" */
/** @typedef {NodeStatus & {isCutOff: boolean, isChanging: boolean}} DemoNode */
/** @typedef {{nodes: DemoNode[], links: Link[], error: string, comparison: Comparison}} DemoState */

const CONTROLS_PATH = "../controls";
const POLL_INTERVAL_MS = 700;
const POLL_TIMEOUT_MS = 7000;
// A button ignores input for this long after it is pressed, so that a double tap or Enter acts once.
const REPEAT_DELAY_MS = 500;
// One failed connection may have another cause, such as a change of the machine's network.
const FAILURES_AT_END = 2;
const PAUSED_MESSAGE = "The demo does not respond. If you suspended it with Ctrl-Z, resume it with fg.";
const ENDED_MESSAGE = "The demo has ended, and its nodes have stopped. Run feedmesh demo to start another.";

const currentNodeName = location.pathname.split("/").at(-2);
const topology = html("div", { id: "demo-topology" });
const rows = html("div", { class: "stack" });
const compareButton = html("div");
const comparisonResult = html("div", { id: "comparison", class: "stack", role: "status" });
const errorMessage = html("p", { id: "demo-failed", class: "notice bad", role: "alert", hidden: true });
getElement("sign-in").before(
  html(
    "section",
    { id: "demo", class: "card", "aria-label": "Demo" },
    topology,
    html(
      "div",
      { id: "lesson", class: "stack" },
      html("h2", {}, "Demo: one outage, two results"),
      compareButton,
      comparisonResult,
    ),
    html("div", { class: "stack" }, html("h2", {}, "Break the mesh yourself"), rows),
    errorMessage,
  ),
);

/** @type {DemoState | undefined} */
let state;
/** @type {Set<string>} The keys of the buttons that were just pressed. */
const pressedKeys = new Set();
let actionError = "";
let isPaused = false;
let failureCount = 0;

const refreshState = throttle(0, async () => {
  if (connection.state === "ended") return;
  try {
    state = await requestJson(CONTROLS_PATH, { timeoutMs: POLL_TIMEOUT_MS });
    isPaused = false;
    failureCount = 0;
  } catch (error) {
    // A suspended process still accepts connections. One that has exited refuses them.
    isPaused = isTimeout(error);
    if (!isPaused && !(error instanceof HttpError) && ++failureCount >= FAILURES_AT_END)
      setConnectionState("ended", ENDED_MESSAGE);
  }
  drawPanel();
});

function drawPanel() {
  const hasEnded = connection.state === "ended";
  const failure = actionError || (state?.error ? `The last action failed: ${state.error}.` : "");
  showMessage("demo-failed", hasEnded ? "" : isPaused ? PAUSED_MESSAGE : failure);
  getElement("demo").classList.toggle("paused", isPaused);
  if (!state) return;
  const { nodes, links, comparison } = state;
  showTopology(
    topology,
    hasEnded ? nodes.map((node) => ({ ...node, running: false })) : nodes,
    hasEnded ? links.map((link) => ({ ...link, state: "off", reason: "", fault: "" })) : links,
  );
  const isComparing = comparison.phase === "outage" || comparison.phase === "catch-up";
  const isLocked = hasEnded || isPaused || isComparing;
  renderIfChanged(rows, [nodes, isLocked, hasEnded, [...pressedKeys]], () =>
    nodes.map((node) => renderNodeControls(node, isLocked)),
  );
  renderIfChanged(compareButton, [isLocked, pressedKeys.has("compare")], () => [
    renderControl("Run the outage", "compare", isLocked, { class: "primary" }, () =>
      sendAction("run the outage", `${CONTROLS_PATH}/compare`, {}),
    ),
  ]);
  renderIfChanged(comparisonResult, [comparison, hasEnded], () =>
    hasEnded && isComparing ? [] : renderComparison(comparison),
  );
}

/**
 * @param {DemoNode} node
 * @param {boolean} isLocked
 */
function renderNodeControls({ name, version, isCutOff, isChanging }, isLocked) {
  const texts = [isCutOff ? "Heal" : "Cut", "Restart", version === "feedmesh" ? "Downgrade" : "Upgrade"];
  const buttons = texts.map((text, column) => {
    const action = text.toLowerCase();
    const attributes = {
      "aria-label": `${text} ${name}`,
      class: ["heal", "upgrade"].includes(action) && "primary",
    };
    return renderControl(text, `${name} ${column}`, isLocked || (isChanging && column > 0), attributes, () =>
      sendAction(`${action} ${name}`, CONTROLS_PATH, { action, node: name }),
    );
  });
  const link =
    name === currentNodeName
      ? html("span", { class: "muted" }, "watching")
      : html("a", { href: `../${name}/`, "data-key": name }, `watch ${name}`);
  return html(
    "div",
    { class: "bar" },
    html("span", { class: "node" }, name),
    ...buttons,
    connection.state !== "ended" && link,
  );
}

/**
 * @param {string} text
 * @param {string} key The same for a button's alternating actions, so that it keeps the focus.
 * @param {boolean} isUnavailable
 * @param {import("../common/dom.js").Attributes} attributes
 * @param {() => Promise<void>} onPress
 */
function renderControl(text, key, isUnavailable, attributes, onPress) {
  // With `disabled`, a button would drop the focus.
  const isDisabled = isUnavailable || pressedKeys.has(key);
  const press = async () => {
    if (isDisabled) return;
    pressedKeys.add(key);
    drawPanel();
    await Promise.all([onPress(), sleep(REPEAT_DELAY_MS)]);
    pressedKeys.delete(key);
    drawPanel();
  };
  const keydown = (/** @type {Event} */ event) => {
    if (event instanceof KeyboardEvent && event.repeat && event.key === "Enter") event.preventDefault();
  };
  return renderButton(text, press, { ...attributes, "data-key": key, "aria-disabled": isDisabled, keydown });
}

/**
 * @param {string} description
 * @param {string} path
 * @param {object} body
 */
async function sendAction(description, path, body) {
  actionError = "";
  try {
    state = await requestJson(path, { body });
  } catch (error) {
    actionError = `Could not ${description}: ${describeError(error)}.`;
  }
  drawPanel();
}

refreshState();
poll(POLL_INTERVAL_MS, refreshState);
