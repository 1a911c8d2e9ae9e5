"""Live streams. A reader replays the stored events from its cursor, then receives new events as they are published.

This module decides *what* a reader is sent, as pages. A `PageEncoder` converts a page to bytes: SSE, the
legacy stream or WebSocket messages. Readers with the same encoder whose filters select the same events share
each page's bytes, so a page is encoded once for any number of followers.
"""

from collections import Counter, OrderedDict
from collections.abc import Awaitable, Callable, Hashable, Iterator, Mapping
from operator import attrgetter

import trio
from msgspec import Struct

from feedmesh.actors.backlog import Backlog, Chunk
from feedmesh.actors.events.filters import EventBatch, Filter
from feedmesh.actors.events.gaps import UpstreamGaps, get_gap_key, get_gap_peer
from feedmesh.actors.events.payloads import Payload
from feedmesh.actors.feed import Cursor, GapReason
from feedmesh.actors.history import History, HistoryPage, HistoryReader
from feedmesh.actors.history.reader import MAX_STEP_EVENTS
from feedmesh.actors.ring import Broadcast, Ring
from feedmesh.actors.runtime import StoreError
from feedmesh.transport.budget import ByteBudget, change_count
from feedmesh.transport.wait_queue import MAX_RESUMED_TASKS, PacedWaitQueue

# For each caller. It is below a caller's limit on connections, so that its other requests still succeed.
MAX_STREAMS = 10_000

# About 50,000 events. A reader with a larger backlog continues from the history. On a node with none it is
# disconnected, and when it resumes, it gets a gap if events that it missed were evicted.
MAX_BACKLOG_BYTES = 16 * 1024 * 1024

# Queued bytes are shared, but a send of several pages, a replayed page and a WebSocket message are copies. So
# their size is `_TOTAL_SEND_BYTES` divided among the readers, within these bounds. One event may exceed it.
PAGE_EVENTS = 400
MAX_SEND_BYTES = 256 * 1024
_MIN_SEND_BYTES = 8 * 1024
_TOTAL_SEND_BYTES = 4 * 1024 * 1024
# A live SSE page is sent with no copy. With smaller ones, the cost of each write would limit the fan-out.
_MIN_SHARED_PAGE_BYTES = 128 * 1024
# The copies of each byte that a stalled send can hold: as a page, as text, and in a frame.
_COPY_COUNT = 3

# A send counts as stalled after this long, or once this many later ones have not finished either.
_STALLED_SEND_S = 1
_MAX_CONCURRENT_SENDS = 4 * MAX_RESUMED_TASKS

# Each read holds a few decoded pages, and a database process.
_MAX_CONCURRENT_DISK_READS = 2
_READ_RETRY_INTERVAL_S = 1

# Events times distinct filters. Filtering and encoding this many holds the event loop for about 20 ms.
_DELIVERIES_PER_CHECKPOINT = 20_000
# Pages times readers. Queuing this many takes about 10 ms.
_APPENDS_PER_CHECKPOINT = 10_000


class Page(Struct, frozen=True):
    """A stream's opening, a gap, or some events. A page that is none of these is a heartbeat."""

    cursor: Cursor  # the reader's cursor after it has received this page
    batch: EventBatch = EventBatch()
    payloads: Mapping[str, Payload] = {}  # by envelope id; only live pages have them
    gap: GapReason | None = None
    opening: bool = False
    upstream_peer: str | None = None  # set for an upstream gap


PageEncoder = Callable[[Page], bytes]  # hashable; equal encoders must produce the same bytes
SendChunks = Callable[[list[bytes]], Awaitable[None]]  # each chunk is a page


class ReaderRegistry:
    """A node's open streams: replays the ring to each new reader, then broadcasts live events to it."""

    def __init__(self, ring: Ring, history: History, budget: ByteBudget) -> None:
        self._ring = ring
        self._history = history
        self._disk_limiter = trio.CapacityLimiter(_MAX_CONCURRENT_DISK_READS)
        self._reservation = budget.reserve_bytes("readers")
        # Each live reader, with the ring's position when its replay ended. The ring can be ahead of the
        # broadcasts, so the reader skips those up to that position.
        self._live_groups: dict[tuple[Filter, PageEncoder], dict[Backlog, int]] = {}
        self._broadcast_position = 0
        self._wait_queue = PacedWaitQueue()
        self._sends = OrderedDict[Backlog, tuple[float, int]]()  # start time and size, oldest first
        self._sending_bytes = 0
        self._access_checks: dict[Backlog, Callable[[], bool]] = {}  # each returns whether access is allowed
        self._counts_by_caller: Counter[str] = Counter()
        self.lag_disconnect_count = 0  # readers disconnected for exceeding `MAX_BACKLOG_BYTES` or the budget

    async def run(self, broadcasts: trio.MemoryReceiveChannel[Broadcast]) -> None:
        with broadcasts:
            async for broadcast in broadcasts:
                step = max(1, _DELIVERIES_PER_CHECKPOINT // (len(self._live_groups) or 1))
                step = min(step, PAGE_EVENTS * max(1, _APPENDS_PER_CHECKPOINT // (self.count or 1)))
                for start in range(0, len(broadcast.events), step):
                    if start:
                        await trio.lowlevel.checkpoint()
                    events = broadcast.events[start : start + step]
                    self._broadcast_position = events.positions[-1]
                    self.broadcast_batch(events, broadcast.source.payloads)
                broadcast.source.retained.set()

    def has_live_readers(self) -> bool:
        return bool(self._live_groups)

    @property
    def count(self) -> int:
        return len(self._access_checks)

    @property
    def backlog_bytes(self) -> int:
        return sum(backlog.size_bytes for backlog in self._access_checks)

    @property
    def _send_bytes(self) -> int:
        return min(max(_MIN_SEND_BYTES, _TOTAL_SEND_BYTES // self.count), MAX_SEND_BYTES)

    def is_at_stream_limit(self, caller: str) -> bool:
        return self._counts_by_caller[caller] >= MAX_STREAMS

    async def serve_reader(
        self,
        event_filter: Filter,
        start: Cursor | None,
        encoder: PageEncoder,
        send: SendChunks,
        is_allowed: Callable[[], bool],
        caller: str = "",
        *,
        copies_pages: bool = False,
    ) -> None:
        """Stream to one reader until it is cancelled, lags too far behind or fails `is_allowed`.

        If `start` is `None`, the reader receives only live pages. Set `copies_pages` if `send` copies even a
        single page; that must be the same for all readers with an equal `encoder`.
        """
        if self.is_at_stream_limit(caller):
            return  # Routes check the limit first, but concurrent requests can pass that check together.
        backlog = Backlog(self._reservation, self._wait_queue, copies_pages=copies_pages)
        self._access_checks[backlog] = is_allowed
        self._counts_by_caller[caller] += 1
        try:
            with backlog.scope:
                if start is None:
                    backlog.append_chunk(
                        Chunk(encoder(Page(self._ring.cursor, opening=True)), self._ring.cursor)
                    )
                    await self._stream_live_events(backlog, event_filter, encoder, send)
                    return
                backlog.can_resume, backlog.cursor = self._history.is_enabled, start
                chunks = [Chunk(encoder(Page(start, opening=True)), start)]
                while True:
                    await self._replay_events(backlog, event_filter, chunks, encoder, send)
                    chunks.clear()
                    await self._stream_live_events(backlog, event_filter, encoder, send)
        finally:
            backlog.close()
            del self._access_checks[backlog]
            change_count(self._counts_by_caller, caller, -1)

    def recheck_access(self) -> None:
        """Close the streams whose token has been revoked."""
        for backlog, is_allowed in self._access_checks.items():
            if not is_allowed():
                backlog.close()

    async def _replay_events(
        self,
        backlog: Backlog,
        event_filter: Filter,
        chunks: list[Chunk],
        encoder: PageEncoder,
        send: SendChunks,
    ) -> None:
        """Send `chunks` and the stored events after `backlog.cursor`, and leave the last pages in `backlog`.

        The caller then switches to live events with no `await` in between, so it misses none.
        """
        assert backlog.cursor is not None
        reader = self._history.open_reader(event_filter, backlog.cursor)
        limit = PAGE_EVENTS
        while True:
            try:
                page = reader.read_ring_page(limit) or await self._read_stored_page(reader, limit)
            except StoreError:  # The heartbeat keeps the stream open until the disk can be read again.
                await self._send_chunks(
                    backlog, send, _list_data(chunks, encoder, reader.cursor), is_copy=True
                )
                chunks = []
                await trio.sleep(_READ_RETRY_INTERVAL_S)
                continue
            chunks += [Chunk(encoder(Page(cursor, gap=reason)), cursor) for reason, cursor in page.gaps]
            size = event_count = previous_count = 0
            for chunk, chunk_event_count in self._encode_events(
                page.batch, page.cursor, reader.upstream_gaps, {}, encoder, self._send_bytes
            ):
                # A cut after an upstream gap could separate it from its event, and would then repeat it.
                if previous_count and size + len(chunk.data) > self._send_bytes:
                    reader.cursor = chunks[-1].cursor
                    break
                chunks.append(chunk)
                previous_count = chunk_event_count
                size, event_count = size + len(chunk.data), event_count + chunk_event_count
            if reader.is_at_end:
                break
            if event_count:
                limit = max(1, min(event_count * self._send_bytes * 7 // (8 * size or 1), MAX_STEP_EVENTS))
            del page  # a stalled reader must not retain events that the ring evicts
            await self._send_chunks(backlog, send, _list_data(chunks, encoder, reader.cursor), is_copy=True)
            chunks = []
            await trio.lowlevel.checkpoint()
        backlog.is_lagging = False
        for chunk in chunks:
            backlog.append_chunk(chunk)

    async def _read_stored_page(self, reader: HistoryReader, limit: int) -> HistoryPage:
        async with self._disk_limiter:
            return await reader.read_stored_page(limit, self._send_bytes * 3 // 4)

    async def _send_chunks(
        self, backlog: Backlog, send: SendChunks, chunks: list[bytes], *, is_copy: bool
    ) -> None:
        """Call `send`, and count the memory that it holds until it returns or the reader is disconnected."""
        size = sum(map(len, chunks)) * (_COPY_COUNT if is_copy else 1)
        self._sends[backlog] = trio.current_time(), size
        self._sending_bytes += size
        if is_copy:
            backlog.set_copied_bytes(size)
            self._disconnect_stalled_readers()
        try:
            await send(chunks)
        finally:
            self._finish_send(backlog)

    def _finish_send(self, backlog: Backlog) -> None:
        self._sending_bytes -= self._sends.pop(backlog, (0, 0))[1]
        backlog.set_copied_bytes(0)

    async def _stream_live_events(
        self, backlog: Backlog, event_filter: Filter, encoder: PageEncoder, send: SendChunks
    ) -> None:
        group = self._live_groups.setdefault((event_filter, encoder), {})
        group[backlog] = self._ring.position
        try:
            while chunks := await backlog.wait_for_chunks(self._send_bytes):
                is_copy = backlog.copies_pages or len(chunks) > 1
                await self._send_chunks(backlog, send, chunks, is_copy=is_copy)
                backlog.remove_chunks(len(chunks))
                del chunks  # an idle reader retains no page
        finally:
            del group[backlog]
            if not group:
                del self._live_groups[event_filter, encoder]

    def broadcast_batch(self, batch: EventBatch, payloads: Mapping[str, Payload]) -> None:
        distinct_keys = dict.fromkeys(batch.filter_keys)
        has_gap = get_gap_key(self._ring.node) in distinct_keys
        chunks_by_selection: dict[Hashable, list[Chunk]] = {}
        encoded_bytes = 0
        for (event_filter, encoder), group in self._live_groups.items():
            accepted_keys = tuple(filter(event_filter.matches_key, distinct_keys))
            if not (accepted_keys or has_gap):
                continue
            selection = encoder, accepted_keys, event_filter.root, has_gap and event_filter.node
            if selection not in chunks_by_selection:
                if encoded_bytes > self._reservation.budget.limit_bytes:
                    # This batch alone has filled the budget. These readers resume from the ring.
                    for backlog in group:
                        self._drop_backlog(backlog)
                    continue
                selects_all = len(accepted_keys) == len(distinct_keys) and event_filter.root is None
                gaps = UpstreamGaps(self._ring.node, event_filter)
                matches = batch if selects_all else gaps.select_events(batch)
                end = Cursor(self._ring.boot, matches.positions[-1] if matches else 0)
                max_bytes = self._send_bytes
                if not next(iter(group)).copies_pages:
                    max_bytes = min(max(max_bytes, _MIN_SHARED_PAGE_BYTES), MAX_SEND_BYTES)
                pages = self._encode_events(matches, end, gaps, payloads, encoder, max_bytes)
                chunks_by_selection[selection] = [chunk for chunk, _ in pages]
                encoded_bytes += sum(len(chunk.data) for chunk in chunks_by_selection[selection])
            for backlog, replayed_position in group.items():
                if replayed_position >= batch.positions[-1]:
                    continue
                for chunk in chunks_by_selection[selection]:
                    backlog.append_chunk(chunk)
                if backlog.size_bytes > MAX_BACKLOG_BYTES:
                    self._drop_backlog(backlog)
            self._enforce_budget()

    def _encode_events(
        self,
        events: EventBatch,
        end: Cursor,
        gaps: UpstreamGaps,
        payloads: Mapping[str, Payload],
        encoder: PageEncoder,
        max_bytes: int,
    ) -> Iterator[tuple[Chunk, int]]:
        """Like `_encode_pages`, with a page for each upstream gap. Its event follows it if that is a match."""
        start = 0
        for index in gaps.find_indexes(events):
            event, position = events.envelopes[index], events.positions[index]
            yield from self._encode_pages(
                events[start:index], Cursor(end.boot, position - 1), payloads, encoder, max_bytes
            )
            is_match = gaps.event_filter.matches_event(event)
            start = index if is_match else index + 1
            cursor = Cursor(end.boot, position - 1 if is_match else position)
            yield Chunk(encoder(Page(cursor, upstream_peer=get_gap_peer(event))), cursor), 0
        yield from self._encode_pages(events[start:] if start else events, end, payloads, encoder, max_bytes)

    def _encode_pages(
        self,
        events: EventBatch,
        end: Cursor,
        payloads: Mapping[str, Payload],
        encoder: PageEncoder,
        max_bytes: int,
    ) -> Iterator[tuple[Chunk, int]]:
        """Yield each page of `events` with its event count. The last one has the cursor `end`."""
        start, page_events = 0, PAGE_EVENTS
        while batch := events[start : start + page_events]:
            cursor = end if start + page_events >= len(events) else Cursor(end.boot, batch.positions[-1])
            data = encoder(Page(cursor, batch, payloads))
            if len(data) > max_bytes and len(batch) > 1:
                page_events = max(1, len(batch) * max_bytes * 3 // (4 * len(data)))
            else:
                yield Chunk(data, cursor), len(batch)
                start += page_events

    def _enforce_budget(self) -> None:
        """Drop the largest backlogs until all backlogs fit in the budget."""
        budget = self._reservation.budget
        self._disconnect_stalled_readers()
        if budget.free_bytes < 0:
            for backlog in sorted(self._access_checks, key=attrgetter("size_bytes"), reverse=True):
                if budget.free_bytes >= 0 or not backlog.size_bytes:
                    break
                self._drop_backlog(backlog)

    def _disconnect_stalled_readers(self) -> None:
        """If the budget is exceeded, leave at most half of it to sends. Only a disconnect ends a stalled one."""
        budget = self._reservation.budget
        if budget.free_bytes >= 0:
            return
        while self._sends and 2 * self._sending_bytes > budget.used_bytes + budget.free_bytes:
            backlog, (start_time, _) = next(iter(self._sends.items()))
            if (
                len(self._sends) <= _MAX_CONCURRENT_SENDS
                and trio.current_time() < start_time + _STALLED_SEND_S
            ):
                break
            self._finish_send(backlog)
            self._disconnect_reader(backlog)

    def _drop_backlog(self, backlog: Backlog) -> None:
        """If the node has a history, the reader stays connected and continues from it."""
        if backlog.can_resume:
            backlog.drop_unsent_chunks()
        else:
            self._disconnect_reader(backlog)

    def _disconnect_reader(self, backlog: Backlog) -> None:
        self.lag_disconnect_count += not backlog.scope.cancel_called
        backlog.close()

    def send_heartbeats(self) -> None:
        """Send each idle reader a heartbeat, which also advances its cursor past filtered-out events."""
        for (_, encoder), group in self._live_groups.items():
            chunk = None
            for backlog, replayed_position in group.items():
                if not backlog.size_bytes:
                    position = max(replayed_position, self._broadcast_position)
                    if chunk is None or chunk.cursor.position != position:
                        cursor = Cursor(self._ring.boot, position)
                        chunk = Chunk(encoder(Page(cursor)), cursor)
                    backlog.append_chunk(chunk)


def _list_data(chunks: list[Chunk], encoder: PageEncoder, cursor: Cursor) -> list[bytes]:
    """Return the data of `chunks`, or a heartbeat with `cursor` if there are none."""
    return [chunk.data for chunk in chunks] or [encoder(Page(cursor))]
