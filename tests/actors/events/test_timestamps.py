"""Tests timestamp formatting and parsing against the standard library."""

from datetime import UTC, datetime, timedelta

from hypothesis import given
from hypothesis import strategies as st

from feedmesh.actors.events.timestamps import format_timestamp, parse_timestamp


@given(st.datetimes(timezones=st.just(UTC)))
def test_timestamp_format_matches_isoformat_and_round_trips(timestamp):
    ms = (timestamp - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(milliseconds=1)
    assert format_timestamp(ms) == timestamp.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    assert parse_timestamp(format_timestamp(ms)) == ms
