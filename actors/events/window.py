"""A bounded window of the newest events, with indexes so that a search need not scan all of them."""

from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import trio

from feedmesh.actors.events.data_size import estimate_data_bytes
from feedmesh.actors.events.envelope import Envelope
from feedmesh.actors.events.evictions import EvictionTimes, EvictionTracker
from feedmesh.actors.events.filters import EventBatch, Filter, FilterKey, get_filter_key
from feedmesh.actors.events.gaps import UpstreamGaps
from feedmesh.actors.events.indexes import IdIndex, KeyIndex, TimeIndex
from feedmesh.transport.budget import Reservation

# The limit on the memory of a window's `data` objects, which can be a thousand times the size of the rest of
# an envelope. It fits the default 1,000 events with 16 KiB of text each, and grows with a larger ring.
MIN_DATA_LIMIT_BYTES = 20 * 1024 * 1024
_DATA_BYTES_PER_EVENT = 2048
# Above this, `data` is also evicted while the node's memory budget has no room for it.
_GUARANTEED_DATA_BYTES = 1024 * 1024

# Indexing this many events blocks the event loop for a few milliseconds.
_EVENTS_PER_INDEX_STEP = 5000
# So does sorting this many matches.
MAX_UNSTEPPED_EVENTS = 20_000

_get_data = attrgetter("data")


class Window:
    """Retains the newest `size` events, or fewer if their `data` is large, and records what it evicts."""

    def __init__(self, node: str, size: int) -> None:
        self._node = node
        self._size = size
        self.reservation: Reservation | None = None  # for `data`
        self.evictions = EvictionTracker()
        self.eviction_times = EvictionTimes()
        self._timed_offset = 0  # `eviction_times` is updated lazily, and has the events before this offset
        self._envelopes: list[Envelope] = []
        self._positions: list[int] = []
        self._filter_keys: list[FilterKey] = []
        self._columns = EventBatch(self._envelopes, self._positions, self._filter_keys)
        # Eviction only advances this offset. The lists are compacted in amortized constant time.
        self._oldest_offset = 0
        self._data_sizes: deque[tuple[int, int]] = deque()  # (position, bytes) of retained events with `data`
        self._data_bytes = 0
        self._evicted_data_bytes = 0  # still in memory until the next compaction
        self._reset_indexes()

    def _reset_indexes(self) -> None:
        self._by_id = IdIndex(self._envelopes)
        self._by_root: KeyIndex[str] = KeyIndex(self._envelopes, attrgetter("root_id"))
        self._by_filter_key = KeyIndex(self._envelopes, get_filter_key)
        self._by_time = TimeIndex(self._envelopes)

    def __len__(self) -> int:
        return len(self._envelopes) - self._oldest_offset

    def extend(self, batch: EventBatch) -> None:
        self._envelopes += batch.envelopes
        self._positions += batch.positions
        self._filter_keys += batch.filter_keys
        if any(map(_get_data, batch.envelopes)):
            for position, data in zip(batch.positions, map(_get_data, batch.envelopes), strict=True):
                if data:
                    data_bytes = estimate_data_bytes(data)
                    self._data_sizes.append((position, data_bytes))
                    self._data_bytes += data_bytes
        if len(self._envelopes) > self._size or self._data_sizes:
            self.resize(self._size)

    def resize(self, size: int) -> None:
        self._size = size
        data_limit = max(MIN_DATA_LIMIT_BYTES, size * _DATA_BYTES_PER_EVENT)
        # A larger ring's memory is outside the budget, which is for default settings.
        reservation = self.reservation if data_limit == MIN_DATA_LIMIT_BYTES else None
        if reservation and self._data_sizes:
            share_bytes = (reservation.size + reservation.budget.free_bytes) // 2
            data_limit = min(data_limit, max(_GUARANTEED_DATA_BYTES, share_bytes))
        self._evict_events(size, data_limit)
        if self.reservation:
            self.reservation.set_size(self._data_bytes + self._evicted_data_bytes if reservation else 0)

    def _evict_events(self, size: int, data_limit: int) -> None:
        oldest_offset = max(len(self._envelopes) - size, self._oldest_offset)
        while self._data_sizes and (
            self._data_bytes > data_limit or self._data_sizes[0][0] < self._positions[oldest_offset]
        ):
            position, data_bytes = self._data_sizes.popleft()
            self._data_bytes -= data_bytes
            self._evicted_data_bytes += data_bytes
            oldest_offset = max(oldest_offset, self._get_offset_after(position))
        if oldest_offset <= self._oldest_offset:
            return
        self.evictions.record_evictions(
            self._filter_keys[self._oldest_offset : oldest_offset],
            self._positions[self._oldest_offset : oldest_offset],
        )
        self._oldest_offset = oldest_offset
        if oldest_offset > size // 4 + 16 or self._evicted_data_bytes > data_limit // 4:
            self._record_eviction_times()
            del (
                self._envelopes[:oldest_offset],
                self._positions[:oldest_offset],
                self._filter_keys[:oldest_offset],
            )
            self._oldest_offset = self._timed_offset = self._evicted_data_bytes = 0
            self._reset_indexes()
        elif oldest_offset - self._timed_offset > _EVENTS_PER_INDEX_STEP:
            self._record_eviction_times()

    async def update_indexes(self, event_filter: Filter, *, by_id: bool, by_time: bool) -> None:
        """Build the indexes that a query needs in steps, so that a large window does not block the loop."""
        # The step count is bounded, since a compaction in between restarts the work.
        for _ in range(8 * (len(self._envelopes) // _EVENTS_PER_INDEX_STEP)):
            indexes: list[tuple[IdIndex | TimeIndex | KeyIndex[Any], bool]] = [
                (self._by_id, by_id),
                (self._by_time, by_time),
                (self._by_root, event_filter.root is not None),
                (self._by_filter_key, event_filter.root is None and event_filter != Filter()),
            ]
            for index, is_needed in indexes:
                if is_needed and len(self._envelopes) - index.indexed_count > _EVENTS_PER_INDEX_STEP:
                    index.index_envelopes(_EVENTS_PER_INDEX_STEP)
                    break
            else:
                return
            await trio.lowlevel.checkpoint()

    def find_position(self, event_id: str) -> int | None:
        offset = self._by_id.find_offset(event_id)
        return self._positions[offset] if offset is not None and offset >= self._oldest_offset else None

    def has_evicted_after(self, position: int, event_filter: Filter) -> bool:
        """Return whether a match or an upstream gap after `position` may have been evicted."""
        may_match_key = UpstreamGaps(self._node, event_filter).may_match_key
        return self.evictions.has_match_after(position, may_match_key, event_filter.skip)

    def has_evicted_since(self, at: str, event_filter: Filter) -> bool:
        """Like `has_evicted_after`, for the events whose timestamp is later than `at`."""
        self._record_eviction_times()
        return self.eviction_times.has_match_after(at, UpstreamGaps(self._node, event_filter).may_match_key)

    def find_last_evicted_time(self, predicate: Callable[[FilterKey], bool]) -> str:
        """Return the latest timestamp of an evicted event whose key satisfies `predicate`, or ""."""
        self._record_eviction_times()
        return self.eviction_times.find_last_match(predicate)

    def _record_eviction_times(self) -> None:
        evicted = slice(self._timed_offset, self._oldest_offset)
        self.eviction_times.record_evictions(
            self._filter_keys[evicted], [event.at for event in self._envelopes[evicted]]
        )
        self._timed_offset = self._oldest_offset

    def get_events_after(self, position: int, limit: int) -> EventBatch:
        """Return the first `limit` retained events after `position`."""
        start = self._get_offset_after(position)
        return self._columns[start : start + limit]

    def get_events_until(self, position: int, limit: int) -> EventBatch:
        """Return the last `limit` retained events up to `position`."""
        end = self._get_offset_after(position)
        return self._columns[max(self._oldest_offset, end - limit) : end]

    def search_events(
        self, event_filter: Filter, position: int = 0, at: str | None = None, limit: int | None = None
    ) -> tuple[EventBatch, int]:
        """Return the newest `limit` matches after `position` and `at`, and the count of older matches."""
        start = self._get_offset_after(position)
        too_early: set[int] = set()
        if at is not None:
            time_start, out_of_order = self._by_time.get_offsets_after(at)
            start = max(start, time_start)
            too_early = {o for o in out_of_order if o >= start and self._matches_filter(o, event_filter)}
        limit = limit or len(self._envelopes)
        found: list[int] = []
        match_count = -len(too_early)
        for offsets in self._get_candidate_offsets(event_filter):
            first = bisect_left(offsets, start)
            match_count += len(offsets) - first
            found += offsets[max(first, len(offsets) - limit - len(too_early)) :]
        found = sorted(set(found) - too_early if too_early else found)[-limit:]
        return self._get_events_at(found), match_count - len(found)

    async def search_in_steps(
        self, event_filter: Filter, position: int, at: str | None, limit: int | None
    ) -> tuple[EventBatch, int]:
        """`search_events` on the events that are retained now, with checkpoints if many of them match."""
        newest, older_count = self.search_events(event_filter, position, at, 1)
        if older_count < MAX_UNSTEPPED_EVENTS:
            return self.search_events(event_filter, position, at, limit)
        omitted_count = skip_count = max(0, older_count + 1 - limit) if limit else 0
        events = self._columns[self._get_offset_after(position) : self._get_offset_after(newest.positions[0])]
        envelopes, positions, filter_keys = list[Envelope](), list[int](), list[FilterKey]()
        for start in range(0, len(events), _EVENTS_PER_INDEX_STEP):
            await trio.lowlevel.checkpoint()
            matches = events[start : start + _EVENTS_PER_INDEX_STEP].select_matching(event_filter)
            if at is not None:
                matches = matches.select_by_mask([event.at > at for event in matches.envelopes])
            matches, skip_count = matches[skip_count:], max(0, skip_count - len(matches))
            envelopes += matches.envelopes
            positions += matches.positions
            filter_keys += matches.filter_keys
        return EventBatch(envelopes, positions, filter_keys), omitted_count

    def _get_offset_after(self, position: int) -> int:
        return bisect_right(self._positions, position, self._oldest_offset)

    def _matches_filter(self, offset: int, event_filter: Filter) -> bool:
        root_id = self._envelopes[offset].root_id
        return event_filter.matches_key(self._filter_keys[offset]) and event_filter.root in (None, root_id)

    def _get_candidate_offsets(self, event_filter: Filter) -> list[Sequence[int]]:
        """Return ascending lists of offsets that together contain every match of `event_filter`."""
        if event_filter == Filter():
            return [range(len(self._envelopes))]
        if event_filter.root is not None:
            root_offsets = self._by_root.get_offsets().get(event_filter.root, ())
            return [[offset for offset in root_offsets if self._matches_filter(offset, event_filter)]]
        return [
            offsets
            for filter_key, offsets in self._by_filter_key.get_offsets().items()
            if event_filter.matches_key(filter_key)
        ]

    def _get_events_at(self, offsets: list[int]) -> EventBatch:
        if offsets and offsets[-1] - offsets[0] == len(offsets) - 1:
            return self._columns[offsets[0] : offsets[-1] + 1]
        return EventBatch(
            [self._envelopes[o] for o in offsets],
            [self._positions[o] for o in offsets],
            [self._filter_keys[o] for o in offsets],
        )
