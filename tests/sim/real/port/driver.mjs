// Performs the effects of the follower in ../../explore/follower.mjs for one peer.
import { get } from "node:http";
import { json } from "node:stream/consumers";
import { applyInput, initialState } from "../../explore/follower.mjs";

const MAX_FRAME_CHARS = 65536, RECENT_ID_COUNT = 1024;

const readClocks = () => ({ wall_s: Date.now() / 1000, monotonic_s: performance.now() / 1000 });

function parseJson(text) {
  try {
    return JSON.parse(text);
  } catch {
    return null;
  }
}

function createEventFrame(event, cursor) {
  const isValid = ["id", "node", "kind", "type", "at"].every((key) => typeof event?.[key] === "string" && event[key]) && Date.parse(event.at);
  return isValid ? { type: "EventsFrame", events: [{ rootId: event.id, summary: "", ...event }], cursor } : { type: "GapFrame", reason: "malformed", event_id: event?.id, cursor };
}

function parseFrame(block) {
  const fields = { data: [] };
  for (const [, name, value] of block.matchAll(/^([^:\n]*):? ?([^\n]*)/gm)) {
    if (name === "data") fields.data.push(value);
    else fields[name] ??= value;
  }
  const cursor = fields.id, data = parseJson(fields.data.join("\n"));
  if (fields[""]?.startsWith("feed ")) return { type: "OpeningFrame", node: fields[""].slice(5), cursor };
  if (fields.event === "envelope") return createEventFrame(data, cursor);
  if (fields.event === "gap") return { type: "GapFrame", reason: ["evicted", "restarted"].includes(data?.reason) ? data.reason : "unknown", cursor };
  return fields.data.length ? { type: "OtherFrame", name: fields.event, cursor } : { type: "HeartbeatFrame", cursor };
}

export class Driver {
  #state = initialState;
  #inputs = [];
  #timers = {};
  #stream = null;
  #reason = "";
  #retryAfterS = 0;

  // `node` has the bus, the config, the saved positions and all drivers.
  constructor(node, peerName) {
    Object.assign(this, { node, peerName });
  }

  get #feed() {
    return this.node.config.mesh.feed;
  }

  start() {
    const position = this.node.positions[this.peerName];
    this.apply({ type: "FollowerStarted", position: position ?? null, first_cursor: position === null ? "boot" : "start", is_peer_old: this.isOld });
    this.isRunning = true;
  }

  stop() {
    this.isOld = this.#state.link === "old";
    this.apply({ type: "FollowerStopped" });
    this.isRunning = this.claimedName = undefined;
  }

  // An effect may produce the next input, which waits until all effects of this input are done.
  apply(input) {
    if (this.#inputs.push(input) > 1) return;
    for (; this.#inputs.length; this.#inputs.shift()) {
      const [next] = this.#inputs;
      this.#reason = next.reason ?? next.type;
      const [state, effects] = applyInput(this.#state, next);
      this.#state = state;
      for (const effect of effects) this[`handle${effect.type}`](effect);
    }
  }

  #sendRequest(path, query, headers, onResponse) {
    const stream = this.#stream, peer = this.node.getPeer(this.peerName);
    const fail = (error) => this.#stream === stream && this.apply({ type: "StreamClosed", reason: error.message });
    const options = { agent: false, signal: stream.controller.signal, headers: { ...headers, authorization: `Bearer ${peer.token}` } };
    get(`${peer.url}${path}?${new URLSearchParams(query)}`, options, (response) => {
      if (this.#stream === stream) Promise.try(onResponse, response.on("error", () => {})).catch(fail);
    }).on("error", fail);
  }

  handleOpenStream({ cursor, after }) {
    this.#retryAfterS = 0;
    const filters = { origin: "local", skip: this.#feed.skipTypes.join() };
    const stream = (this.#stream = { controller: new AbortController(), batches: [], text: "", ids: new Set(), filters, openedAt: performance.now() });
    this.#sendRequest("/events", { format: "envelope", ...filters, cursor, ...(after && { after }) }, {}, (response) => {
      const { statusCode: status, headers } = response;
      this.#retryAfterS = Number(headers["retry-after"]) || 0;
      const isFeed = "x-agentx-feed" in headers;
      if (status !== 200 || !(isFeed || headers["content-type"]?.includes("event-stream"))) return this.apply({ type: "StreamRefused", status, reason: `status ${status}` });
      response.setEncoding("utf8").on("data", (text) => this.#receiveText(stream, text));
      response.on("close", () => this.#enqueue(stream, { type: "StreamClosed", reason: "the stream closed" }));
      this.apply({ type: "StreamOpened", kind: !isFeed ? "no_feed" : "x-feedmesh-feed" in headers ? "resumable" : "agentx" });
    });
  }

  #receiveText(stream, text) {
    const blocks = (stream.text + text).replace(/\r\n|\r(?!$)/g, "\n").split("\n\n");
    stream.text = blocks.pop();
    const frames = blocks.map(parseFrame).map((frame) => {
      const [event] = frame.events ?? [], id = event?.id ?? frame.event_id;
      if (!id) return frame;
      if (stream.ids.has(id) || stream.filters.skip.split(",").includes(event?.type)) return { type: "HeartbeatFrame" };
      if (stream.ids.add(id).size > RECENT_ID_COUNT) stream.ids.delete(stream.ids.values().next().value);
      return frame;
    });
    if ([...blocks, stream.text].some((block) => block.length > MAX_FRAME_CHARS)) this.#enqueue(stream, { type: "ProtocolViolated", reason: "oversized frame" });
    else if (frames.length) this.#enqueue(stream, { type: "FramesReceived", frames });
  }

  #enqueue(stream, input) {
    stream.batches.push(input);
    if (stream === this.#stream && stream.isReading) this.handleReadFrames();
  }

  handleReadFrames() {
    const input = this.#stream.batches.shift();
    this.#stream.isReading = !input;
    if (input) this.apply(input);
  }

  handleUnreadFrames({ frames }) {
    this.#stream.batches.unshift({ type: "FramesReceived", frames });
  }

  handleCloseStream() {
    const stream = this.#stream;
    this.#stream = null;
    stream?.controller.abort();
    for (const timer of ["stable", "overlap"]) clearTimeout(this.#timers[timer]);
    if (this.#state.link === "off") this.handleStopTimeout();
  }

  handleSendRequest({ kind, since }) {
    const stream = this.#stream, asked = readClocks(), isUptime = kind === "uptime";
    const query = isUptime ? {} : { ...(kind === "probe" ? { limit: 1 } : stream.filters), ...(since && { since }) };
    this.#sendRequest(isUptime ? "/health" : "/events/recent", query, {}, async (message) => {
      const body = message.statusCode === 200 ? await json(message).catch(() => null) : null;
      if (this.#stream !== stream) return;
      if (!isUptime && !Array.isArray(body?.events)) return this.apply({ type: "ProtocolViolated", reason: `catch-up status ${message.statusCode}` });
      const uptime = body?.uptime === undefined ? null : { seconds: body.uptime, asked, answered: readClocks() };
      const response = isUptime ? uptime : { frames: body.events.map((event) => createEventFrame(event)), has_gap: body.gap === true, is_resumable: "x-feedmesh-feed" in message.headers };
      this.apply({ type: "ResponseReceived", response });
    });
  }

  handleClaimName({ node: name }) {
    const isTaken = name === this.node.bus.nodeName || this.node.drivers.values().some((it) => it !== this && it.claimedName === name);
    this.claimedName = isTaken ? undefined : name;
    this.apply(isTaken ? { type: "NameRefused", reason: `the name ${name} is in use` } : { type: "NameGranted" });
  }

  handleDeliverEvents({ events }) {
    for (const event of events) this.node.bus.dispatch(event);
  }

  handleEmitGap({ reason }) {
    this.node.bus.publishPeerEvent("feed:gap", this.peerName, `gap: ${reason}`, { reason });
  }

  handleEmitStatus({ is_up }) {
    const [type, text, reason] = is_up ? ["feed:up", "reachable again", ""] : ["feed:down", `unreachable: ${this.#reason}`, this.#reason];
    this.node.bus.publishPeerEvent(type, this.peerName, text, { reason });
  }

  handleCommitPosition({ position, mode }) {
    this.node.savePosition(this.peerName, position);
    if (mode === "sync") this.apply({ type: "PositionCommitted" });
  }

  handleReportLinkState() {}

  handleStopTimeout() {
    clearTimeout(this.#timers.timeout);
  }

  handleStartTimer({ timer, backoff_count }) {
    const feed = this.#feed, slot = ["stable", "overlap"].includes(timer) ? timer : "timeout";
    const backoffS = backoff_count && Math.min(feed.backoffMax, Math.max(this.#retryAfterS, feed.backoffMin * 2 ** (backoff_count - 1)));
    const durationsS = {
      response: feed.answerTimeout, catch_up: feed.idleTimeout, idle: feed.idleTimeout, retry: backoffS, old_peer_retry: feed.oldPeerRetry,
      stable: feed.heartbeat, overlap: (performance.now() - this.#stream?.openedAt) / 1000,
    };
    clearTimeout(this.#timers[slot]);
    const expire = () => this.apply({ type: "TimeoutExpired", timer, reason: `${timer} timeout` });
    this.#timers[slot] = setTimeout(expire, durationsS[timer] * 1000);
  }
}
