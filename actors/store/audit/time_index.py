"""Converts time intervals to ranges of log positions.

An event's timestamp is the wall clock's reading, and that clock can jump backwards. So the log is divided
into clock epochs (the column `stretch`), within which time never decreases; each backward jump starts a new
one. A time interval is then one range of positions per epoch, and the other queries use only positions.
"""

from math import inf
from typing import NamedTuple

from feedmesh.actors.runtime import Statement
from feedmesh.actors.store.store import Store, build_statement

# SQLite stores any value in any column. An entry that is damaged is left out of every query.
_IS_READABLE = " AND ".join(f"typeof({column}) = 'integer'" for column in ("stretch", "at", "start", "stop"))

_RANGES_SQL = f"""
    WITH RECURSIVE epochs (number) AS (
        SELECT min(stretch) FROM audit_clock
        UNION ALL
        SELECT (SELECT min(stretch) FROM audit_clock WHERE stretch > number) FROM epochs WHERE number NOT NULL
    )
    SELECT number,
        (SELECT start FROM audit_clock WHERE stretch = number AND at BETWEEN ?1 AND ?2 AND {_IS_READABLE}
            ORDER BY at, start),
        (SELECT stop FROM audit_clock WHERE stretch = number AND at BETWEEN ?1 AND ?2 AND {_IS_READABLE}
            ORDER BY at DESC, start DESC)
    FROM epochs
"""


class TimeIndexEntry(NamedTuple):
    """One write: its clock epoch, its time `at` in ms, and its positions `range(start, stop)`."""

    clock_epoch: int = 0
    at: int = 0
    start: int = 0
    stop: int = 0

    def build_next(self, now_ms: int, count: int) -> TimeIndexEntry:
        """Return the entry for the next write, of `count` events at `now_ms`."""
        return TimeIndexEntry(self.clock_epoch + (now_ms < self.at), now_ms, self.stop, self.stop + count)


def build_insert(time_entry: TimeIndexEntry) -> Statement:
    return build_statement("INSERT INTO audit_clock VALUES (?, ?, ?, ?)", *time_entry)


def build_delete(clock_epoch: int, until_ms: int, stop: int) -> Statement:
    return build_statement(
        "DELETE FROM audit_clock WHERE stretch = ? AND at <= ? AND stop <= ?", clock_epoch, until_ms, stop
    )


async def read_last_entry(store: Store) -> TimeIndexEntry:
    rows = await store.read(
        f"SELECT * FROM audit_clock WHERE {_IS_READABLE} ORDER BY stretch DESC, at DESC, start DESC LIMIT 1"
    )
    last = TimeIndexEntry(*rows[0]) if rows else TimeIndexEntry()
    [(stop,)] = await store.read("SELECT ifnull(max(seq) + 1, 0) FROM audit")  # in case its entry is damaged
    return last._replace(stop=max(last.stop, stop))


async def read_ranges_by_epoch(store: Store, since_ms: int | None, until_ms: int | None) -> dict[int, range]:
    """Return each clock epoch's positions from `since_ms` to `until_ms`, both inclusive."""
    bounds = -inf if since_ms is None else since_ms, inf if until_ms is None else until_ms
    rows = await store.read(_RANGES_SQL, *bounds)
    return {clock_epoch: range(start, stop) for clock_epoch, start, stop in rows if start is not None}


async def read_ranges(store: Store, since_ms: int | None, until_ms: int | None, stop: int) -> list[range]:
    """Return the positions below `stop` from `since_ms` to `until_ms`, as merged ranges, oldest first."""
    if since_ms is None and until_ms is None:
        return [range(stop)]
    merged: list[range] = []
    for epoch_range in (await read_ranges_by_epoch(store, since_ms, until_ms)).values():
        start = merged.pop().start if merged and merged[-1].stop == epoch_range.start else epoch_range.start
        merged.append(range(start, min(epoch_range.stop, stop)))
    return [positions for positions in merged if positions]
