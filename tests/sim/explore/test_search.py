"""The model checker passes the feed core, and detects each mutant of it, at small bounds."""

from unittest import mock

import pytest
from msgspec.structs import replace

from feedmesh.actors import feed
from feedmesh.sim.explore.follower import TransitionTable
from feedmesh.sim.explore.model import Bounds, LinkModel
from feedmesh.sim.explore.peer import PeerKind
from feedmesh.sim.explore.search import StateSearch
from tests.sim.fuzz.mutants import MUTANTS

CORE_MUTANTS = [name for name, mutant in MUTANTS.items() if mutant.target.startswith("feedmesh.actors.feed.")]

# The mutants that one event and one fault do not expose.
MUTANT_BOUNDS = {
    "reverse batches": (Bounds(event_count=2), [PeerKind.FEEDMESH]),
    "cap catch up": (Bounds(event_count=5), [PeerKind.AGENTX]),
    "deliver before first cursor is saved": (Bounds(event_count=1, fault_count=2), [PeerKind.FEEDMESH]),
    "emit down on every failure": (Bounds(fault_count=2), [PeerKind.FEEDMESH]),
    "discard anchor": (Bounds(filtered_event_count=1, fault_count=1), [PeerKind.AGENTX]),
}


def explore(bounds, peer_kinds=tuple(PeerKind), apply_input=None, **options):
    follower = TransitionTable(apply_input or feed.apply_input)
    return StateSearch(LinkModel(follower, [bounds], peer_kinds)).run(**options)


@pytest.mark.parametrize(
    ("bounds", "peer_kinds"),
    [
        (Bounds(fault_count=2), list(PeerKind)),
        (Bounds(event_count=1, eviction_count=1, fault_count=1), list(PeerKind)),
    ],
)
def test_core_keeps_the_guarantees(bounds, peer_kinds):
    exploration = explore(bounds, peer_kinds)
    assert (exploration.counterexample, exploration.is_complete) == (None, True)
    assert exploration.state_count > 5000


@pytest.mark.parametrize("name", CORE_MUTANTS)
def test_mutant_of_the_core_is_detected(name):
    with MUTANTS[name].apply_patches():
        exploration = explore(*MUTANT_BOUNDS.get(name, [Bounds(event_count=1, fault_count=1)]))
    assert exploration.counterexample.error.guarantee == MUTANTS[name].guarantee


def resume_one_event_late(requested, boots, original=feed.resolve_cursor):
    cursor = original(requested, boots)
    return cursor._replace(position=min(cursor.position + ("." in requested), boots[-1].last_position))


def resolve_boot_to_current_boot(requested, boots, original=feed.resolve_cursor):
    return original(requested, boots[-1:] if requested == feed.BOOT else boots)


def resolve_start_to_empty_boot(requested, boots, original=feed.resolve_cursor):
    return original(requested, boots[:1] if requested == feed.START else boots)


def ignore_evictions(cursor, boots, _has_evicted_match, original=feed.seek_cursor):
    return original(cursor, boots, lambda _cursor: False)


def ignore_incomplete_boots(cursor, boots, has_evicted_match, original=feed.seek_cursor):
    return original(cursor, [replace(boot, is_complete=True) for boot in boots], has_evicted_match)


@pytest.mark.parametrize(
    ("target", "replacement", "fault_count", "guarantee"),
    [
        ("resolve_cursor", resume_one_event_late, 1, "full-catch-up"),
        ("resolve_cursor", resolve_boot_to_current_boot, 2, "full-catch-up"),
        ("resolve_cursor", resolve_start_to_empty_boot, 1, "no-false-gap"),
        ("seek_cursor", ignore_evictions, 0, "no-silent-loss"),
        ("seek_cursor", ignore_incomplete_boots, 1, "no-silent-loss"),
    ],
)
def test_mutant_of_the_serving_side_is_detected(target, replacement, fault_count, guarantee):
    with mock.patch.object(feed, target, replacement):
        exploration = explore(Bounds(1, 0, 1, fault_count), [PeerKind.HISTORY])
    assert exploration.counterexample.error.guarantee == guarantee


def test_follower_that_reconnects_forever_violates_progress():
    def close_after_opening(state, follower_input):
        state, effects = feed.apply_input(state, follower_input)
        if feed.ReportLinkState(feed.LinkState.UP) not in effects:
            return state, effects
        state, close_effects = feed.apply_input(state, feed.TimeoutExpired(feed.Timer.IDLE))
        return state, (*effects, *close_effects)

    error = explore(Bounds(), [PeerKind.FEEDMESH], close_after_opening).counterexample.error
    assert (error.guarantee, str(error)) == (
        "recovers",
        "the follower never catches up: the last 4 steps repeat forever",
    )


def forget_cursor_from_before_downgrade(state, follower_input):
    state, effects = feed.apply_input(state, follower_input)
    return state, [replace(it, after=None) if isinstance(it, feed.OpenStream) else it for it in effects]


def accept_page_of_upgraded_peer(state, follower_input):
    match follower_input:
        case feed.ResponseReceived(feed.RecentPage() as page):
            follower_input = feed.ResponseReceived(replace(page, is_resumable=False))
    return feed.apply_input(state, follower_input)


@pytest.mark.parametrize(
    ("apply_input", "peer_kind", "guarantee"),
    [
        (forget_cursor_from_before_downgrade, PeerKind.HISTORY, "once"),
        (accept_page_of_upgraded_peer, PeerKind.OLD, "no-false-gap"),
    ],
)
def test_mishandled_upgrade_is_detected(apply_input, peer_kind, guarantee):
    exploration = explore(Bounds(event_count=1, fault_count=2), [peer_kind], apply_input)
    assert exploration.counterexample.error.guarantee == guarantee


def test_relayed_event_is_detected():
    def trust_peer(state, follower_input):
        return feed.apply_input(replace(state, is_local_only=False), follower_input)

    exploration = explore(Bounds(event_count=1, fault_count=1), [PeerKind.FEEDMESH], trust_peer)
    assert exploration.counterexample.error.guarantee == "no-relay"


def test_state_limit_makes_the_search_incomplete():
    exploration = explore(Bounds(event_count=2, fault_count=2), max_states=500)
    assert (exploration.counterexample, exploration.is_complete) == (None, False)
    assert 500 < exploration.state_count < 550
