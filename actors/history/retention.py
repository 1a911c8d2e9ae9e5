"""Deletes the oldest pages when they are older than `retention`, or the history is larger than `maxSize`."""

from collections.abc import Callable

import msgspec
import trio

from feedmesh.actors.events.timestamps import format_timestamp
from feedmesh.actors.history.catalog import Catalog, EvictionSummary
from feedmesh.actors.history.pages import SEGMENT_BITS
from feedmesh.actors.runtime import Runtime, Statement
from feedmesh.actors.settings.types import HistorySettings
from feedmesh.actors.store.retry import retry_on_store_error
from feedmesh.actors.store.store import Store, build_statement

# The node's own events may fill this share of `maxSize`, and its peers' get what those leave. So peers' traffic
# never evicts an own event, and own events never evict all of the peers'.
OWN_SHARE = 0.75

# Eviction by size goes this far below the limit, so that it does not run after every commit.
_TARGET_RATIO = 0.98

# One transaction deletes at most this much, so that it delays other commits little and needs little free space.
_MAX_STEP_PAGES = 1000
_MAX_STEP_BYTES = 1024 * 1024

# Events expire at most this late, or a tenth of `retention` if that is less.
_MAX_CHECK_INTERVAL_S = 600
_MIN_CHECK_INTERVAL_S = 0.1

# Boots with no stored event are kept too, so that a reader that had read all of one resumes with no gap.
_MAX_EMPTY_BOOTS = 1000

_EVICTED_PAGES = "SELECT page FROM history_pages WHERE page > ?1 AND page <= ?2 AND is_own = ?3"
_IN_SEGMENTS = f"segment BETWEEN ?1 >> {SEGMENT_BITS} AND ?2 >> {SEGMENT_BITS}"


class Retention:
    """Evicts pages in small transactions. Readers learn of each eviction before its pages are deleted."""

    def __init__(
        self, store: Store, runtime: Runtime, catalog: Catalog, get_limits: Callable[[], HistorySettings]
    ) -> None:
        self._store = store
        self._runtime = runtime
        self._catalog = catalog
        self._get_limits = get_limits
        self._sleep_scope = trio.CancelScope()
        self._deleted_positions: dict[bool, int] = {}  # behind the catalog's while a delete is failing

    async def run(self) -> None:
        self._deleted_positions = {is_own: it.position for is_own, it in self._catalog.evictions.items()}
        while True:
            self._sleep_scope = trio.CancelScope()
            while await retry_on_store_error(self._evict_step, "the history's retention", self._runtime.log):
                pass
            interval_s = min(self._get_limits().retention_s / 10, _MAX_CHECK_INTERVAL_S)
            with self._sleep_scope:
                await self._runtime.sleep(max(interval_s, _MIN_CHECK_INTERVAL_S))

    def request_check(self) -> None:
        self._sleep_scope.cancel()

    def check_size(self) -> None:
        """Start an eviction if the history exceeds its size limit."""
        if self._get_excess_bytes(is_own=True) > 0 or self._get_excess_bytes(is_own=False) > 0:
            self.request_check()

    def _get_excess_bytes(self, *, is_own: bool, ratio: float = 1) -> float:
        max_bytes, stored_bytes = self._get_limits().max_size_bytes, self._catalog.stored_bytes
        own_limit = max_bytes * OWN_SHARE
        limit = own_limit if is_own else max_bytes - min(stored_bytes[True], own_limit)
        return stored_bytes[is_own] - limit * ratio

    async def _evict_step(self) -> bool:
        """Delete the oldest pages that exceed a limit. Return whether there were any."""
        catalog = self._catalog
        summaries, freed_bytes, statements = {}, {}, []
        for is_own in True, False:
            start = self._deleted_positions[is_own]
            end, freed_bytes[is_own], max_at = await self._select_pages(start, is_own=is_own)
            summary = catalog.evictions[is_own]
            summaries[is_own] = EvictionSummary(end, max(max_at, summary.max_at), summary.tracker.copy())
            if freed_bytes[is_own]:
                await self._record_keys(summaries[is_own], (start, end, is_own))
                statements += _build_delete_statements((start, end, is_own))
        if not statements:
            return False
        catalog.evictions = summaries
        start_position = min(summary.position for summary in summaries.values())
        expired_boots = [
            record.boot
            for record, successor in zip(catalog.boots[:-_MAX_EMPTY_BOOTS], catalog.boots[1:], strict=False)
            if successor.base_position <= start_position
        ]
        await self._store.write(
            *statements,
            Statement("DELETE FROM history_boots WHERE boot = ?", [(boot,) for boot in expired_boots]),
            Statement(
                "REPLACE INTO history_evictions VALUES (?, ?)",
                [(is_own, msgspec.msgpack.encode(summary)) for is_own, summary in summaries.items()],
            ),
        )
        catalog.set_boots(catalog.boots[len(expired_boots) :])
        for is_own, summary in summaries.items():
            catalog.stored_bytes[is_own] -= freed_bytes[is_own]
            self._deleted_positions[is_own] = summary.position
        return True

    async def _select_pages(self, start: int, *, is_own: bool) -> tuple[int, int, str]:
        """Return the position before the first page to keep, and the size and newest time of those before it."""
        catalog = self._catalog
        stored_position = catalog.stored_position
        if not catalog.stored_bytes[is_own]:
            return stored_position, 0, ""
        excess_bytes = self._get_excess_bytes(is_own=is_own, ratio=_TARGET_RATIO)
        if self._get_excess_bytes(is_own=is_own) <= 0:
            excess_bytes = 0
        expiry_ms = self._runtime.get_time_ms() - round(self._get_limits().retention_s * 1000)
        expiry_time = format_timestamp(expiry_ms)
        rows = await self._store.read(
            f"""SELECT base_position, page, stored_bytes, stored_at, p.max_at
            FROM history_segments s CROSS JOIN history_pages p
            WHERE s.segment >= ?1 >> {SEGMENT_BITS} AND iif(?3, s.own_bytes, s.peer_bytes) > 0 AND p.is_own = ?3
            AND p.page > max(?1, (s.segment << {SEGMENT_BITS}) - 1)
            AND p.page <= min(?2, ((s.segment + 1) << {SEGMENT_BITS}) - 1)
            ORDER BY s.segment, p.page LIMIT {_MAX_STEP_PAGES + 1}""",
            *(start, stored_position, is_own),
        )
        freed_bytes, newest_at = 0, ""
        for count, (base_position, page, size, stored_at, max_at) in enumerate(rows):
            is_due = (
                freed_bytes < excess_bytes
                or stored_at <= expiry_time
                or page <= catalog.evictions[is_own].position
            )
            if not is_due or count == _MAX_STEP_PAGES or freed_bytes >= _MAX_STEP_BYTES:
                return base_position, freed_bytes, newest_at
            freed_bytes, newest_at = freed_bytes + size, max(newest_at, max_at)
        return stored_position, freed_bytes, newest_at

    async def _record_keys(self, summary: EvictionSummary, page_range: tuple[int, int, bool]) -> None:
        rows = await self._store.read(
            f"""SELECT kind, type, agent_id, node, max(position) AS position FROM history_keys
            WHERE page IN ({_EVICTED_PAGES}) GROUP BY 1, 2, 3, 4
            UNION ALL SELECT NULL, NULL, NULL, NULL, page FROM history_pages
            WHERE page IN ({_EVICTED_PAGES}) AND body IS NULL ORDER BY position""",
            *page_range,
        )
        if keyed_rows := [row for row in rows if row[0] is not None]:
            summary.tracker.record_evictions([row[:4] for row in keyed_rows], [row[4] for row in keyed_rows])
        for row in rows:
            if row[0] is None:
                summary.tracker.record_unknown_evictions(row[4])


def _build_delete_statements(page_range: tuple[int, int, bool]) -> list[Statement]:
    size_column = "own_bytes" if page_range[2] else "peer_bytes"
    return [
        build_statement(f"DELETE FROM history_keys WHERE page IN ({_EVICTED_PAGES})", *page_range),
        build_statement(
            f"DELETE FROM history_terms WHERE {_IN_SEGMENTS} AND page IN ({_EVICTED_PAGES})", *page_range
        ),
        build_statement(
            f"""UPDATE history_segments SET {size_column} = {size_column} - (
                SELECT total(stored_bytes) FROM history_pages WHERE is_own = ?3
                AND page > max(?1, (segment << {SEGMENT_BITS}) - 1)
                AND page <= min(?2, ((segment + 1) << {SEGMENT_BITS}) - 1)
            ) WHERE {_IN_SEGMENTS}""",
            *page_range,
        ),
        build_statement(
            f"""DELETE FROM history_segment_keys WHERE is_own = ?3
            AND segment IN (SELECT segment FROM history_segments WHERE {_IN_SEGMENTS} AND {size_column} <= 0)""",
            *page_range,
        ),
        build_statement(
            f"DELETE FROM history_segments WHERE {_IN_SEGMENTS} AND own_bytes + peer_bytes <= 0",
            *page_range[:2],
        ),
        build_statement(f"DELETE FROM history_pages WHERE page IN ({_EVICTED_PAGES})", *page_range),
    ]
