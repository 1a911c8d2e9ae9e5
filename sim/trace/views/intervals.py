"""Operations on sets of time intervals, represented as sorted lists of disjoint `(start, end)` pairs."""

import math
from bisect import bisect_right
from collections.abc import Collection, Iterable, Sequence

Interval = tuple[float, float]


def merge_intervals(intervals: Iterable[Interval]) -> list[Interval]:
    result: list[Interval] = []
    for start, end in sorted(intervals):
        if result and start <= result[-1][1]:
            result[-1] = (result[-1][0], max(result[-1][1], end))
        else:
            result.append((start, end))
    return result


def find_overlaps(intervals: Collection[Interval], min_count: int) -> list[Interval]:
    """Return the times that at least `min_count` of `intervals` cover. Those may overlap, in any order."""
    starts, ends = (sorted(interval[side] for interval in intervals) for side in (0, 1))
    # Between the nth end and the start that is `min_count - 1` later, that many have started and not ended.
    pairs = zip(starts[min_count - 1 :], ends, strict=False)
    return merge_intervals((start, end) for start, end in pairs if start <= end)


def has_overlap(intervals: Sequence[Interval], start: float, end: float) -> bool:
    """Return whether any of `intervals` intersects `[start, end]`. A shared endpoint counts."""
    index = bisect_right(intervals, (end, math.inf))
    return index > 0 and intervals[index - 1][1] >= start


def find_free_intervals(intervals: Sequence[Interval], start: float, end: float) -> list[Interval]:
    """Return the parts of `[start, end]` that `intervals` do not cover."""
    free = []
    for index in range(max(0, bisect_right(intervals, (start, math.inf)) - 1), len(intervals)):
        busy_start, busy_end = intervals[index]
        if busy_start >= end:
            break
        if busy_start > start:
            free.append((start, busy_start))
        start = max(start, busy_end)
    return [*free, (start, end)] if start < end else free
