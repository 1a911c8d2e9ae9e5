"""Lists the kinds and the publishers of all events that the node has, for menus."""

from collections.abc import Iterable
from heapq import nlargest
from operator import itemgetter

import trio
from msgspec import Struct

from feedmesh.actors.history.history import History
from feedmesh.actors.history.reader import MAX_STEP_EVENTS
from feedmesh.actors.history.search import MAX_QUERY_POSITIONS
from feedmesh.actors.ring import Ring
from feedmesh.actors.store.store import Store

# Publishers choose the names, so each list keeps only this many of the most recently used.
MAX_NAMES = 500


class EventNames(Struct, frozen=True):
    kinds: list[str]  # sorted
    nodes: list[str]


class NameIndex:
    """The position at which each kind and each node name was last stored. A request reads only newer pages."""

    def __init__(self, ring: Ring, history: History, store: Store) -> None:
        self._ring = ring
        self._history = history
        self._store = store
        self._lock = trio.Lock()
        self._indexed_position = 0
        self._positions_by_column: dict[str, dict[str, int]] = {"kind": {}, "node": {}}

    async def list_names(self) -> EventNames:
        """Raises `StoreError`."""
        async with self._lock:
            start_position = await self._index_stored_pages() if self._history.is_enabled else 0
            kinds, nodes = (
                {name: position for name, position in positions.items() if position > start_position}
                for positions in self._positions_by_column.values()
            )
            for window in self._ring.own, self._ring.shared:
                position, end_position = 0, self._ring.position
                while position < end_position and (
                    batch := window.get_events_after(position, MAX_STEP_EVENTS)
                ):
                    positions = dict(zip(batch.filter_keys, batch.positions, strict=True)).items()
                    kinds = _merge_names(kinds, ((key[0], it) for key, it in positions))
                    nodes = _merge_names(nodes, ((key[3], it) for key, it in positions))
                    position = batch.positions[-1]
                    await trio.lowlevel.checkpoint()
        return EventNames(sorted(kinds), sorted(nodes))

    async def _index_stored_pages(self) -> int:
        """Read the pages that were committed since the last call. Return the position before the oldest one."""
        catalog = self._history.catalog
        start_position = min(summary.position for summary in catalog.evictions.values())
        self._indexed_position = max(self._indexed_position, start_position)
        end_position = catalog.stored_position
        while self._indexed_position < end_position:
            step_end = min(end_position, self._indexed_position + MAX_QUERY_POSITIONS)
            for column, positions in self._positions_by_column.items():
                rows = await self._store.read(
                    f"""SELECT {column}, max(position) FROM history_keys WHERE page > ? AND page <= ?
                    GROUP BY 1 ORDER BY 2 DESC LIMIT {MAX_NAMES}""",
                    *(self._indexed_position, step_end),
                )
                self._positions_by_column[column] = _merge_names(
                    positions, ((str(it[0]), it[1]) for it in rows)
                )
            self._indexed_position = step_end
        return start_position


def _merge_names(positions: dict[str, int], updates: Iterable[tuple[str, int]]) -> dict[str, int]:
    """Return the `MAX_NAMES` names with the highest positions."""
    merged = dict(sorted([*positions.items(), *updates], key=itemgetter(1)))
    return dict(nlargest(MAX_NAMES, merged.items(), key=itemgetter(1)))
