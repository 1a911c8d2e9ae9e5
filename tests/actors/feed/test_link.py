"""Tests for the link's transition table and its backoff."""

from hypothesis import given
from hypothesis import strategies as st

from feedmesh.actors.feed import EmitStatus, FollowerState, LinkState, TimeoutExpired, Timer, apply_input
from feedmesh.actors.feed.link import TRANSITIONS, LinkEvent, apply_link_event
from feedmesh.actors.mesh.feed_driver import get_retry_delay_s
from feedmesh.actors.settings import FeedSettings


@given(st.lists(st.integers(0, 10), max_size=60))
def test_down_and_up_alternate_on_any_path(choices):
    state, statuses = FollowerState(), []
    for choice in choices:
        possible = [event for link_state, event in TRANSITIONS if link_state == state.link_state]
        state, effects = apply_link_event(state, possible[choice % len(possible)])
        statuses += [effect.is_up for effect in effects if isinstance(effect, EmitStatus)]
        if state.link_state in (LinkState.UP, LinkState.DOWN):
            assert len(statuses) % 2 == (state.link_state is LinkState.DOWN)
    assert statuses == [index % 2 == 1 for index in range(len(statuses))]


def get_retry_delays(*events, jitter=0.0):
    (state, _), delays = apply_link_event(FollowerState(), LinkEvent.STARTED), []
    for event in events:
        if event is Timer.STABLE:
            state, _ = apply_input(state, TimeoutExpired(event))
            continue
        state, (*_, last_effect) = apply_link_event(state, event)
        if event is not LinkEvent.OPENED:
            delays.append(
                get_retry_delay_s(last_effect.timer, last_effect.backoff_count, FeedSettings(), jitter)
            )
    return delays


def test_backoff_doubles_to_its_limit_and_jitter_only_shortens_it():
    assert get_retry_delays(*[LinkEvent.FAILED] * 8) == [0.5, 1, 2, 4, 8, 16, 30, 30]
    assert 20 < get_retry_delays(*[LinkEvent.FAILED] * 2000, jitter=0.999)[-1] < 30


def test_only_stable_connection_resets_backoff():
    early, stable = (LinkEvent.OPENED, LinkEvent.CLOSED), (LinkEvent.OPENED, Timer.STABLE, LinkEvent.CLOSED)
    assert get_retry_delays(*early, *early, *early, *stable, *early) == [0.5, 1, 2, 0, 0.5]
