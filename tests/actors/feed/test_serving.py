"""Tests for where a stream starts and when it has a gap, across stored boots."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedmesh.actors.feed import Cursor, StoredBoot, parse_cursor, resolve_cursor, seek_cursor

BOOTS = [StoredBoot("a", 2, 5), StoredBoot("b", 0, 3, is_complete=False), StoredBoot("c", 0, 4)]


def read_stream(cursor, boots):
    """Return the cursors of the events and the reasons of the gaps that a reader with no filter is sent."""
    by_id = {stored.boot: stored for stored in boots}
    items = []
    while True:
        cursor, gaps = seek_cursor(cursor, boots, lambda at: at.position < by_id[at.boot].evicted_position)
        items += [reason for reason, _ in gaps]
        if cursor.position >= by_id[cursor.boot].last_position:
            return items
        cursor = Cursor(cursor.boot, cursor.position + 1)
        items.append(str(cursor))


@pytest.mark.parametrize(
    ("requested", "expected"),
    [
        (None, ""),
        ("boot", "evicted a.3 a.4 a.5 b.1 b.2 b.3 restarted c.1 c.2 c.3 c.4"),
        ("c.3", "c.4"),
        ("b.2", "b.3 restarted c.1 c.2 c.3 c.4"),
        ("a.4", "a.5 b.1 b.2 b.3 restarted c.1 c.2 c.3 c.4"),
        ("a.9", "restarted b.1 b.2 b.3 restarted c.1 c.2 c.3 c.4"),
        ("start", "a.3 a.4 a.5 b.1 b.2 b.3 restarted c.1 c.2 c.3 c.4"),
        ("a.1", "evicted a.3 a.4 a.5 b.1 b.2 b.3 restarted c.1 c.2 c.3 c.4"),
        ("z.1", "restarted a.3 a.4 a.5 b.1 b.2 b.3 restarted c.1 c.2 c.3 c.4"),
    ],
)
def test_reader_is_served_across_boots(requested, expected):
    assert read_stream(resolve_cursor(requested, BOOTS), BOOTS) == expected.split()


@pytest.mark.parametrize("requested", ["c.5", "17", "c.-1"])
def test_malformed_or_future_cursor_is_rejected(requested):
    with pytest.raises(ValueError, match="`cursor` must be"):
        resolve_cursor(requested, BOOTS)


def test_eviction_of_unmatched_events_is_no_gap():
    boots = [StoredBoot("a", 5, 5), StoredBoot("b", 3, 4)]
    assert seek_cursor(Cursor("a", 1), boots, lambda _: False) == (Cursor("b", 0), [])


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2), st.booleans()), min_size=1, max_size=4))
def test_gap_is_sent_exactly_where_events_are_missing(sizes):
    boots = [
        StoredBoot(f"b{index}", evicted, evicted + stored, is_complete)
        for index, (evicted, stored, is_complete) in enumerate(sizes)
    ]
    expected = []
    for stored in boots:
        expected += ["evicted"] if stored.evicted_position else []
        expected += [f"{stored.boot}.{n + 1}" for n in range(stored.evicted_position, stored.last_position)]
        expected += [] if stored.is_complete or stored is boots[-1] else ["restarted"]
    assert read_stream(parse_cursor("b0.0"), boots) == expected
