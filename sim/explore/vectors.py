"""The follower's transitions as test vectors, for a port in another language."""

from collections.abc import Iterator

import msgspec

from feedmesh.actors import feed
from feedmesh.actors.events.envelope import MAX_ID_CHARS
from feedmesh.actors.feed import Timer
from feedmesh.actors.feed.delivery import MAX_GAP_COUNT
from feedmesh.sim.explore.follower import INITIAL_STATE_ID, TransitionTable
from feedmesh.sim.explore.model import Bounds, LinkModel
from feedmesh.sim.explore.peer import PEER_NAME, Entry, Peer, PeerKind, get_uptime
from feedmesh.sim.explore.search import StateSearch

# Larger bounds repeat the same cases with other ids and counts.
_BOUNDS = (
    Bounds(event_count=1, eviction_count=1, fault_count=1),
    Bounds(filtered_event_count=1, fault_count=1),
    Bounds(event_count=2, eviction_count=1),
    Bounds(fault_count=2),
)


def iter_vectors() -> Iterator[bytes]:
    """Yield one JSON object for each transition. Its `state` is the initial one or an earlier `next_state`."""
    table = TransitionTable(feed.apply_input)
    if counterexample := StateSearch(LinkModel(table, _BOUNDS)).run().counterexample:
        raise counterexample.error
    for sequence in _iter_unmodelled_sequences():
        state_id = INITIAL_STATE_ID
        for follower_input in sequence:
            state_id, _ = table.get_transition(state_id, follower_input)
    encoder = msgspec.json.Encoder(order="deterministic")
    for (state_id, follower_input), (next_id, effects) in table.transitions.items():
        transition = _Vector(table.states[state_id], follower_input, effects, table.states[next_id])
        yield encoder.encode(transition)


class _Vector(msgspec.Struct):
    state: object
    input: feed.FollowerInput
    effects: tuple[feed.Effect, ...]
    next_state: object


def _iter_unmodelled_sequences() -> Iterator[list[feed.FollowerInput]]:
    """Yield input sequences that the model's peers and driver do not produce, or only at larger bounds."""
    peer = Peer(PeerKind.AGENTX, log=(Entry.MATCHING,) * (MAX_GAP_COUNT + 1))
    events = [feed.EventsFrame((peer.get_event(index),)) for index in range(len(peer.log))]
    # Each malformed frame is a gap of its own, and the last one is past the limit.
    gap_frames = tuple(
        frame for event in events for frame in (feed.GapFrame(feed.GapReason.MALFORMED), event)
    )
    position = feed.CursorPosition(PEER_NAME, "boot0.0")
    started, granted, committed = feed.FollowerStarted(position), feed.NameGranted(), feed.PositionCommitted()
    resumable = feed.StreamOpened(feed.StreamKind.RESUMABLE)
    opening = feed.FramesReceived((feed.OpeningFrame(PEER_NAME, "boot0.0"),))

    for frame in feed.OpeningFrame(PEER_NAME), feed.OpeningFrame("n" * (MAX_ID_CHARS + 1), "c"), events[0]:
        yield [started, resumable, feed.FramesReceived((frame,))]
    yield [started, feed.StreamOpened(feed.StreamKind.NO_FEED), opening]
    yield [feed.FollowerStarted(), committed, resumable, opening, feed.NameGranted(position)]
    yield [started, resumable, opening, granted, feed.FramesReceived(gap_frames)]

    def list_catch_up_inputs(*page: feed.FeedFrame) -> list[feed.FollowerInput]:
        responses: tuple[feed.RecentPage | feed.Uptime, ...] = (
            feed.RecentPage(page[-1:]),
            feed.RecentPage(page),
            get_uptime(peer),
        )
        name = feed.FramesReceived((feed.OpeningFrame(PEER_NAME),))
        return [
            feed.StreamOpened(feed.StreamKind.AGENTX),
            name,
            *(feed.ResponseReceived(response) for response in responses),
            granted,
        ]

    first_page = feed.FramesReceived((events[0],))
    live_only = feed.FollowerStarted(first_cursor=feed.NOW)
    yield [live_only, committed, *list_catch_up_inputs(events[0]), committed, first_page]
    yield [started, *list_catch_up_inputs(*gap_frames), feed.FramesReceived(gap_frames)]
    # The peer was downgraded or renamed. Then an event arrives that is dated before the page.
    for previous in position, feed.AgentXPosition("former-name"):
        page = feed.FramesReceived((events[1],))
        expiry = feed.TimeoutExpired(Timer.OVERLAP)
        yield [feed.FollowerStarted(previous), *list_catch_up_inputs(events[1]), page, expiry, first_page]
