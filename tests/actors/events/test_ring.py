"""Tests the ring, its indexes and its eviction tracking against an unbounded list as the reference model."""

from unittest import mock

import trio
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from feedmesh.actors.events import evictions
from feedmesh.actors.events.envelope import Envelope
from feedmesh.actors.events.filters import Filter, get_filter_key
from feedmesh.actors.events.timestamps import format_timestamp
from feedmesh.actors.ring import Ring
from feedmesh.transport.budget import ByteBudget


def make_event(number, node="a", kind="k", type_="t", agent=None, root="r", second=0):
    return Envelope(
        f"e{number}", root, node, kind, type_, format_timestamp(second * 1000), "", agent_id=agent
    )


_one_of = st.sampled_from
_fields = st.tuples(
    _one_of("aab"), _one_of("kl"), _one_of("tuv"), _one_of([None, "x"]), _one_of("rs"), st.integers(0, 9)
)
_filters = st.builds(
    Filter.from_options,
    _one_of(["", "k", "k,l"]),
    _one_of(["", "", "t,u"]),
    _one_of(["", "t", "u,v"]),
    _one_of([None, None, "x"]),
    _one_of([None, "a", "b"]),
    _one_of([None, None, "r"]),
)
_since = (
    st.none()
    | st.integers(0, 80).map("e{}".format)
    | st.integers(0, 9).map(lambda s: format_timestamp(s * 1000))
)
_queries = st.tuples(_filters, _since, st.none() | st.integers(1, 5))


@given(
    st.integers(1, 12), st.lists(st.tuples(st.lists(_fields, min_size=1, max_size=25), _queries), max_size=8)
)
def test_recent_agrees_with_a_naive_model(size, rounds):
    ring, all_events = Ring("a", "boot", size), []
    for batch, (event_filter, since, limit) in rounds:
        new_events = [make_event(len(all_events) + n, *fields) for n, fields in enumerate(batch)]
        all_events += new_events
        ring.append_events(new_events)

        own, shared = [e for e in all_events if e.node == "a"][-size:], all_events[-size:]
        retained = own if event_filter.node == "a" else shared
        since_events = [e for e in own + shared if e.id == since]
        after, gap = all_events, False
        if since_events:
            after = all_events[all_events.index(since_events[0]) + 1 :]
            gap = any(event_filter.matches_key(get_filter_key(e)) and e not in retained for e in after)
        elif since and since.startswith("e"):
            gap = True
        elif since:
            after = [e for e in all_events if e.at > since]
            gap = any(event_filter.matches_key(get_filter_key(e)) and e not in retained for e in after)
        matches = [
            e
            for e in after
            if e in retained
            and event_filter.matches_key(get_filter_key(e))
            and event_filter.root in (None, e.root_id)
        ]
        expected = matches[-limit:] if limit else matches

        recent = ring.get_recent(event_filter, since, limit)
        assert list(recent.events) == expected
        assert read_recent_in_steps(ring, event_filter, since, limit) == recent
        assert recent.gap == gap
        assert recent.omitted == (len(matches) - len(expected) if since else 0)


@mock.patch("feedmesh.actors.ring.MAX_UNSTEPPED_EVENTS", 0)
@mock.patch("feedmesh.actors.ring._MAX_UNSTEPPED_LIMIT", 0)
@mock.patch("feedmesh.actors.events.window.MAX_UNSTEPPED_EVENTS", 1)
@mock.patch("feedmesh.actors.events.window._EVENTS_PER_INDEX_STEP", 2)
def read_recent_in_steps(ring, *arguments):
    return trio.run(ring.read_recent, *arguments)


def test_data_is_evicted_while_its_budget_is_short():
    ring, budget = Ring("a", "boot", 1000), ByteBudget("ring", 6_000_000)
    ring.use_budget(budget)
    for number in range(500):
        ring.append_events([replace(make_event(number), data={"text": "x" * 16_000})])
        assert budget.used_bytes <= budget.limit_bytes
    assert 50 < len(ring.shared) < 200
    assert ring.get_recent(Filter(), "boot.1", None).gap


def test_peers_traffic_does_not_evict_own_events_from_origin_local():
    ring = Ring("a", "boot", 2)
    ring.append_events([make_event(0), *(make_event(n, node="b") for n in range(1, 100))])
    assert [e.id for e in ring.get_recent(Filter(node="a"), None, None).events] == ["e0"]
    assert [e.id for e in ring.get_recent(Filter(), None, None).events] == ["e98", "e99"]


def test_shrinking_the_ring_counts_as_eviction():
    ring = Ring("a", "boot", 10)
    ring.append_events([make_event(n) for n in range(10)])
    assert not ring.own.has_evicted_after(0, Filter())
    ring.own.resize(3)
    assert ring.own.has_evicted_after(6, Filter())
    assert not ring.own.has_evicted_after(7, Filter())


def test_gap_detection_by_type_stays_exact_beyond_max_filter_keys():
    ring = Ring("a", "boot", 1)
    ring.append_events(
        [make_event(n, type_="step", agent=f"x{n}") for n in range(2 * evictions.MAX_FILTER_KEYS)]
    )
    assert not ring.own.has_evicted_after(0, Filter(skip=frozenset({"step"})))
    assert ring.own.has_evicted_after(ring.position - 2, Filter())


def test_ring_conservatively_reports_gap_beyond_max_types():
    ring = Ring("a", "boot", 1)
    types = [f"t{n}" for n in range(evictions.MAX_FILTER_KEYS + evictions.MAX_TYPES + 2)]
    ring.append_events([make_event(n, type_=type_) for n, type_ in enumerate(types)])
    assert ring.own.has_evicted_after(0, Filter(skip=frozenset(types)))
