"""`History`: what the rest of the node uses to read stored events and to publish with a transaction."""

from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing

import trio
from msgspec.structs import replace

from feedmesh.actors import feed
from feedmesh.actors.events.bus import Bus
from feedmesh.actors.events.data_size import estimate_data_bytes
from feedmesh.actors.events.envelope import DraftFields, Envelope
from feedmesh.actors.events.filters import Filter
from feedmesh.actors.events.gaps import GAP_KIND, GAP_TYPE, UpstreamGaps, get_gap_peer, get_lost_nodes
from feedmesh.actors.events.timestamps import format_timestamp, normalize_timestamp
from feedmesh.actors.feed import Cursor
from feedmesh.actors.history.catalog import Catalog, build_boot_id, build_unstored_boot_id
from feedmesh.actors.history.reader import HistoryReader, find_expired_start
from feedmesh.actors.history.reload import reload_ring
from feedmesh.actors.history.retention import Retention
from feedmesh.actors.history.search import PageSearch, TimeRange
from feedmesh.actors.history.writer import FeedPositions, HistoryWriter, Publication
from feedmesh.actors.responses import HistoryRange
from feedmesh.actors.ring import Recent, Ring
from feedmesh.actors.runtime import Runtime, Statement, StoreError
from feedmesh.actors.settings import Settings
from feedmesh.actors.settings.types import HistorySettings
from feedmesh.actors.store.store import Store

DEFAULT_RANGE_LIMIT = 1000
# One response has at most this many stored events, and ends early once their `data` takes this much memory.
MAX_RANGE_LIMIT = 10_000
_MAX_RANGE_DATA_BYTES = 4 * 1024 * 1024

# Further requests wait, so that the decoded events of all responses take a bounded amount of memory.
_MAX_CONCURRENT_RANGES = 4

_ALL_TIMES = TimeRange()


class History:
    """A node's stored events. If `events.history` is off, the same methods read the ring."""

    def __init__(
        self,
        bus: Bus,
        ring: Ring,
        store: Store,
        runtime: Runtime,
        get_settings: Callable[[], Settings],
        positions: FeedPositions,
    ) -> None:
        settings = get_settings()
        self.is_enabled = settings.events.history_limits is not None
        self.catalog = catalog = Catalog(settings.node.name)
        self.writer = HistoryWriter(bus, store, runtime, catalog, positions)
        self.retention = Retention(
            store, runtime, catalog, lambda: get_settings().events.history_limits or HistorySettings()
        )
        self.writer.on_commit = self.retention.check_size
        self._bus = bus
        self._ring = ring
        self._store = store
        self._runtime = runtime
        self._search = PageSearch(store, catalog) if self.is_enabled else None
        self._range_limiter = trio.CapacityLimiter(_MAX_CONCURRENT_RANGES)
        self._started_at = ""

    async def start(self, nursery: trio.Nursery, ring_size: int) -> None:
        """Record this boot, reload the ring and start the history's tasks. Nothing may be published before."""
        self._started_at = format_timestamp(self._runtime.get_time_ms())
        if self._search is None:
            if self._store.initial_schema_version:
                await self.writer.mark_boot_unstored()
                self._ring.boot = await build_unstored_boot_id(self._store, self._ring.boot)
            return
        await self.catalog.load(self._store)
        self._ring.boot = build_boot_id(self._runtime.get_time_ms(), self._ring.boot)
        await self.writer.start_boot(self._ring.boot)
        await reload_ring(self._ring, ring_size, self._store, self._search)
        nursery.start_soon(self.writer.run)
        nursery.start_soon(self.retention.run)

    async def finish_boot(self) -> None:
        """Make a last attempt to commit the events that are only in memory."""
        if self.is_enabled:
            self.writer.request_retry()
            await self._bus.flush()
            await self.writer.finish_boot()

    # Cursors

    @property
    def cursor(self) -> Cursor:
        """The cursor after the newest dispatched event."""
        return self._ring.cursor

    @property
    def boot_cursor(self) -> Cursor:
        """The cursor before this boot's first event."""
        return Cursor(self._ring.boot, self._ring.base_position)

    @property
    def last_gaps(self) -> list[Envelope]:
        """The newest `feed:gap` about each peer."""
        return [event for _, event in self._ring.last_gaps.values()]

    @property
    def has_unstored_boots(self) -> bool:
        """Whether the node ran with no history before the oldest boot that it can read. Those events are gone."""
        if self.is_enabled:
            return bool(self.catalog.boots[0].follows_unstored_boot)
        return self._store.initial_schema_version > 0

    @property
    def last_restart_gap_at(self) -> str:
        """The time of the latest restart that may have lost events, or ""."""
        if not self.is_enabled:
            return self._started_at if self.has_unstored_boots else ""
        boots = self.catalog.boots
        return max(
            (it.started_at for it in boots if it.lost_after is not None or it.follows_unstored_boot),
            default="",
        )

    def get_cursor(self, position: int) -> Cursor:
        """Return the cursor after the event at `position`."""
        if self.is_enabled and position != self._ring.position:
            return self.catalog.get_cursor(position)
        return Cursor(self._ring.boot, position)

    def resolve_cursor(self, text: str | None, event_filter: Filter) -> Cursor:
        """Return the cursor at which a stream starts. Raises `ValueError` if `text` is invalid."""
        if self.is_enabled and text == feed.BOOT:
            return Cursor(self.catalog.boots[0].boot, 0)
        if self.is_enabled and text == feed.START:
            position = self.catalog.get_start_position(event_filter)
            return self.catalog.get_cursor(position) if position else Cursor(self.catalog.boots[0].boot, 0)
        return self._ring.resolve_cursor(text, event_filter)

    def get_stream_start(self, event_filter: Filter, after: str | None) -> Cursor:
        """Return `start` for a stream, which includes the expired events that the ring still has.

        With `after`, the reader last read this node while it ran AgentX, and must not get older events.
        """
        record = self.catalog.find_boot_after_agentx(feed.parse_cursor(after)) if after else None
        if record and record.base_position >= self.catalog.get_start_position(event_filter):
            return Cursor(record.boot, record.base_position)
        if self.is_enabled and (cursor := find_expired_start(self._ring, self.catalog, event_filter)):
            return cursor
        return self.resolve_cursor(feed.START, event_filter)

    async def find_cursor(self, since: str) -> Cursor | None:
        """Return `since` if it is a cursor, or the cursor after the stored event with that id."""
        if cursor := feed.parse_cursor(since):
            return (
                None if cursor.boot == self._ring.boot and cursor.position > self._ring.position else cursor
            )
        await self._ring.update_indexes(Filter(), since)
        position = self._ring.find_position(since)
        if position is None and self._search:
            position = await self._search.find_position(since)
        if position is None or position > self._ring.position:
            return None
        # The event's own boot, even for the newest event, since a gap may follow that boot.
        return self.catalog.get_cursor(position) if self.is_enabled else self.get_cursor(position)

    def count_events_after(self, cursor: Cursor) -> int:
        """Return how many events were dispatched after `cursor`. For an unknown boot, count all stored ones."""
        catalog, newest = self.catalog, self._ring.position
        if (index := catalog.boot_indexes.get(cursor.boot)) is not None:
            end = catalog.boots[index + 1].base_position if index + 1 < len(catalog.boots) else newest
            return newest - min(max(cursor.position, catalog.boots[index].base_position), end)
        if cursor.boot != self._ring.boot:
            cursor = self.resolve_cursor(feed.START, Filter())
        return max(0, newest - cursor.position)

    # Reading

    def open_reader(
        self, event_filter: Filter, cursor: Cursor, time_range: TimeRange = _ALL_TIMES
    ) -> HistoryReader:
        """Return a reader of the events after `cursor`."""
        return HistoryReader(self._ring, self._search, event_filter, cursor, time_range)

    async def read_range(
        self, event_filter: Filter, since: str | None, until: str | None, limit: int | None
    ) -> HistoryRange:
        """Return the oldest matches after `since`: a time, an id or a cursor. `until` is a normalized time."""
        after = normalize_timestamp(since) if since else None
        if after:
            cursor, has_gap = self._find_time_start(event_filter, after)
        else:
            found = await self.find_cursor(since) if since else None
            cursor = found or self.resolve_cursor(feed.START, event_filter)
            has_gap = bool(since and not found)
        reader = self.open_reader(event_filter, cursor, TimeRange(after, until))
        reader.reads_expired_events = False
        end = self._ring.cursor
        events, has_read_gap = await self._collect_events(
            reader, min(limit or DEFAULT_RANGE_LIMIT, MAX_RANGE_LIMIT)
        )
        has_more = reader.cursor.boot != end.boot or reader.cursor.position < end.position
        if until and not (has_more or has_gap or has_read_gap):
            has_gap = await self._has_late_gap(event_filter, until)
        return HistoryRange(events, str(reader.cursor), has_gap or has_read_gap, has_more)

    async def _has_late_gap(self, event_filter: Filter, until: str) -> bool:
        """Return whether an upstream gap that was reported after `until` may be about events up to `until`.

        A loss starts after the last event that was received from its peer.
        """
        node, later = self._ring.node, TimeRange(after=until)
        gap_filter = Filter(frozenset({GAP_KIND}), frozenset({GAP_TYPE}), node=node)
        gaps, seen_peers = UpstreamGaps(node, event_filter), set()
        async with aclosing(self._iter_matches(gap_filter, later)) as gap_events:
            async for gap_position, gap in gap_events:
                if gaps.is_gap(gap) and get_gap_peer(gap) not in seen_peers:
                    seen_peers.add(get_gap_peer(gap))
                    async with aclosing(
                        self._iter_matches(Filter(node=get_lost_nodes(gap)[0]), later)
                    ) as events:
                        position, _ = await anext(events, (gap_position, gap))
                    if position >= gap_position:
                        return True
        return False

    async def _iter_matches(
        self, event_filter: Filter, time_range: TimeRange
    ) -> AsyncGenerator[tuple[int, Envelope]]:
        reader = self.open_reader(event_filter, self.get_cursor(0), time_range)
        end_position = self._ring.position
        while reader.cursor.position < end_position:
            batch = (await reader.read_page()).batch.select_matching(event_filter)
            for match in zip(batch.positions, batch.envelopes, strict=True):
                yield match

    def _find_time_start(self, event_filter: Filter, after: str) -> tuple[Cursor, bool]:
        """Return the cursor from which to search by time, and whether later events precede it."""
        if self.is_enabled:
            first = self.catalog.boots[0]
            has_earlier_events = bool(first.base_position or first.follows_unstored_boot)
            return Cursor(first.boot, 0), has_earlier_events and first.started_at > after
        is_evicted = self._ring.get_window(event_filter).has_evicted_since(after, event_filter)
        return self.resolve_cursor(feed.START, event_filter), is_evicted or self.last_restart_gap_at > after

    async def _collect_events(self, reader: HistoryReader, limit: int) -> tuple[list[Envelope], bool]:
        """Read up to `limit` events that were dispatched before now. Return them, and whether there was a gap."""
        events: list[Envelope] = []
        has_gap, data_bytes, end = False, 0, self._ring.cursor
        async with self._range_limiter:
            while len(events) < limit and data_bytes < _MAX_RANGE_DATA_BYTES:
                page = await reader.read_page(limit - len(events))
                has_gap |= bool(page.gaps)
                for position, event in zip(page.batch.positions, page.batch.envelopes, strict=True):
                    if event.type == GAP_TYPE and reader.upstream_gaps.is_gap(event):
                        has_gap = True
                        if not reader.upstream_gaps.event_filter.matches_event(event):
                            continue
                    events.append(event)
                    data_bytes += estimate_data_bytes(event.data) if event.data else 0
                    if data_bytes >= _MAX_RANGE_DATA_BYTES:
                        reader.cursor = Cursor(page.cursor.boot, position)
                        break
                if reader.cursor.boot == end.boot and reader.cursor.position >= end.position:
                    break
        return events, has_gap

    async def read_recent(self, event_filter: Filter, since: str | None, limit: int | None) -> Recent:
        """Return the newest matches in the ring. With `since`, also those that are only on disk."""
        ring, after = self._ring, normalize_timestamp(since) if since else None
        if self.is_enabled and since and not after:
            cursor = await self.find_cursor(since)
            await ring.update_indexes(event_filter, None)
            if cursor is not None:
                reader = self.open_reader(event_filter, cursor)
                position = max(cursor.position, self.catalog.boots[-1].base_position)
                if reader.read_ring_page(1):
                    return await ring.read_recent(event_filter, str(Cursor(ring.boot, position)), limit)
                if self._may_fit_range(event_filter, position) and (
                    recent := await self._read_stored_recent(reader, limit)
                ):
                    return recent
            await ring.update_indexes(event_filter, None)
            return Recent((await ring.read_recent(event_filter, None, limit)).events, gap=True)
        await ring.update_indexes(event_filter, since)
        if (
            self.is_enabled
            and after
            and ring.get_window(event_filter).has_evicted_since(after, event_filter)
            and self._may_fit_range(event_filter, 0, after)
        ):
            cursor, has_gap = self._find_time_start(event_filter, after)
            if recent := await self._read_stored_recent(
                self.open_reader(event_filter, cursor, TimeRange(after)), limit
            ):
                return replace(recent, gap=recent.gap or has_gap)
            await ring.update_indexes(event_filter, since)
        recent = await ring.read_recent(event_filter, since, limit)
        return replace(recent, gap=True) if after and self.last_restart_gap_at > after else recent

    def _may_fit_range(self, event_filter: Filter, position: int, after: str | None = None) -> bool:
        """Return `False` if the ring alone has too many matches, so that a read of the disk would be wasted."""
        newest, older_count = self._ring.get_window(event_filter).search_events(
            event_filter, position, after, 1
        )
        return len(newest) + older_count <= MAX_RANGE_LIMIT

    async def _read_stored_recent(self, reader: HistoryReader, limit: int | None) -> Recent | None:
        """Return the newest `limit` of the reader's matches, or `None` if there are too many to read."""
        end_position = self._ring.position
        events, has_gap = await self._collect_events(reader, MAX_RANGE_LIMIT + 1)
        if len(events) > MAX_RANGE_LIMIT or reader.cursor.position < end_position:
            return None
        newest = events[-limit:] if limit else events
        return Recent(newest, has_gap, len(events) - len(newest))

    # Publishing

    async def publish_atomically(
        self, drafts: Sequence[DraftFields], statements: Sequence[Statement]
    ) -> list[Envelope]:
        """Commit `statements` and the validated `drafts` in one transaction. The events are dispatched next.

        Raises `StoreError` with nothing applied or published. Once they are queued, the wait ignores cancellation.
        """
        assert self.is_enabled
        await self._bus.wait_for_capacity()
        self.check_writable()
        publication = Publication(self._bus.create_envelopes(drafts), statements)
        self.writer.publications.append(publication)
        self._bus.schedule_outbox()
        with trio.CancelScope(shield=True):
            await publication.finished.wait()
        if publication.error_message is not None:
            raise StoreError(publication.error_message)
        return list(publication.envelopes)

    def check_writable(self) -> int:
        """Raise `StoreError` if no event can be dispatched now. Return the argument for `confirm_events`."""
        if self.writer.is_blocked or self.writer.is_stopped:
            raise StoreError(self.writer.failure or "the node has stopped")
        if self.is_enabled and self._store.timeout_message:
            raise StoreError(self._store.timeout_message)
        return self.writer.block_count

    def make_revocable(self, envelopes: Sequence[Envelope]) -> None:
        """Withdraw these events, which were just published, if `confirm_events` has to fail because of them."""
        if self.writer.is_blocked:
            self._bus.withdraw_events({event.id for event in envelopes})
        elif self.is_enabled:
            self.writer.publications.append(Publication(envelopes))

    async def confirm_events(self, block_count: int) -> None:
        """Like `bus.flush`, but raise `StoreError` if the bus is blocked, or has been since `check_writable`."""
        writer = self.writer
        if not self.is_enabled:
            return await self._bus.flush()
        is_flushed = False
        if not (writer.is_blocked or self._store.timeout_message):
            with trio.CancelScope() as scope:
                writer.flush_scopes[scope] = None
                try:
                    await self._bus.flush()
                    is_flushed = True
                finally:
                    del writer.flush_scopes[scope]
        if writer.is_blocked or writer.block_count != block_count:
            raise StoreError(writer.failure or "a commit failed")
        if not is_flushed:
            raise StoreError("a commit has timed out; these events are still published if the disk recovers")
        return None
