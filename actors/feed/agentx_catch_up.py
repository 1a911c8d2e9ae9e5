"""Following an AgentX peer, whose stream has only live events and no cursors.

The catch-up has two steps. First the follower opens the stream, so that it misses no new event. Then it
fetches a *page* of the missed events from `/events/recent`. It delivers the page, and then the stream without
the events that were in the page.

Event ids are unordered, so the peer can only say whether it still retains an id. Its ring evicts the oldest
event first, so a retained id proves that no later event was evicted. The follower keeps two such ids:

last_id     the last event that it read. On a quiet peer, events that the follower excludes soon evict it.
anchor_id   the peer's newest event of any origin or type, just before the previous page was fetched.

If neither is retained, a loss cannot be ruled out, and that is a gap.
"""

from msgspec.structs import replace

from feedmesh.actors.feed import delivery, effects
from feedmesh.actors.feed.effects import RequestKind, Transition, prepend_effects
from feedmesh.actors.feed.frames import EventsFrame, FeedFrame, GapFrame, GapReason
from feedmesh.actors.feed.inputs import RecentPage
from feedmesh.actors.feed.link import claim_name, close_stream
from feedmesh.actors.feed.position import BOOT, NOW, AgentXPosition, Uptime
from feedmesh.actors.feed.state import FollowerState, Phase, Timer, update_attempt

# The date of a malformed event is unknown, so any other event may be older.
_LATEST_TIMESTAMP = "9999-12-31T23:59:59.999Z"


def start_catch_up(state: FollowerState, node: str) -> Transition:
    position = AgentXPosition(node, cursor=state.position.cursor if state.position else None)
    state = update_attempt(state, phase=Phase.FETCHING_ANCHOR, next_position=position)
    # The timeout makes `feed:down` prompt. Once that is emitted, a large page on a slow link may take longer.
    timeout = effects.StopTimeout() if state.is_down_emitted else effects.StartTimer(Timer.CATCH_UP)
    return state, (timeout, effects.SendRequest(RequestKind.PROBE))


def handle_response(state: FollowerState, response: RecentPage | Uptime | None) -> Transition:
    position, previous = _get_positions(state)
    match state.attempt.phase, response:
        case _, RecentPage(is_resumable=True):
            # The next attempt reads the upgraded peer's stream, so it would repeat this page's events.
            return close_stream(state, "it was upgraded during its catch-up")

        case Phase.FETCHING_ANCHOR, RecentPage(frames):
            position = replace(position, last_id=previous.last_id if previous else None)
            if events := delivery.get_events(frames):
                anchor = events[-1]
                position = replace(position, anchor_id=anchor.id, anchor_is_own=anchor.node == position.node)
            state = update_attempt(state, next_position=position, is_ring_empty=not frames)
            request = effects.SendRequest(RequestKind.PAGE, position.last_id)
            return update_attempt(state, phase=Phase.FETCHING_PAGE), (request,)

        case Phase.FETCHING_PAGE, RecentPage(frames, has_gap):
            position = replace(position, last_id=None) if has_gap else position
            is_ring_empty = state.attempt.is_ring_empty and not frames
            state = update_attempt(state, next_position=position, is_ring_empty=is_ring_empty)
            request = effects.SendRequest(RequestKind.UPTIME)
            return update_attempt(state, phase=Phase.FETCHING_UPTIME), (effects.UnreadFrames(frames), request)

        case Phase.FETCHING_UPTIME, Uptime() | None as uptime:
            state = update_attempt(state, next_position=replace(position, uptime=uptime))
            if previous and previous.anchor_id and not position.last_id:
                request = effects.SendRequest(RequestKind.PROBE, previous.anchor_id)
                return update_attempt(state, phase=Phase.CHECKING_ANCHOR), (request,)
            return claim_name(state, position.node, find_gap(state, is_anchor_retained=False))

        case Phase.CHECKING_ANCHOR, RecentPage(has_gap=has_gap):
            return claim_name(state, position.node, find_gap(state, is_anchor_retained=not has_gap))

        case Phase.CHECKING_OVERLAP, RecentPage(has_gap=True):
            return close_stream(state, "the stream closed")  # The next attempt continues after the page.
        case Phase.CHECKING_OVERLAP, RecentPage():
            return update_attempt(state, phase=Phase.STREAMING, overlap_at=None), (effects.ReadFrames(),)
    raise ValueError(f"{type(response).__name__} is not a valid response in the phase {state.attempt.phase}")


def find_gap(state: FollowerState, *, is_anchor_retained: bool) -> GapReason | None:
    """Return why events between the previous position and the page may be missing, or `None` if none is."""
    position, previous = _get_positions(state)
    is_ring_empty = state.attempt.is_ring_empty
    if state.position is None:  # first contact
        is_late = state.is_down_emitted or state.first_cursor == BOOT
        return GapReason.UNKNOWN if is_late and not is_ring_empty else state.attempt.gap
    if previous is None:  # The peer was another program, or had another name.
        return GapReason.RESTARTED
    if position.last_id:  # It is retained.
        return None
    # A restarted peer receives other nodes' events again, so only an anchor of its own rules out a restart.
    if is_anchor_retained and previous.anchor_is_own:
        return None
    if position.uptime is None or previous.uptime is None:
        return GapReason.UNKNOWN
    if position.uptime.seconds < previous.uptime.seconds:
        return GapReason.RESTARTED
    # With no anchor, the ring was empty. Its size is unknown, so only a ring that is still empty is proof.
    is_still_empty = is_ring_empty and not previous.anchor_id and not previous.last_id
    if (is_anchor_retained or is_still_empty) and _is_same_boot(previous.uptime, position.uptime):
        return None
    return GapReason.UNKNOWN


def _is_same_boot(earlier: Uptime, later: Uptime) -> bool:
    """Return whether the peer's current boot certainly started before `earlier` was requested."""
    start, end = earlier.request_time, later.response_time
    # The wall clock can be set back, and the monotonic clock resets when the machine reboots.
    return later.seconds > max(end.wall_s - start.wall_s, end.monotonic_s - start.monotonic_s)


def deliver_page(state: FollowerState, page: tuple[FeedFrame, ...]) -> Transition:
    attempt, (position, _) = state.attempt, _get_positions(state)
    overlap_at = None
    if page and (attempt.gap or attempt.is_first_contact):
        overlap_at = page[-1].events[-1].at if isinstance(page[-1], EventsFrame) else _LATEST_TIMESTAMP
    page_ids = frozenset(delivery.get_event_ids(page))
    state = update_attempt(state, phase=Phase.STREAMING, gap=None, page_ids=page_ids, overlap_at=overlap_at)
    if attempt.is_first_contact and state.first_cursor == NOW:
        position, frames = delivery.advance_position(position, page), []
    else:
        gaps = [GapFrame(attempt.gap)] if attempt.gap else []
        frames = [*gaps, *delivery.drop_relayed_frames(state, page, position.node)]
    timers = [effects.StartTimer(Timer.OVERLAP)] if overlap_at else []
    return prepend_effects(timers, delivery.deliver_frames(state, frames, position))


def deliver_stream(state: FollowerState, received: tuple[FeedFrame, ...]) -> Transition:
    """Deliver the stream's events that were not in the page.

    After a gap or at first contact, the stream may begin with events that are older than the page: a burst
    evicted them between the two steps. Such an event arrives soon after the page or is dated no later, and the
    peer no longer retains it. The follower then reconnects, because delivering it would violate the order.
    """
    attempt, position = state.attempt, state.position
    assert isinstance(position, AgentXPosition)
    frames = delivery.drop_relayed_frames(state, received, position.node)
    if attempt.overlap_at and (event_ids := delivery.get_event_ids(frames)):
        first_id, events = event_ids[0], delivery.get_events(frames)
        is_dated_later = any(it.id == first_id and it.at > attempt.overlap_at for it in events)
        if first_id not in attempt.page_ids and not (attempt.is_overlap_timer_expired and is_dated_later):
            state = update_attempt(state, phase=Phase.CHECKING_OVERLAP)
            return state, (effects.UnreadFrames(received), effects.SendRequest(RequestKind.PROBE, first_id))
        state = update_attempt(state, overlap_at=None)
    frames = [it for it in frames if not isinstance(it, GapFrame) or _is_new_malformed(it, attempt.page_ids)]
    frames = delivery.select_events(frames, lambda event: event.id not in attempt.page_ids)
    return delivery.deliver_frames(state, frames, position)


def _is_new_malformed(frame: GapFrame, page_ids: frozenset[str]) -> bool:
    return frame.reason is GapReason.MALFORMED and frame.event_id not in page_ids  # AgentX sends no gaps.


def _get_positions(state: FollowerState) -> tuple[AgentXPosition, AgentXPosition | None]:
    """Return the position after this catch-up, and the one before it if that is in the same node's ring."""
    position, previous = state.attempt.next_position, state.position
    if not isinstance(position, AgentXPosition):
        raise ValueError(f"no AgentX catch-up is in progress in the phase {state.attempt.phase}")
    if isinstance(previous, AgentXPosition) and previous.node == position.node:
        return position, previous
    return position, None
