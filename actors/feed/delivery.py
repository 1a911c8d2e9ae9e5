"""Converts the frames of an open feed to events, gaps and the commit that follows them."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import chain, groupby

from msgspec.structs import replace

from feedmesh.actors.events.envelope import Envelope
from feedmesh.actors.feed import effects
from feedmesh.actors.feed.effects import CommitMode, Transition, prepend_effects
from feedmesh.actors.feed.frames import EventsFrame, FeedFrame, GapFrame, GapReason, HeartbeatFrame
from feedmesh.actors.feed.link import close_stream
from feedmesh.actors.feed.position import AgentXPosition, CursorPosition, FeedPosition
from feedmesh.actors.feed.state import FollowerState, Timer

# `feed:gap` is the node's own event, so a faulty peer could evict all others with it. From this count on, each
# gap closes the stream, and the backoff limits their rate. Each stable stream subtracts one from the count.
MAX_GAP_COUNT = 30


def deliver_frames(state: FollowerState, frames: Sequence[FeedFrame], position: FeedPosition) -> Transition:
    """Deliver `frames`, which follow `position`, and commit the position after them.

    The position never passes an event or a gap that is not among the same effects.
    """
    outputs: list[effects.Effect] = []
    gap_count, is_at_gap_limit = state.gap_count, False
    for frame_type, group in groupby(frames, type):
        adjacent = tuple(group)
        if frame_type is EventsFrame:
            outputs.append(effects.DeliverEvents(get_events(adjacent)))
        elif frame_type is GapFrame and is_at_gap_limit:  # The next attempt reads the rest.
            if isinstance(position, AgentXPosition):  # The anchor may be newer than the rest.
                position = replace(position, anchor_id=None, anchor_is_own=False)
            break
        gaps = Counter((it.reason, it.peer) for it in adjacent if isinstance(it, GapFrame))
        for (reason, peer), frame_count in gaps.items():
            outputs.append(effects.EmitGap(reason, frame_count, peer))
            if reason is not GapReason.UPSTREAM:  # The server has already limited the rate of those.
                gap_count = min(gap_count + 1, MAX_GAP_COUNT)
                is_at_gap_limit = gap_count == MAX_GAP_COUNT
        position = advance_position(position, adjacent)

    # An AgentX position is always stored, since a new anchor prevents a false gap after a restart.
    mode = CommitMode.ASYNC if outputs or isinstance(position, AgentXPosition) else CommitMode.LAZY
    outputs.append(effects.CommitPosition(position, mode))
    state = replace(state, position=position, gap_count=gap_count)
    if is_at_gap_limit:
        return prepend_effects(outputs, close_stream(state, "it sent too many gaps or unreadable events"))
    return state, (*outputs, effects.StartTimer(Timer.IDLE), effects.ReadFrames())


def advance_position[P: FeedPosition](start: P, frames: Sequence[FeedFrame]) -> P:
    if isinstance(start, CursorPosition):
        return replace(start, cursor=next((f.cursor for f in reversed(frames) if f.cursor), start.cursor))
    event_ids = next(filter(None, (get_event_ids([frame]) for frame in reversed(frames))), None)
    return replace(start, last_id=event_ids[-1]) if event_ids else start


def drop_relayed_frames(state: FollowerState, frames: Sequence[FeedFrame], node: str) -> Sequence[FeedFrame]:
    """A follower that requested only the events of `node` does not trust the peer to comply."""
    if not state.is_local_only:
        return frames
    frames = [it for it in frames if not (isinstance(it, GapFrame) and it.reason is GapReason.UPSTREAM)]
    return select_events(frames, lambda event: event.node == node)


def select_events(frames: Sequence[FeedFrame], predicate: Callable[[Envelope], bool]) -> list[FeedFrame]:
    """Return `frames` without the events that fail `predicate`, and with all their cursors."""
    selected: list[FeedFrame] = []
    for frame in frames:
        if not isinstance(frame, EventsFrame):
            selected.append(frame)
        elif events := tuple(filter(predicate, frame.events)):
            selected.append(EventsFrame(events, frame.cursor))
        elif frame.cursor:
            selected.append(HeartbeatFrame(frame.cursor))
    return selected


def get_events(frames: Sequence[FeedFrame]) -> tuple[Envelope, ...]:
    return tuple(chain.from_iterable(frame.events for frame in frames if isinstance(frame, EventsFrame)))


def get_event_ids(frames: Sequence[FeedFrame]) -> list[str]:
    """Return the ids of the events in `frames`, including those of malformed events."""
    event_ids = []
    for frame in frames:
        if isinstance(frame, EventsFrame):
            event_ids += [event.id for event in frame.events]
        elif isinstance(frame, GapFrame) and frame.event_id:
            event_ids.append(frame.event_id)
    return event_ids
