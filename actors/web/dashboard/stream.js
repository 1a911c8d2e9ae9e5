// The page follows its node as a peer does: it reads one stream, and resumes from a cursor after a
// disconnect.

import { access, isReadDenied, refreshCaller } from "./access.js";
import { describeError, encodeAsBytes, meshToken, RESPONSE_TIMEOUT_MS, sendRequest } from "./api.js";
import { connection } from "./connection.js";
import { sleep } from "./timers.js";

/** @import { Envelope } from "../common/envelope.js" */
/**
 * @typedef {object} StreamListener
 * @property {(node: string, isResumed: boolean) => void} opened
 * @property {(events: Envelope[]) => void} events
 * @property {(reason: string) => void} gap
 * @property {(reason: string) => void} failed
 * @property {() => void} denied The node responds, but the page lacks the `read` permission.
 */

const BACKOFF_MIN_MS = 250;
// Much shorter than a follower's maximum backoff, because a user is waiting.
const BACKOFF_MAX_MS = 3000;
// A connection can fail without being closed. Only missing heartbeats reveal that.
const MAX_MISSED_HEARTBEATS = 3;
const MIN_IDLE_TIMEOUT_MS = 2000;
// A malformed cursor, and one that is too long for the request line.
const CURSOR_REJECTION_STATUSES = [400, 414, 431];

/** @param {StreamListener} listener */
export async function followEventStream(listener) {
  const position = { cursor: "" };
  let backoffMs = BACKOFF_MIN_MS;
  let onAccessChange = () => {};
  access.addEventListener("change", () => onAccessChange());
  while (connection.state !== "ended") {
    try {
      // Browsers do not expose why a WebSocket handshake failed, so an HTTP request checks the token first.
      await refreshCaller();
      if (isReadDenied()) listener.denied();
      else {
        const { opened, reason } = await readWebSocket(position, listener);
        if (opened) backoffMs = BACKOFF_MIN_MS;
        else if (await isCursorRejected(position.cursor)) {
          position.cursor = "start";
          listener.gap("rejected");
          continue;
        }
        listener.failed(reason);
      }
    } catch (error) {
      listener.failed(describeError(error));
    }
    await new Promise((resolve) => {
      onAccessChange = () => resolve(undefined);
      sleep(backoffMs).then(resolve);
    });
    backoffMs = Math.min(2 * backoffMs, BACKOFF_MAX_MS);
  }
}

/**
 * Return whether `cursor` is why the handshake failed. The SSE route takes the same cursors, and its status
 * is visible.
 * @param {string} cursor
 */
async function isCursorRejected(cursor) {
  if (!cursor || cursor === "start") return false;
  const { status } = await sendRequest("events", { method: "HEAD", query: { format: "envelope", cursor } });
  return CURSOR_REJECTION_STATUSES.includes(status);
}

/**
 * Read one WebSocket until it closes or times out, updating `position.cursor`.
 * @param {{cursor: string}} position
 * @param {StreamListener} listener
 * @returns {Promise<{opened: boolean, reason: string}>}
 */
function readWebSocket(position, listener) {
  const url = new URL("events/ws", location.href);
  url.protocol = url.protocol.replace("http", "ws");
  if (position.cursor) url.searchParams.set("cursor", position.cursor);
  const token = btoa(encodeAsBytes(meshToken.value))
    .replaceAll("+", "-")
    .replaceAll("/", "_")
    .replaceAll("=", "");
  const socket = new WebSocket(url, token ? ["feedmesh", `feedmesh.token.${token}`] : ["feedmesh"]);

  return new Promise((resolve) => {
    let opened = false;
    let idleTimeoutMs = RESPONSE_TIMEOUT_MS;
    let timer = 0;
    const closeSocket = (/** @type {string} */ reason) => {
      clearTimeout(timer);
      socket.onmessage = socket.onclose = null;
      socket.close();
      resolve({ opened, reason });
    };
    const resetIdleTimer = () => {
      clearTimeout(timer);
      timer = setTimeout(closeSocket, idleTimeoutMs, "timed out waiting for data from the node");
    };
    socket.onclose = () =>
      closeSocket(
        opened
          ? "the connection closed"
          : "the WebSocket did not open; a proxy must forward the `Upgrade` header",
      );
    socket.onmessage = ({ data }) => {
      const { events, cursor, gap, node, heartbeat } = JSON.parse(data);
      if (!opened) {
        opened = true;
        idleTimeoutMs = Math.max(MIN_IDLE_TIMEOUT_MS, 1000 * heartbeat * MAX_MISSED_HEARTBEATS);
        listener.opened(node, Boolean(position.cursor));
      }
      if (gap) listener.gap(gap);
      if (events.length) listener.events(events);
      position.cursor = cursor;
      resetIdleTimer();
    };
    resetIdleTimer();
  });
}
