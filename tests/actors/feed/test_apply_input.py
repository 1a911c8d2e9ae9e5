"""Tests for the follower's commits and state. Its behaviour on a network is tested in `tests/actors/mesh/`."""

import msgspec
import pytest

from feedmesh.actors import feed
from feedmesh.actors.events.envelope import Envelope
from feedmesh.actors.feed import CommitMode, CommitPosition, CursorPosition


def make_event(id_):
    return Envelope(id_, id_, "b", "vote", "cast", "2027-01-01T00:00:00.000Z", "payload", data={"x": 1})


def apply_inputs(*inputs):
    """Return the last state, and the effects of each input. Every state must be hashable and have no payload."""
    state, effects_by_input = feed.FollowerState(), []
    for follower_input in inputs:
        state, effects = feed.apply_input(state, follower_input)
        assert "payload" not in repr({state})
        effects_by_input.append(effects)
    return state, effects_by_input


OPENING_INPUTS = (
    feed.StreamOpened(feed.StreamKind.RESUMABLE),
    feed.FramesReceived((feed.OpeningFrame("b", "x.0"), feed.EventsFrame((make_event("1"),), "x.1"))),
    feed.NameGranted(),
)


def test_first_contact_waits_for_a_commit_before_its_request_and_before_its_first_event():
    _, effects = apply_inputs(feed.FollowerStarted(), feed.PositionCommitted(), *OPENING_INPUTS)
    assert effects[0][-1] == CommitPosition(None, CommitMode.SYNC)
    assert effects[1][-1] == feed.OpenStream(feed.START)
    assert effects[-1] == (CommitPosition(CursorPosition("b", "x.0"), CommitMode.SYNC),)
    assert not any(isinstance(effect, feed.DeliverEvents) for batch in effects for effect in batch)


def test_events_and_gaps_precede_the_commit_of_their_cursor():
    first, second = make_event("1"), make_event("2")
    frames = (
        feed.EventsFrame((first,), "x.1"),
        feed.GapFrame(feed.GapReason.EVICTED, "x.5"),
        feed.EventsFrame((second,), "x.6"),
    )
    _, effects = apply_inputs(
        feed.FollowerStarted(CursorPosition("b", "x.0")),
        *OPENING_INPUTS,
        feed.FramesReceived(frames),
        feed.FramesReceived((feed.HeartbeatFrame("x.9"),)),
    )
    assert effects[-2][:4] == (
        feed.DeliverEvents((first,)),
        feed.EmitGap(feed.GapReason.EVICTED),
        feed.DeliverEvents((second,)),
        CommitPosition(CursorPosition("b", "x.6"), CommitMode.ASYNC),
    )
    assert effects[-1][0] == CommitPosition(CursorPosition("b", "x.9"), CommitMode.LAZY)


def test_agentx_page_waits_outside_the_state_until_the_gap_is_known():
    page = (feed.EventsFrame((make_event("7"),)),)
    state, effects = apply_inputs(
        feed.FollowerStarted(feed.AgentXPosition("b", last_id="1")),
        feed.StreamOpened(feed.StreamKind.AGENTX),
        feed.FramesReceived((feed.OpeningFrame("b"),)),
        feed.ResponseReceived(feed.RecentPage(page)),
        feed.ResponseReceived(feed.RecentPage(page, has_gap=True)),
        feed.ResponseReceived(None),
        feed.NameGranted(),
        feed.FramesReceived(page),
    )
    assert effects[4][0] == feed.UnreadFrames(page)
    assert effects[-1][1:3] == (feed.EmitGap(feed.GapReason.UNKNOWN), feed.DeliverEvents(page[0].events))
    assert state.position == feed.AgentXPosition("b", last_id="7", anchor_id="7", anchor_is_own=True)


def test_input_out_of_sequence_is_an_error():
    with pytest.raises(ValueError, match="NameGranted is not valid in the phase waiting"):
        apply_inputs(feed.NameGranted())


@pytest.mark.parametrize(
    "stored",
    [
        b'{"type":"resumable","node":"b","cursor":"x.1"}',
        b'{"type":"two-step","node":"b","last_id":"1","anchor_id":"2","anchor_is_own":true,"uptime":{"seconds":1.5,'
        b'"asked":{"wall_s":2.5,"monotonic_s":3.5},"answered":{"wall_s":4.5,"monotonic_s":5.5}}}',
    ],
)
def test_positions_keep_their_stored_format(stored):
    encoded = msgspec.json.encode(msgspec.json.decode(stored, type=feed.FeedPosition))
    assert encoded.replace(b',"cursor":null', b"") == stored  # 0.1.0 stored no cursor for AgentX


@pytest.mark.parametrize(
    ("page_frame", "live_frame"),
    [
        (feed.GapFrame(feed.GapReason.MALFORMED, event_id="2"), feed.EventsFrame((make_event("1"),))),
        (feed.EventsFrame((make_event("2"),)), feed.GapFrame(feed.GapReason.MALFORMED, event_id="1")),
    ],
)
def test_malformed_event_does_not_bypass_the_overlap_check(page_frame, live_frame):
    """Otherwise the position moves back to an event that is older than the page."""
    state, effects = apply_inputs(
        feed.FollowerStarted(feed.AgentXPosition("b", last_id="0")),
        feed.StreamOpened(feed.StreamKind.AGENTX),
        feed.FramesReceived((feed.OpeningFrame("b"),)),
        feed.ResponseReceived(feed.RecentPage()),
        feed.ResponseReceived(feed.RecentPage((page_frame,), has_gap=True)),
        feed.ResponseReceived(None),
        feed.NameGranted(),
        feed.FramesReceived((page_frame,)),
        feed.TimeoutExpired(feed.Timer.OVERLAP),
        feed.FramesReceived((live_frame,)),
    )
    assert effects[-1][-1] == feed.SendRequest(feed.RequestKind.PROBE, "1")
    assert state.position.last_id == "2"
