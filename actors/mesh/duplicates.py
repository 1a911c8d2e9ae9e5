"""Detects frames that one stream repeats, as a faulty peer or proxy may."""

from collections.abc import Callable, Hashable

# A repeat is detected up to at least this many ids later. The cache then takes about 200 KB for each stream.
MIN_CACHED_IDS = 1024


class DuplicateFilter:
    """Caches the hashes of recent ids. Ids are opaque, so they are compared for equality only."""

    def __init__(self) -> None:
        self._current: set[int] = set()
        self._previous: set[int] = set()

    def drop_duplicates[T](self, items: list[T], get_id: Callable[[T], Hashable | None]) -> list[T]:
        """Return the `items` whose id is new, or `None`."""
        if len(self._current) >= MIN_CACHED_IDS:
            self._previous, self._current = self._current, set()
        hashes = set(map(hash, map(get_id, items)))
        if (
            len(hashes) == len(items)
            and hashes.isdisjoint(self._current)
            and hashes.isdisjoint(self._previous)
        ):
            self._current |= hashes
            return items
        new_items = []
        for item in items:
            key = hash(id_ := get_id(item))
            if id_ is None or (key not in self._current and key not in self._previous):
                self._current.add(key)
                new_items.append(item)
        return new_items
