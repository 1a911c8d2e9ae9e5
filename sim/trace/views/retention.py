"""Which of a node's events its history may have deleted, given `retention`, `maxSize` and its disk's faults."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate

import msgspec

from feedmesh.actors.events.envelope import Envelope
from feedmesh.actors.settings.types import HistorySettings
from feedmesh.sim.trace.views.storage import StorageHistory

# Own events and peers' events are evicted separately, and each may fill at least this share of `maxSize`.
_MIN_SHARE = 0.24
# Bounds on what one event adds to the database: twice its JSON, plus a page and index rows of its own.
_ROW_OVERHEAD_BYTES = 350
_MAX_EVENT_BYTES = 64 * 1024
# While commits fail, a node keeps 16 MiB in memory. That is at least this many events.
_MIN_UNCOMMITTED_EVENTS = 900


class RetentionModel:
    """An upper bound on the deleted prefix of a bus, under the tightest of `limits`."""

    def __init__(
        self,
        times: Sequence[float],
        events: Sequence[Envelope],
        limits: Sequence[HistorySettings],
        storage: StorageHistory,
        total_skew_s: float,
    ) -> None:
        self._times = times
        self._events = events
        self._budget_bytes = _MIN_SHARE * min(it.max_size_bytes for it in limits)
        # An event's age counts from before its commit, which a pause or a disk fault can prolong.
        delays = [*storage.pauses, *((fault.start, fault.end) for fault in storage.disk_faults)]
        self._retention_s = (
            min(it.retention_s for it in limits) - total_skew_s - sum(end - start for start, end in delays)
        )
        self._overflows = [
            (fault.start, end)
            for fault in storage.disk_faults
            if fault.is_failing
            and (end := bisect_right(times, fault.end)) - bisect_left(times, fault.start)
            > _MIN_UNCOMMITTED_EVENTS
        ]

    @cached_property
    def _offsets(self) -> list[int]:
        return [0, *accumulate(2 * len(msgspec.json.encode(it)) + _ROW_OVERHEAD_BYTES for it in self._events)]

    def get_retained_from_index(self, t: float) -> int:
        """Return the bus index from which no limit can have deleted an event by `t`."""
        times = self._times
        count = bisect_right(times, t)
        index = min(count, bisect_right(times, t - self._retention_s))
        if count * _MAX_EVENT_BYTES > self._budget_bytes and (
            evicted_count := bisect_left(self._offsets, self._offsets[count] - self._budget_bytes)
        ):
            index = max(index, bisect_right(times, times[evicted_count - 1]))  # A page is evicted whole.
        return max([index, *(min(end, count) for start, end in self._overflows if start <= t)])
