"""A summary of the events that a ring has evicted, used to decide whether a reader has a gap.

A reader at position P has lost an event if and only if an event after P that matches its filter was evicted.
The newest evicted position of each filter key decides that for any filter, however old P is.
"""

from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter

from msgspec import Struct

from feedmesh.actors.events.filters import FilterKey

# Publishers control the filter keys, so memory must be bounded. Beyond `MAX_FILTER_KEYS`, positions are
# tracked by event type, which is still exact for a follower's filter. Beyond `MAX_TYPES`, the remaining types
# share one position, which can report a false gap but never misses a real one.
MAX_FILTER_KEYS = 4096
MAX_TYPES = 1024


class EvictionTracker(Struct, array_like=True):
    """Tracks the newest evicted position for each filter key. The history stores these fields, in this order."""

    newest_position: int = 0
    _by_filter_key: dict[FilterKey, int] = {}
    _by_type: dict[str, int] = {}
    _overflow_position: int = 0

    def record_evictions(self, filter_keys: Sequence[FilterKey], positions: Sequence[int]) -> None:
        self.newest_position = max(self.newest_position, positions[-1])
        for filter_key, position in dict(zip(filter_keys, positions, strict=True)).items():
            _, type_, _, _ = filter_key
            if filter_key in self._by_filter_key or len(self._by_filter_key) < MAX_FILTER_KEYS:
                self._by_filter_key[filter_key] = position
            elif type_ in self._by_type or len(self._by_type) < MAX_TYPES:
                self._by_type[type_] = max(position, self._by_type.get(type_, 0))
            else:
                self._overflow_position = max(position, self._overflow_position)

    def record_unknown_evictions(self, position: int) -> None:
        """Record that events with any key may have been evicted, up to `position`."""
        self.newest_position = max(self.newest_position, position)
        self._overflow_position = max(self._overflow_position, position)

    def copy(self) -> EvictionTracker:
        return EvictionTracker(
            self.newest_position, dict(self._by_filter_key), dict(self._by_type), self._overflow_position
        )

    def has_match_after(
        self, position: int, predicate: Callable[[FilterKey], bool], skip: frozenset[str]
    ) -> bool:
        """Return whether an event after `position` whose key satisfies `predicate` may have been evicted.

        Events that are tracked only by type count unless their type is in `skip`.
        """
        return position < self.newest_position and (
            any(
                evicted_position > position and predicate(filter_key)
                for filter_key, evicted_position in self._by_filter_key.items()
            )
            or any(
                evicted_position > position and type_ not in skip
                for type_, evicted_position in self._by_type.items()
            )
            or self._overflow_position > position
        )


class EvictionTimes:
    """Tracks the latest evicted timestamp for each filter key, for queries by time."""

    def __init__(self) -> None:
        self.unknown_at = ""  # an event with any key may have been evicted, up to this timestamp
        self._by_filter_key: dict[FilterKey, str] = {}

    def record_evictions(self, filter_keys: Sequence[FilterKey], timestamps: list[str]) -> None:
        by_key = self._by_filter_key
        pairs: Iterable[tuple[FilterKey, str]] = zip(filter_keys, timestamps, strict=True)
        if timestamps != sorted(timestamps):
            pairs = sorted(pairs, key=itemgetter(1))
        for filter_key, at in dict(pairs).items():  # the last timestamp of each key
            if filter_key in by_key or len(by_key) < MAX_FILTER_KEYS:
                by_key[filter_key] = max(at, by_key.get(filter_key, ""))
            else:
                self.unknown_at = max(at, self.unknown_at)

    def has_match_after(self, at: str, predicate: Callable[[FilterKey], bool]) -> bool:
        return self.unknown_at > at or any(
            evicted_at > at and predicate(filter_key)
            for filter_key, evicted_at in self._by_filter_key.items()
        )

    def find_last_match(self, predicate: Callable[[FilterKey], bool]) -> str:
        return max([self.unknown_at, *(at for key, at in self._by_filter_key.items() if predicate(key))])
