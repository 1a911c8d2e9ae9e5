// A port of `feedmesh.actors.feed.apply_input`, with a state of its own. It omits the `reason` texts.

const REJECTION_STATUSES = [400, 409, 410, 414, 416, 422, 431];
const MAX_NAME_CHARS = 200, MAX_GAP_COUNT = 30, MAX_BACKOFF_COUNT = 64;

export const initialState = { link: "off", isDownOpen: false, backoffCount: 1, gapCount: 0, attempt: {} };

const getEvents = (frames) => frames.flatMap((frame) => frame.events ?? []);
const getIds = (frames) => frames.flatMap((frame) => frame.events?.map(({ id }) => id) ?? frame.event_id ?? []);
const selectEvents = (frames, predicate) =>
  frames.map((frame) => (frame.events ? { ...frame, events: frame.events.filter(predicate) } : frame))
    .filter(({ events, cursor }) => events?.length !== 0 || cursor);
const advancePosition = (start, frames) =>
  start.type === "resumable"
    ? { ...start, cursor: frames.findLast(({ cursor }) => cursor)?.cursor ?? start.cursor }
    : { ...start, last_id: getIds(frames).at(-1) ?? start.last_id };
const createAgentXPosition = (node, { uptime = null, cursor = null }) =>
  ({ type: "two-step", node, last_id: null, anchor_id: null, anchor_is_own: false, uptime, cursor });

export function applyInput(previousState, input) {
  const state = structuredClone(previousState), { attempt } = state, effects = [];
  const emit = (type, fields) => effects.push({ type, ...fields });
  const startTimer = (timer, backoff_count = 0) => emit("StartTimer", { timer, backoff_count });
  const dropRelayed = (frames) => selectEvents(frames, ({ node }) => node === attempt.next.node);
  const previous = state.position?.type === "two-step" && state.position.node === attempt.next?.node ? state.position : null;

  function setLink(link) {
    if (link === (state.isDownOpen ? "up" : "down")) {
      emit("EmitStatus", { is_up: state.isDownOpen });
      state.isDownOpen = !state.isDownOpen;
    }
    emit("ReportLinkState", { state: (state.link = link) });
  }

  function endAttempt(link) {
    setLink(link);
    emit("CloseStream");
    state.attempt = {};
    if (link === "off") return (state.backoffCount = 1);
    startTimer(link === "old" ? "old_peer_retry" : "retry", state.backoffCount);
    if (link !== "old") state.backoffCount = Math.min(state.backoffCount + 1, MAX_BACKOFF_COUNT);
  }
  const failAttempt = () => endAttempt(state.link === "old" ? "old" : "down");
  const closeStream = () => (state.link === "up" ? endAttempt("connecting") : failAttempt());

  function startAttempt() {
    const { position } = state;
    let cursor = position?.cursor ?? (state.isDownOpen ? "boot" : state.firstCursor), after = null;
    state.attempt = { isFirstContact: !position };
    if (position?.type === "two-step") [cursor, after, state.attempt.gap] = ["start", position.cursor ?? "agentx", "restarted"];
    if (!position && state.isContactUncertain) state.attempt.gap = "unknown";
    startTimer("response");
    emit("OpenStream", { cursor, after });
  }

  // A cursor is abandoned only after this sequence: it is rejected, `start` is accepted, it is rejected again.
  function handleHeaders() {
    const isRejection = REJECTION_STATUSES.includes(input.status);
    let cursor = "start";
    if (attempt.probe !== "start" && input.kind) return (attempt.kind = input.kind), emit("ReadFrames");
    if (!attempt.probe && isRejection && state.position && !attempt.gap) attempt.probe = "start";
    else if (attempt.probe === "start" && input.kind) [attempt.probe, cursor] = ["cursor", state.position.cursor];
    else if (attempt.probe === "cursor" && isRejection) state.attempt = { gap: "rejected" };
    else return failAttempt();
    emit("CloseStream");
    emit("OpenStream", { cursor, after: null });
  }

  function findOpeningFrame(frames) {
    const index = frames.findIndex(({ type }) => type !== "HeartbeatFrame"), frame = frames[index];
    if (!frame) return emit("ReadFrames");
    if (frames[index + 1]) emit("UnreadFrames", { frames: frames.slice(index + 1) });
    if (attempt.kind === "no_feed") return frame.name === "status" ? endAttempt("old") : failAttempt();
    if (!frame.node || frame.node.length > MAX_NAME_CHARS) return failAttempt();
    if (attempt.kind === "agentx") {
      attempt.next = createAgentXPosition(frame.node, { cursor: state.position?.cursor });
      state.isDownOpen ? emit("StopTimeout") : startTimer("catch_up");
      return requestRecent("anchor", null);
    }
    if (!frame.cursor) return failAttempt();
    attempt.next = { type: "resumable", node: frame.node, cursor: frame.cursor };
    claimName(attempt.gap);
  }

  function claimName(gap) {
    attempt.gap = gap;
    emit("StopTimeout");
    emit("ClaimName", { node: attempt.next.node });
  }

  function handleNameGranted({ inherited_position }) {
    if (state.position) return openFeed();
    if (inherited_position) return (state.position = inherited_position), emit("CloseStream"), startAttempt();
    if (state.isContactUncertain) return openFeed();
    const { type, node, uptime } = attempt.next;
    state.position = type === "resumable" ? attempt.next : createAgentXPosition(node, { uptime });
    emit("CommitPosition", { position: state.position, mode: "sync" });
  }

  function openFeed() {
    setLink("up");
    startTimer("stable");
    if (attempt.kind === "agentx") return emit("ReadFrames");
    if (attempt.gap) return deliverFrames([{ reason: attempt.gap }], attempt.next);
    startTimer("idle");
    emit("ReadFrames");
  }

  function deliverFrames(frames, start) {
    const outputs = [];
    let isAtGapLimit = false;
    let gaps = null; // those of the current run of adjacent gap frames
    for (const [index, frame] of frames.entries()) {
      const { reason } = frame;
      if (frame.events?.length) {
        if (!frames[index - 1]?.events?.length) outputs.push({ type: "DeliverEvents", events: [] });
        outputs.at(-1).events.push(...frame.events);
      } else if (reason && !gaps && isAtGapLimit) {
        frames = frames.slice(0, index);
        if (start.type === "two-step") start = { ...start, anchor_id: null, anchor_is_own: false };
        break;
      } else if (reason) {
        if (!(gaps ??= {})[reason]) {
          outputs.push((gaps[reason] = { type: "EmitGap", reason, frame_count: 0, peer: null }));
          state.gapCount = Math.min(state.gapCount + 1, MAX_GAP_COUNT);
          isAtGapLimit = state.gapCount === MAX_GAP_COUNT;
        }
        gaps[reason].frame_count++;
      }
      if (!reason) gaps = null;
    }
    effects.push(...outputs);
    const position = (state.position = advancePosition(start, frames));
    emit("CommitPosition", { position, mode: outputs.length || position.type === "two-step" ? "async" : "lazy" });
    if (isAtGapLimit) return closeStream();
    startTimer("idle");
    emit("ReadFrames");
  }

  // The rest is the catch-up with an AgentX peer.

  function requestRecent(request, since) {
    attempt.request = request;
    emit("SendRequest", { kind: request === "page" ? "page" : "probe", since });
  }

  function handleResponse({ response }) {
    const { next } = attempt, lastId = previous?.last_id ?? null;
    if (response?.is_resumable) return closeStream();
    switch (attempt.request) {
      case "anchor": {
        const anchor = getEvents(response.frames).at(-1);
        if (anchor) [next.anchor_id, next.anchor_is_own] = [anchor.id, anchor.node === next.node];
        attempt.isRingEmpty = !response.frames.length;
        return requestRecent("page", lastId);
      }
      case "page":
        next.last_id = response.has_gap ? null : lastId;
        attempt.isRingEmpty &&= !response.frames.length;
        attempt.request = "uptime";
        emit("UnreadFrames", { frames: response.frames });
        return emit("SendRequest", { kind: "uptime", since: null });
      case "uptime":
        next.uptime = response;
        return previous?.anchor_id && !next.last_id ? requestRecent("previous anchor", previous.anchor_id) : claimName(findGap(false));
      case "previous anchor":
        return claimName(findGap(!response.has_gap));
      case "overlap":
        attempt.overlapAt = null;
        return response.has_gap ? closeStream() : emit("ReadFrames");
    }
  }

  function findGap(isAnchorRetained) {
    const { last_id, uptime } = attempt.next;
    if (!state.position) return (state.isDownOpen || state.firstCursor === "boot") && !attempt.isRingEmpty ? "unknown" : attempt.gap;
    if (!previous) return "restarted";
    if (last_id || (isAnchorRetained && previous.anchor_is_own)) return null;
    if (!uptime || !previous.uptime) return "unknown";
    if (uptime.seconds < previous.uptime.seconds) return "restarted";
    const isSameBoot = ["wall_s", "monotonic_s"].every((clock) => uptime.seconds > uptime.answered[clock] - previous.uptime.asked[clock]);
    const isStillEmpty = attempt.isRingEmpty && !previous.anchor_id && !previous.last_id;
    return (isAnchorRetained || isStillEmpty) && isSameBoot ? null : "unknown";
  }

  function deliverPage(page) {
    attempt.pageIds = getIds(page);
    if (page.length && (attempt.gap || attempt.isFirstContact)) {
      attempt.overlapAt = page.at(-1).events?.at(-1).at ?? "9999";
      startTimer("overlap");
    }
    if (attempt.isFirstContact && state.firstCursor === "") return deliverFrames([], advancePosition(attempt.next, page));
    deliverFrames([{ reason: attempt.gap }, ...dropRelayed(page)], attempt.next);
  }

  function deliverLiveFrames(received) {
    const frames = dropRelayed(received), [firstId] = getIds(frames), isNew = (id) => !attempt.pageIds.includes(id);
    if (attempt.overlapAt && firstId) {
      const isDatedLater = getEvents(frames).some(({ id, at }) => id === firstId && at > attempt.overlapAt);
      if (isNew(firstId) && !(attempt.isOverlapExpired && isDatedLater)) {
        emit("UnreadFrames", { frames: received });
        return requestRecent("overlap", firstId);
      }
      attempt.overlapAt = null;
    }
    const isKept = ({ reason, event_id }) => !reason || (reason === "malformed" && isNew(event_id));
    deliverFrames(selectEvents(frames, ({ id }) => isNew(id)).filter(isKept), state.position);
  }

  const handlers = {
    FollowerStarted({ position, first_cursor, is_contact_uncertain, is_peer_old }) {
      Object.assign(state, { position, firstCursor: first_cursor, isContactUncertain: is_contact_uncertain });
      setLink(is_peer_old ? "old" : "connecting");
      position ? startAttempt() : emit("CommitPosition", { position, mode: "sync" });
    },
    FramesReceived({ frames }) {
      if (!attempt.next) findOpeningFrame(frames);
      else if (attempt.kind === "resumable") deliverFrames(dropRelayed(frames), { ...attempt.next, cursor: state.position.cursor });
      else attempt.pageIds ? deliverLiveFrames(frames) : deliverPage(frames);
    },
    TimeoutExpired({ timer }) {
      if (timer.endsWith("retry")) startAttempt();
      else if (timer === "stable") [state.backoffCount, state.gapCount] = [0, Math.max(0, state.gapCount - 1)];
      else if (timer === "overlap") attempt.isOverlapExpired = true;
      else timer === "idle" ? closeStream() : failAttempt();
    },
    PositionCommitted: attempt.next ? openFeed : startAttempt,
    StreamOpened: handleHeaders,
    StreamRefused: handleHeaders,
    ResponseReceived: handleResponse,
    NameGranted: handleNameGranted,
    NameRefused: failAttempt,
    ProtocolViolated: failAttempt,
    StreamClosed: closeStream,
    FollowerStopped: () => endAttempt("off"),
  };
  handlers[input.type](input);
  return [state, effects];
}
