"""Reads the events after a cursor, a page at a time: from the ring if it has them, and otherwise from disk."""

from bisect import bisect_right
from collections import deque

import trio
from msgspec import Struct

from feedmesh.actors.events.filters import EventBatch, Filter
from feedmesh.actors.events.gaps import UpstreamGaps
from feedmesh.actors.feed import Cursor, GapReason, StoredBoot, seek_cursor
from feedmesh.actors.history.catalog import Catalog, EvictionSummary
from feedmesh.actors.history.search import Candidate, PageSearch, TimeRange
from feedmesh.actors.ring import Ring

# One step examines at most about this many events or bytes, which takes a few milliseconds.
MAX_STEP_EVENTS = 2000
MAX_STEP_BYTES = 512 * 1024

Gaps = list[tuple[GapReason, Cursor]]


class HistoryPage(Struct, frozen=True):
    """One step of a reader. All of `batch` is from the boot of `cursor`, and follows `gaps`."""

    gaps: Gaps
    batch: EventBatch  # the matches, and the `feed:gap` events of the reader's upstream gaps
    cursor: Cursor  # the reader's cursor after this page


def _get_ring_start(ring: Ring, catalog: Catalog, event_filter: Filter) -> int:
    """Return the position after which `ring` has every event of this boot that `event_filter` can select."""
    return max(ring.get_window(event_filter).evictions.newest_position, catalog.boots[-1].base_position)


def find_expired_start(ring: Ring, catalog: Catalog, event_filter: Filter) -> Cursor | None:
    """Return the cursor before this boot's oldest event in `ring`, if retention has deleted that from disk."""
    position = _get_ring_start(ring, catalog, event_filter)
    return Cursor(ring.boot, position) if position < catalog.get_start_position(event_filter) else None


class HistoryReader:
    """One reader's cursor. It holds no events between calls, so a stalled reader costs little memory."""

    def __init__(
        self,
        ring: Ring,
        search: PageSearch | None,
        event_filter: Filter,
        cursor: Cursor,
        time_range: TimeRange,
    ) -> None:
        """With no `search`, the node has no history, and only the ring is read."""
        self.cursor = cursor  # The caller may set it back to a cursor within the last page.
        self.reads_expired_events = True  # those that retention has deleted, but the ring still has
        self._ring = ring
        self._search = search
        self._filter = event_filter
        self._time_range = time_range
        self.upstream_gaps = UpstreamGaps(ring.node, event_filter)
        self._may_match = self.upstream_gaps.may_match_key
        self._candidates: deque[Candidate] = deque()  # all pages in `_searched_positions` that may match
        self._searched_positions = range(0)
        self._searched_evictions: list[EvictionSummary] = []
        # For each `EvictionSummary`, how far its evictions have been reported, so that one loss is one gap.
        self._reported_positions = [0, 0]

    @property
    def is_at_end(self) -> bool:
        return self.cursor == self._ring.cursor

    async def wait_for_events(self) -> None:
        while self.is_at_end:
            await self._ring.append_waiters.park()

    async def read_page(self, limit: int = MAX_STEP_EVENTS) -> HistoryPage:
        """Return the next gaps and at most `limit` matches, possibly none. Raises `StoreError`."""
        await trio.lowlevel.checkpoint()
        return self.read_ring_page(limit) or await self.read_stored_page(limit)

    def read_ring_page(self, limit: int) -> HistoryPage | None:
        """Read the next page with no checkpoint, or return `None` if it has to be read from disk."""
        ring, cursor, event_filter = self._ring, self.cursor, self._filter
        window = ring.get_window(event_filter)
        gaps: Gaps = []
        if self._search is None:
            cursor, gaps = seek_cursor(
                cursor,
                ring.list_boots(event_filter),
                lambda cursor: window.has_evicted_after(cursor.position, event_filter),
            )
        elif cursor.boot == ring.boot:
            catalog = self._search.catalog
            cursor = Cursor(ring.boot, max(cursor.position, catalog.boots[-1].base_position))
            if window.evictions.has_match_after(cursor.position, self._may_match, event_filter.skip):
                return None
            if not self.reads_expired_events and any(
                summary.position > cursor.position for summary in catalog.get_evictions(event_filter)
            ):
                return None
        else:
            return None
        batch = window.get_events_after(cursor.position, MAX_STEP_EVENTS)
        end = Cursor(ring.boot, batch.positions[-1]) if len(batch) == MAX_STEP_EVENTS else ring.cursor
        return self._finish_page(gaps, batch, end, limit)

    async def read_stored_page(self, limit: int, max_bytes: int = MAX_STEP_BYTES) -> HistoryPage:
        """Read the next page from disk: about `max_bytes` of JSON, but at least one stored page."""
        search = self._search
        assert search is not None
        catalog = search.catalog
        previous_boot = self.cursor.boot
        gaps = self._seek_boot(catalog)
        # The ring may have what retention has deleted.
        if previous_boot != self.cursor.boot == self._ring.boot:
            return HistoryPage(gaps, EventBatch(), self.cursor)
        if gaps := gaps or self._seek_past_evictions(catalog):
            return HistoryPage(gaps, EventBatch(), self.cursor)
        stored = self._get_stored_boot(catalog, catalog.boot_indexes[self.cursor.boot])
        position, end_position = max(self.cursor.position, stored.evicted_position), stored.last_position
        if position >= end_position:
            return self._finish_page([], EventBatch(), Cursor(stored.boot, position), limit)

        evictions = catalog.get_evictions(self._filter)
        if position not in self._searched_positions or self._has_new_evictions(catalog, position):
            found, searched_position = await search.find_candidates(
                self._filter, self._time_range, position, self._ring.position
            )
            self._candidates, self._searched_evictions = deque(found), evictions
            self._searched_positions = range(position, searched_position)
        candidates, end_position = self._take_candidates(position, end_position, max_bytes)
        batches = await search.load_pages([it.last_position for it in candidates]) if candidates else []
        if self._has_new_evictions(catalog, position):  # Retention may have overtaken these queries.
            return HistoryPage([], EventBatch(), self.cursor)

        events: list[EventBatch] = []
        for candidate, batch in zip(candidates, batches, strict=True):
            if batch is None and events:
                end_position = candidate.base_position
                break
            if batch is None:
                self.cursor = Cursor(stored.boot, candidate.last_position)
                return HistoryPage([(GapReason.EVICTED, self.cursor)], EventBatch(), self.cursor)
            events.append(batch[max(0, position - candidate.base_position) :])
        batch, ring_start = EventBatch.concatenate(events), _get_ring_start(self._ring, catalog, self._filter)
        is_expired = self.reads_expired_events and any(it.position > ring_start for it in evictions)
        if is_expired and position < ring_start < end_position:
            # From there, the ring has more than the disk.
            batch, end_position = batch[: bisect_right(batch.positions, ring_start)], ring_start
        return self._finish_page([], batch, Cursor(stored.boot, end_position), limit)

    def _seek_boot(self, catalog: Catalog) -> Gaps:
        """Move the cursor from the end of a boot, or from an unknown boot, to the next stored one."""
        index = catalog.boot_indexes.get(self.cursor.boot)
        if index is None:
            successor = catalog.find_successor(self.cursor.boot)
            start = catalog.get_start_position(self._filter)
            is_stored = successor and successor.base_position >= start
            cursor = Cursor(successor.boot, 0) if successor and is_stored else catalog.get_cursor(start)
            self._resume_after_gap(catalog, 0, cursor)
            return [(GapReason.RESTARTED, self.cursor)]
        # Two boots at a time, so that a step takes constant time however many are stored.
        boots = [self._get_stored_boot(catalog, it) for it in range(index, len(catalog.boots))[:2]]
        self.cursor, gaps = seek_cursor(self.cursor, boots, lambda _: False)
        successor = catalog.boots[catalog.boot_indexes[self.cursor.boot]]
        return gaps if self._time_range.overlaps(successor.lost_after or "", successor.started_at) else []

    def _seek_past_evictions(self, catalog: Catalog) -> Gaps:
        """Report evicted matches once. Own and peers' pages are evicted apart, so some may follow the gap."""
        record = catalog.boots[catalog.boot_indexes[self.cursor.boot]]
        position = max(self.cursor.position, record.base_position)
        if not any(
            summary.tracker.has_match_after(max(position, reported), self._may_match, self._filter.skip)
            and self._time_range.overlaps("", summary.max_at)
            for summary, reported in zip(
                catalog.get_evictions(self._filter), self._reported_positions, strict=False
            )
        ):
            return []
        start = catalog.get_start_position(self._filter)
        self._resume_after_gap(
            catalog, position, catalog.get_cursor(start) if position < start else self.cursor
        )
        return [(GapReason.EVICTED, self.cursor)]

    def _resume_after_gap(self, catalog: Catalog, position: int, stored_cursor: Cursor) -> None:
        """Resume in the ring if it has expired events after `position`, and otherwise at `stored_cursor`."""
        if self.reads_expired_events and (start := find_expired_start(self._ring, catalog, self._filter)):
            # The gap does not cover those events: if the ring evicts one before it is read, that is a new gap.
            self.cursor = Cursor(self._ring.boot, max(position, start.position))
        else:
            self.cursor = stored_cursor
            self._reported_positions = [summary.position for summary in catalog.get_evictions(self._filter)]

    def _has_new_evictions(self, catalog: Catalog, position: int) -> bool:
        """Return whether pages after `position` were evicted since the last search began."""
        return any(
            current is not searched and current.position > position
            for current, searched in zip(
                catalog.get_evictions(self._filter), self._searched_evictions, strict=True
            )
        )

    def _get_stored_boot(self, catalog: Catalog, index: int) -> StoredBoot:
        record = catalog.boots[index]
        if record is catalog.boots[-1]:
            return StoredBoot(record.boot, record.base_position, self._ring.position)
        successor = catalog.boots[index + 1]
        return StoredBoot(
            record.boot, record.base_position, successor.base_position, successor.lost_after is None
        )

    def _take_candidates(
        self, position: int, end_position: int, max_bytes: int
    ) -> tuple[list[Candidate], int]:
        """Return the next candidates that fit in `max_bytes`, and the position up to which there are no others."""
        while self._candidates and self._candidates[0].last_position <= position:
            self._candidates.popleft()
        self._searched_positions = range(position, self._searched_positions.stop)
        candidates: list[Candidate] = []
        for candidate in self._candidates:
            max_bytes -= candidate.json_bytes
            if candidate.last_position > end_position:
                break
            if candidates and max_bytes < 0:
                return candidates, candidate.base_position
            candidates.append(candidate)
        return candidates, min(end_position, self._searched_positions.stop)

    def _finish_page(self, gaps: Gaps, batch: EventBatch, end: Cursor, limit: int) -> HistoryPage:
        batch = self.upstream_gaps.select_events(batch)
        if self._time_range != TimeRange():
            batch = batch.select_by_mask([self._time_range.overlaps(it.at, it.at) for it in batch.envelopes])
        if len(batch) > limit:
            batch = batch[:limit]
            end = Cursor(end.boot, batch.positions[-1])
        self.cursor = end
        return HistoryPage(gaps, batch, end)
