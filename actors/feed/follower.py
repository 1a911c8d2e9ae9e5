"""`apply_input`, and the steps of an attempt in the order in which they happen."""

from msgspec.structs import replace

from feedmesh.actors.events.envelope import MAX_ID_CHARS
from feedmesh.actors.feed import agentx_catch_up, delivery, effects, frames, inputs
from feedmesh.actors.feed.effects import CommitMode, Transition, prepend_effects
from feedmesh.actors.feed.frames import FEED_HEADER, FeedFrame, GapReason, StreamKind
from feedmesh.actors.feed.link import LinkEvent, apply_link_event, claim_name, close_stream, fail_attempt
from feedmesh.actors.feed.position import AGENTX, BOOT, START, AgentXPosition, CursorPosition, FeedPosition
from feedmesh.actors.feed.state import Attempt, FollowerState, LinkState, Phase, Timer, update_attempt

# The statuses with which a server or a proxy rejects a parameter's value or length.
REJECTION_STATUSES = (400, 409, 410, 414, 416, 422, 431)

OLD_PEER_REASON = "it runs an AgentX without the mesh feed"
NO_NAME_REASON = "its stream does not open with the node's name"


def apply_input(state: FollowerState, follower_input: inputs.FollowerInput) -> Transition:
    """Return the next state and the effects to perform. Raises `ValueError` for an input out of sequence."""
    match state.attempt.phase, follower_input:
        case Phase.WAITING, inputs.FollowerStarted() as started if state.link_state is LinkState.OFF:
            return _start_follower(state, started)
        case Phase.REGISTERING, inputs.PositionCommitted():
            return _start_attempt(state)
        case Phase.OPENING | Phase.PROBING_CURSOR, inputs.StreamOpened(kind):
            return update_attempt(state, phase=Phase.READING_NAME, stream_kind=kind), (effects.ReadFrames(),)
        case _, (inputs.StreamOpened() | inputs.StreamRefused()) as response:
            return _check_rejection(state, response)
        case Phase.READING_NAME, inputs.FramesReceived(received):
            return _find_opening_frame(state, received)
        case _, inputs.ResponseReceived(response):
            return agentx_catch_up.handle_response(state, response)
        case Phase.CLAIMING_NAME, inputs.NameGranted(inherited_position):
            return _handle_name_granted(state, inherited_position)
        case Phase.COMMITTING, inputs.PositionCommitted():
            return _open_feed(state)
        case Phase.READING_PAGE, inputs.FramesReceived(received):
            return agentx_catch_up.deliver_page(state, received)
        case Phase.STREAMING, inputs.FramesReceived(received):
            return _handle_frames(state, received)

        case _, inputs.TimeoutExpired(Timer.RETRY | Timer.OLD_PEER_RETRY):
            return _start_attempt(state)
        case _, inputs.TimeoutExpired(Timer.STABLE):
            return replace(state, backoff_count=0, gap_count=max(0, state.gap_count - 1)), ()
        case _, inputs.TimeoutExpired(Timer.OVERLAP):
            return update_attempt(state, is_overlap_timer_expired=True), ()

        case _, inputs.TimeoutExpired(Timer.IDLE, reason):
            return close_stream(state, reason)
        case _, (inputs.TimeoutExpired() | inputs.NameRefused() | inputs.ProtocolViolated()) as failure:
            return fail_attempt(state, failure.reason)
        case Phase.READING_NAME, inputs.StreamClosed(""):
            return fail_attempt(state, "the stream closed before its opening frame")
        case _, inputs.StreamClosed(reason):
            return close_stream(state, reason or "the stream closed")
        case _, inputs.FollowerStopped():
            return apply_link_event(state, LinkEvent.STOPPED)
    raise ValueError(f"{type(follower_input).__name__} is not valid in the phase {state.attempt.phase}")


def _start_follower(state: FollowerState, started: inputs.FollowerStarted) -> Transition:
    state = replace(state, position=started.position, first_cursor=started.first_cursor)
    state = replace(state, is_contact_uncertain=started.is_contact_uncertain)
    event = LinkEvent.STARTED_OLD if started.is_peer_old else LinkEvent.STARTED
    state, reports = apply_link_event(state, event)
    if state.position is not None:
        return prepend_effects(reports, _start_attempt(state))
    # If a crash interrupts first contact, the next boot finds this commit.
    commit = effects.CommitPosition(None, CommitMode.SYNC)
    return update_attempt(state, phase=Phase.REGISTERING), (*reports, commit)


def _start_attempt(state: FollowerState) -> Transition:
    gap, after = None, None
    match state.position:
        case CursorPosition(cursor=cursor):
            pass
        case AgentXPosition(cursor=last_cursor):
            # If the peer has cursors now, it was upgraded. It may store events from before it ran AgentX.
            cursor, after, gap = START, last_cursor or AGENTX, GapReason.RESTARTED
        case None:  # Evictions during an outage are a loss, and `BOOT` makes the peer report them.
            cursor = BOOT if state.is_down_emitted else state.first_cursor
            gap = GapReason.UNKNOWN if state.is_contact_uncertain else None
    state = replace(state, attempt=Attempt(Phase.OPENING, gap=gap, is_first_contact=state.position is None))
    return state, (effects.StartTimer(Timer.RESPONSE), effects.OpenStream(cursor, after))


def _check_rejection(state: FollowerState, response: inputs.StreamResult) -> Transition:
    """Give up a cursor only if the peer rejects it, then accepts `START`, then rejects it again.

    Reading from `START` repeats events, so a proxy that briefly rejects every request must not cause it.
    """
    match state.attempt, state.position, response:
        case Attempt(Phase.PROBING_START), CursorPosition(cursor=cursor), inputs.StreamOpened():
            attempt = Attempt(Phase.PROBING_CURSOR)
        case Attempt(Phase.OPENING, gap=None), CursorPosition(), _ if is_rejection(response):
            attempt, cursor = Attempt(Phase.PROBING_START), START
        case Attempt(Phase.PROBING_CURSOR), _, _ if is_rejection(response):
            attempt, cursor = Attempt(Phase.OPENING, gap=GapReason.REJECTED), START
        case _, _, inputs.StreamRefused(reason=reason):
            return fail_attempt(state, reason)
        case _:
            raise ValueError(f"StreamOpened is not valid in the phase {state.attempt.phase}")
    return replace(state, attempt=attempt), (effects.CloseStream(), effects.OpenStream(cursor))


def is_rejection(response: inputs.StreamResult) -> bool:
    return isinstance(response, inputs.StreamRefused) and response.status in REJECTION_STATUSES


def _find_opening_frame(state: FollowerState, received: tuple[FeedFrame, ...]) -> Transition:
    """Skip the comments that a proxy may send first. They do not extend the `RESPONSE` timeout."""
    for index, frame in enumerate(received, 1):
        if not isinstance(frame, frames.HeartbeatFrame):
            unread = [effects.UnreadFrames(received[index:])] if received[index:] else []
            return prepend_effects(unread, _handle_opening_frame(state, frame))
    return state, (effects.ReadFrames(),)


def _handle_opening_frame(state: FollowerState, frame: FeedFrame) -> Transition:
    if state.attempt.stream_kind is StreamKind.NO_FEED:
        # Only the legacy stream proves that a peer is old. Any other response may be a proxy's.
        if isinstance(frame, frames.OtherFrame) and frame.name == "status":
            return apply_link_event(state, LinkEvent.LEGACY_STREAM, OLD_PEER_REASON)
        return fail_attempt(state, f"its stream lacks the {FEED_HEADER} header")
    if not isinstance(frame, frames.OpeningFrame) or not 0 < len(frame.node) <= MAX_ID_CHARS:
        return fail_attempt(state, NO_NAME_REASON)
    if state.attempt.stream_kind is StreamKind.AGENTX:
        return agentx_catch_up.start_catch_up(state, frame.node)
    if not frame.cursor:
        return fail_attempt(state, "its opening frame has no cursor")
    state = update_attempt(state, next_position=CursorPosition(frame.node, frame.cursor))
    return claim_name(state, frame.node, state.attempt.gap)


def _handle_name_granted(state: FollowerState, inherited_position: FeedPosition | None) -> Transition:
    if state.position is None and inherited_position is not None:  # The peer was renamed in the config.
        state = replace(state, position=inherited_position)
        return prepend_effects([effects.CloseStream()], _start_attempt(state))
    if state.position is not None or state.is_contact_uncertain:
        return _open_feed(state)
    # Without this commit, a crash would lead to another first contact, and to a gap.
    position = state.attempt.next_position
    if isinstance(position, AgentXPosition):  # Its anchor is valid only once the page has been delivered.
        position = AgentXPosition(position.node, uptime=position.uptime)
    state = update_attempt(replace(state, position=position), phase=Phase.COMMITTING)
    return state, (effects.CommitPosition(position, CommitMode.SYNC),)


def _open_feed(state: FollowerState) -> Transition:
    state, reports = apply_link_event(state, LinkEvent.OPENED)
    reports = (*reports, effects.StartTimer(Timer.STABLE))
    position, gap = state.attempt.next_position, state.attempt.gap
    if isinstance(position, AgentXPosition):  # Its gap is delivered with its page.
        return update_attempt(state, phase=Phase.READING_PAGE), (*reports, effects.ReadFrames())
    state = update_attempt(state, phase=Phase.STREAMING, gap=None)
    if position and gap:  # The position changes only together with the gap, so no crash separates them.
        return prepend_effects(reports, delivery.deliver_frames(state, [frames.GapFrame(gap)], position))
    return state, (*reports, effects.StartTimer(Timer.IDLE), effects.ReadFrames())


def _handle_frames(state: FollowerState, received: tuple[FeedFrame, ...]) -> Transition:
    opening = state.attempt.next_position
    if not isinstance(opening, CursorPosition):
        return agentx_catch_up.deliver_stream(state, received)
    assert isinstance(state.position, CursorPosition)
    start = CursorPosition(opening.node, state.position.cursor)
    return delivery.deliver_frames(state, delivery.drop_relayed_frames(state, received, opening.node), start)
