"""Fills the ring with the newest stored events, at boot."""

from collections import deque
from itertools import batched

from feedmesh.actors.events.data_size import estimate_data_bytes
from feedmesh.actors.events.filters import EventBatch
from feedmesh.actors.events.window import MIN_DATA_LIMIT_BYTES, Window
from feedmesh.actors.history.pages import GAP_TERM, SEGMENT_BITS
from feedmesh.actors.history.reader import MAX_STEP_BYTES
from feedmesh.actors.history.search import PageSearch
from feedmesh.actors.ring import Ring
from feedmesh.actors.store.store import Store

# A larger ring is reloaded in part, so that a boot stays fast. Its older events are read from disk.
_MAX_RELOADED_EVENTS = 100_000
_MAX_RELOADED_PAGES = 10_000
# Each peer's last gap is looked for in this many of the newest pages that have a gap, which bounds the boot time.
_MAX_RELOADED_GAP_PAGES = 100


async def reload_ring(ring: Ring, ring_size: int, store: Store, search: PageSearch) -> None:
    ring.position = ring.base_position = search.catalog.stored_position
    if ring.position:
        await _reload_window(ring.shared, ring_size, store, search, is_own_only=False)
        await _reload_window(ring.own, ring_size, store, search, is_own_only=True)
        await _reload_gaps(ring, store, search)


async def _reload_gaps(ring: Ring, store: Store, search: PageSearch) -> None:
    rows = await store.read(
        """SELECT t.page FROM history_segments s CROSS JOIN history_terms t CROSS JOIN history_pages p
        WHERE t.segment = s.segment AND t.term = ? AND p.page = t.page AND p.is_own
        ORDER BY s.segment DESC, t.page DESC LIMIT ?""",
        *(GAP_TERM, _MAX_RELOADED_GAP_PAGES),
    )
    for pages in batched(sorted(page for (page,) in rows), 10, strict=False):
        for batch in filter(None, await search.load_pages(pages)):
            ring.record_gaps(batch)


async def _reload_window(
    window: Window, size: int, store: Store, search: PageSearch, *, is_own_only: bool
) -> None:
    """Load the newest pages. A window has no holes, so it starts after the last event that is missing."""
    catalog = search.catalog
    summaries = [catalog.evictions[True]] if is_own_only else catalog.evictions.values()
    start = max(summary.tracker.newest_position for summary in summaries)
    rows = deque(
        await store.read(
            f"""SELECT p.page, p.json_bytes FROM history_segments s CROSS JOIN history_pages p
            WHERE (NOT ?1 OR (s.own_bytes > 0 AND p.is_own))
            AND p.page > max(?2, (s.segment << {SEGMENT_BITS}) - 1) AND p.page < (s.segment + 1) << {SEGMENT_BITS}
            ORDER BY s.segment DESC, p.page DESC LIMIT ?3""",
            *(is_own_only, start, min(size, _MAX_RELOADED_PAGES) + 1),
        )
    )
    batches: list[EventBatch] = []  # newest first
    event_count = data_bytes = 0
    is_full = False
    while rows and not is_full:
        pages: list[int] = []
        json_bytes = 0
        while rows and json_bytes < MAX_STEP_BYTES:
            page, page_bytes = rows.popleft()
            pages.insert(0, page)
            json_bytes += page_bytes
        for page, batch in zip(reversed(pages), reversed(await search.load_pages(pages)), strict=True):
            is_full = event_count >= min(size, _MAX_RELOADED_EVENTS) or data_bytes > MIN_DATA_LIMIT_BYTES
            if batch is None or is_full or len(batches) == _MAX_RELOADED_PAGES:
                start, is_full = page, True
                break
            batches.append(batch)
            event_count += len(batch)
            data_bytes += sum(estimate_data_bytes(event.data) for event in batch.envelopes if event.data)
    window.evictions.record_unknown_evictions(start)
    if start:
        [(max_at,)] = await store.read("SELECT coalesce(max(max_at), '') FROM history_segments")
        window.eviction_times.unknown_at = max(str(max_at), *(summary.max_at for summary in summaries))
    window.extend(EventBatch.concatenate(batches[::-1]))
