"""The query that counts events exactly, without scanning them all.

It sums the index's precomputed counts for the buckets that lie entirely within the ranges. It counts
individual events only in partially covered buckets, and at positions that are not yet indexed.
"""

from itertools import pairwise

from feedmesh.actors.responses import Count
from feedmesh.actors.store.audit import index
from feedmesh.actors.store.audit.entries import ENUMS
from feedmesh.actors.store.audit.selection import EVENT_SHIFT, AuditSelection
from feedmesh.actors.store.store import Store


async def count_by_event(
    store: Store, selection: AuditSelection, ranges: list[range], indexed_below: int
) -> list[Count]:
    """Count the selected events in `ranges` by event name, largest count first."""
    indexed_ranges, unindexed_ranges = index.split_ranges(ranges, indexed_below)
    buckets, partial_ranges = _split_into_buckets(indexed_ranges)
    # A single statement reads one snapshot, even while expired events are being deleted.
    rows = await store.read(
        f"""WITH partial_ranges (start, stop) AS ({_build_values_clause(partial_ranges)}),
        unindexed_ranges (start, stop) AS ({_build_values_clause(unindexed_ranges)})
        SELECT shape >> {EVENT_SHIFT}, sum(count) FROM (
            SELECT shape, sum(count) AS count FROM ({index.build_entry_query(selection, "counts")})
            WHERE {_build_bucket_condition(buckets)} GROUP BY shape
            UNION ALL
            SELECT shape, (
                SELECT count(*) FROM json_each(offsets)
                WHERE {index.build_position_expression()} BETWEEN start AND stop - 1
            )
            FROM partial_ranges CROSS JOIN ({index.build_entry_query(selection, "lists")})
            WHERE {index.build_range_condition("start", "stop")}
            UNION ALL
            SELECT shape, 1 FROM unindexed_ranges CROSS JOIN audit
            WHERE seq >= start AND seq < stop AND {selection.row_condition}
        ) GROUP BY 1""",
        *selection.keys,
    )
    counts = [Count(ENUMS["event"][event], count) for event, count in rows if count]
    return sorted(counts, key=lambda entry: (-entry.count, entry.event))


def _split_into_buckets(ranges: list[range]) -> tuple[list[range], list[range]]:
    """Return the numbers of the buckets that `ranges` cover entirely, and the remaining positions."""
    size = index.BUCKET_SIZE
    buckets: list[range] = []
    partial_ranges: list[range] = []
    for part in ranges:
        if whole := range(-(-part.start // size), part.stop // size):
            buckets.append(whole)
            partial_ranges += range(part.start, whole.start * size), range(whole.stop * size, part.stop)
        else:
            partial_ranges.append(part)
    return buckets, partial_ranges


def _build_bucket_condition(buckets: list[range]) -> str:
    """Return an SQL condition that `bucket` is in one of the ranges in `buckets`.

    It lists the gaps between the ranges, which are rare. Listing the buckets instead could enumerate years of
    buckets that retention has deleted.
    """
    if not buckets:
        return "FALSE"
    gaps = (
        str(bucket)
        for previous, following in pairwise(buckets)
        for bucket in range(previous.stop, following.start)
    )
    return f"bucket BETWEEN {buckets[0].start} AND {buckets[-1][-1]} AND bucket NOT IN ({', '.join(gaps)})"


def _build_values_clause(ranges: list[range]) -> str:
    pairs = ", ".join(f"({numbers.start}, {numbers.stop})" for numbers in ranges if numbers)
    return f"VALUES {pairs}" if pairs else "SELECT 0, 0 WHERE FALSE"
