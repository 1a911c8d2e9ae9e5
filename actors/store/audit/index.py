"""The audit index: for each (key, bucket, shape), the offsets and the count of its events.

- Every event has the key `''`, and one more key for each of its ids.
- A bucket is `BUCKET_SIZE` consecutive positions. An offset is a position relative to its bucket.
- A shape is an event's four enums, packed into one integer (see `selection.py`).

Real logs have few distinct shapes, so each key has few entries per bucket. Any combination of enum filters is
one scan over those entries, whether it matches all events or none.

The index is an ordinary table rather than an SQLite index, so that it can be filled later and in bulk: a read
connection groups the events concurrently with writes, and the writer only inserts the finished entries. The
newest events are not yet indexed, so queries scan their rows.
"""

from typing import Literal

from feedmesh.actors.runtime import Row, Statement
from feedmesh.actors.store.audit.selection import AuditSelection
from feedmesh.actors.store.store import Store

# Small enough to scan one bucket's events quickly, yet ten million events need only about 1,200 buckets.
BUCKET_SIZE = 8192

# An index key is this prefix followed by the column's value. The most selective columns come first.
_KEY_PREFIXES = {"task_id": "t", "session_id": "s", "data_field": "f", "agent_id": "a"}

# `OR FAIL` avoids a statement journal for each row. Any failure rolls back the whole transaction anyway.
_ADD_SQL = """
    INSERT OR FAIL INTO audit_index VALUES (?1, ?2, ?3, ?4, ?5)
    ON CONFLICT DO UPDATE SET count = count + ?4, offsets = rtrim(offsets, ']') || ',' || ltrim(?5, '[')
"""
_REMOVE_SQL = """
    UPDATE OR FAIL audit_index SET count = count - ?4, offsets = (
        SELECT json_group_array(value) FROM json_each(offsets) WHERE value NOT IN (SELECT value FROM json_each(?5))
    ) WHERE (key, bucket, shape) = (?1, ?2, ?3)
"""


def get_bucket_remainder(position: int) -> range:
    return range(position, (position // BUCKET_SIZE + 1) * BUCKET_SIZE)


async def build_addition(store: Store, positions: range) -> Statement:
    return Statement(_ADD_SQL, await _compute_entries(store, positions))


async def build_removal(store: Store, positions: range) -> Statement:
    return Statement(_REMOVE_SQL, await _compute_entries(store, positions))


async def _compute_entries(store: Store, positions: range) -> list[Row]:
    common_sql = (
        "seq / ?3, shape, count(*), json_group_array(seq % ?3) FROM audit WHERE seq >= ?1 AND seq < ?2"
    )
    queries = [f"SELECT '', {common_sql} GROUP BY 2, 3"]
    for column, prefix in _KEY_PREFIXES.items():
        queries.append(
            f"SELECT '{prefix}' || {column}, {common_sql} AND {column} != '' GROUP BY {column}, 2, 3"
        )
    return await store.read(" UNION ALL ".join(queries), positions.start, positions.stop, BUCKET_SIZE)


def build_entry_query(selection: AuditSelection, purpose: Literal["lists", "counts"]) -> str:
    """Return a query for the `bucket, shape, count, offsets` of the selected events, ignoring time filters.

    Bind `selection.keys` to `?1`, `?2` and so on.
    """
    parameter_numbers = {column: number for number, column in enumerate(selection.ids, 1)}
    keys = [
        f"'{prefix}' || ?{parameter_numbers[column]}"
        for column, prefix in _KEY_PREFIXES.items()
        if column in parameter_numbers
    ]
    if not keys:
        return f"""
            SELECT bucket, shape, count,
                (SELECT offsets FROM audit_index WHERE (key, bucket, shape) = ('', it.bucket, it.shape)) AS offsets
            FROM audit_index AS it INDEXED BY audit_index_for_{purpose}
            WHERE key = '' AND {selection.shape_condition}
        """
    if len(keys) == 1:
        return f"SELECT * FROM audit_index WHERE key = {keys[0]} AND {selection.shape_condition}"
    # Scan the first key's entries, join the other keys' entries on (bucket, shape), and intersect the offsets.
    aliases = [f"entry{number}" for number in range(len(keys))]
    joins = "".join(f" CROSS JOIN audit_index AS {alias} USING (bucket, shape)" for alias in aliases[1:])
    intersection = " INTERSECT ".join(f"SELECT value FROM json_each({alias}.offsets)" for alias in aliases)
    return f"""
        SELECT bucket, shape,
            (SELECT count(*) FROM ({intersection})) AS count,
            (SELECT json_group_array(value) FROM ({intersection})) AS offsets
        FROM audit_index AS {aliases[0]}{joins}
        WHERE {" AND ".join(map("{}.key = {}".format, aliases, keys, strict=True))} AND {selection.shape_condition}
    """


def build_range_condition(start: str, stop: str) -> str:
    """Return an SQL condition that an entry's bucket overlaps the positions `start` to `stop` (exclusive)."""
    return f"bucket BETWEEN {start} / {BUCKET_SIZE} AND ({stop} - 1) / {BUCKET_SIZE}"


def build_position_expression() -> str:
    """Return the SQL for an event's position, in a query that joins an entry with `json_each(offsets)`."""
    return f"(bucket * {BUCKET_SIZE} + value)"


def split_ranges(ranges: list[range], indexed_below: int) -> tuple[list[range], list[range]]:
    """Split `ranges` at `indexed_below`, and return the indexed and the unindexed parts."""
    indexed_ranges = [
        range(part.start, min(part.stop, indexed_below)) for part in ranges if part.start < indexed_below
    ]
    unindexed_ranges = [
        range(max(part.start, indexed_below), part.stop) for part in ranges if part.stop > indexed_below
    ]
    return indexed_ranges, unindexed_ranges
