"""Indexes over an append-only list of envelopes. Each returns offsets into that list.

They are updated lazily, on lookup, so they add no cost to publishing, and a node that is never queried never
builds them.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence

from feedmesh.actors.events.envelope import Envelope


class KeyIndex[Key: Hashable]:
    """Maps each value of the function `key` to the offsets of the envelopes that have that value."""

    def __init__(self, envelopes: Sequence[Envelope], key: Callable[[Envelope], Key]) -> None:
        self._envelopes = envelopes
        self._key = key
        self._offsets: defaultdict[Key, list[int]] = defaultdict(list)
        self.indexed_count = 0

    def get_offsets(self) -> Mapping[Key, Sequence[int]]:
        """Index any new envelopes, and return the ascending offsets for each key."""
        self.index_envelopes(len(self._envelopes))
        return self._offsets

    def index_envelopes(self, max_count: int) -> None:
        envelopes = self._envelopes[self.indexed_count : self.indexed_count + max_count]
        for offset, key in enumerate(map(self._key, envelopes), self.indexed_count):
            self._offsets[key].append(offset)
        self.indexed_count += len(envelopes)


class IdIndex:
    """Maps each id to the offset of its newest envelope. It has no lists for the garbage collector to scan."""

    def __init__(self, envelopes: Sequence[Envelope]) -> None:
        self._envelopes = envelopes
        self._offsets: dict[str, int] = {}
        self.indexed_count = 0

    def find_offset(self, event_id: str) -> int | None:
        self.index_envelopes(len(self._envelopes))
        return self._offsets.get(event_id)

    def index_envelopes(self, max_count: int) -> None:
        envelopes = self._envelopes[self.indexed_count : self.indexed_count + max_count]
        self._offsets.update((e.id, offset) for offset, e in enumerate(envelopes, self.indexed_count))
        self.indexed_count += len(envelopes)


class TimeIndex:
    """Finds envelopes by timestamp. Bus order differs from time order: events arrive late and clocks skew."""

    def __init__(self, envelopes: Sequence[Envelope]) -> None:
        self._envelopes = envelopes
        self._max_timestamps: list[str] = []  # at each offset, the maximum timestamp so far
        self._out_of_order_offsets: list[int] = []  # offsets whose timestamp is below that maximum

    @property
    def indexed_count(self) -> int:
        return len(self._max_timestamps)

    def index_envelopes(self, max_count: int) -> None:
        max_timestamp = self._max_timestamps[-1] if self._max_timestamps else ""
        start = self.indexed_count
        for offset, envelope in enumerate(self._envelopes[start : start + max_count], start):
            if envelope.at < max_timestamp:
                self._out_of_order_offsets.append(offset)
            else:
                max_timestamp = envelope.at
            self._max_timestamps.append(max_timestamp)

    def get_offsets_after(self, at: str) -> tuple[int, list[int]]:
        """Return the first offset with a timestamp > `at`, and later offsets with a timestamp <= `at`."""
        self.index_envelopes(len(self._envelopes))
        start = bisect_right(self._max_timestamps, at)
        candidates = self._out_of_order_offsets[bisect_left(self._out_of_order_offsets, start) :]
        return start, [offset for offset in candidates if self._envelopes[offset].at <= at]
