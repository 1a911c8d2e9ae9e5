"""The ring retains a node's recent events, in two windows.

The `shared` window has the last `ringSize` events from any node. The `own` window has the last `ringSize`
events that this node published. Followers read `own`, so peers' traffic never evicts an event that they need.
"""

from collections.abc import Callable, Sequence
from operator import itemgetter

import trio
from msgspec import Struct

from feedmesh.actors.events.bus import OutboxBatch
from feedmesh.actors.events.envelope import Envelope
from feedmesh.actors.events.filters import EventBatch, Filter
from feedmesh.actors.events.gaps import UpstreamGaps, get_gap_peer
from feedmesh.actors.events.timestamps import normalize_timestamp
from feedmesh.actors.events.window import MAX_UNSTEPPED_EVENTS, Window
from feedmesh.actors.feed import Cursor, StoredBoot, parse_cursor, resolve_cursor
from feedmesh.transport.budget import ByteBudget
from feedmesh.transport.channels import send_without_yielding

# A search sorts up to `limit` matches of each filter key.
_MAX_UNSTEPPED_LIMIT = 200


class Recent(Struct, frozen=True, omit_defaults=True):
    events: Sequence[Envelope]  # oldest first
    gap: bool = False  # matches may be missing: they were evicted after `since`, or never reached this node
    omitted: int = 0  # matches after `since` that the limit left out


class Resize(Struct, frozen=True):
    size: int
    applied: trio.Event


class Broadcast(Struct, frozen=True):
    events: EventBatch  # with their positions
    source: OutboxBatch


class Ring:
    """Assigns each event its position, retains the newest events and serves queries over them."""

    def __init__(self, node: str, boot: str, size: int) -> None:
        self.node = node
        self.boot = boot
        self.position = 0  # of the newest event
        self.base_position = 0  # before this boot's first event; with a history, it grows across boots
        self.append_waiters = trio.lowlevel.ParkingLot()
        self.shared = Window(node, size)
        self.own = Window(node, size)
        # By peer, this node's newest `feed:gap` and its position. No window's eviction removes it.
        self.last_gaps: dict[str, tuple[int, Envelope]] = {}
        self._local_filter = Filter(node=node)

    async def run(
        self,
        inbox: trio.MemoryReceiveChannel[OutboxBatch | Resize],
        dispatch_batch: Callable[[Sequence[Envelope]], None],
        has_live_readers: Callable[[], bool],
        broadcasts: trio.MemorySendChannel[Broadcast],
    ) -> None:
        """Pass each batch to `dispatch_batch`, store it, and send it on if a reader is waiting for it."""
        with inbox, broadcasts:
            async for message in inbox:
                if isinstance(message, Resize):
                    self.shared.resize(message.size)
                    self.own.resize(message.size)
                    message.applied.set()
                    continue
                if message.envelopes:
                    dispatch_batch(message.envelopes)
                events = self.append_events(message.envelopes)
                if self.append_waiters:
                    self.append_waiters.unpark_all()
                if has_live_readers():
                    await send_without_yielding(broadcasts, Broadcast(events, message))
                else:
                    message.retained.set()

    def append_events(self, envelopes: Sequence[Envelope]) -> EventBatch:
        batch = EventBatch.from_envelopes(envelopes, self.position + 1)
        self.position += len(envelopes)
        self.shared.extend(batch)
        if own_events := batch.select_matching(self._local_filter):
            self.own.extend(own_events)
            self.record_gaps(own_events)
        return batch

    def record_gaps(self, batch: EventBatch) -> None:
        """Update `last_gaps`. `batch` must be newer than those of earlier calls."""
        for index in UpstreamGaps(self.node, Filter()).find_indexes(batch):
            event = batch.envelopes[index]
            self.last_gaps[get_gap_peer(event)] = batch.positions[index], event

    @property
    def cursor(self) -> Cursor:
        return Cursor(self.boot, self.position)

    def get_window(self, event_filter: Filter) -> Window:
        return self.own if event_filter.node == self._local_filter.node else self.shared

    def list_boots(self, event_filter: Filter) -> list[StoredBoot]:
        """Return the boots from which a stream with `event_filter` is served: only the current one."""
        return [StoredBoot(self.boot, self.get_window(event_filter).evictions.newest_position, self.position)]

    def resolve_cursor(self, text: str | None, event_filter: Filter) -> Cursor:
        return resolve_cursor(text, self.list_boots(event_filter))

    def find_position(self, since: str) -> int | None:
        """Return the position of `since`, if it is a cursor of this boot or the id of a retained event."""
        if cursor := parse_cursor(since):
            return cursor.position if cursor.boot == self.boot and cursor.position <= self.position else None
        return self.shared.find_position(since) or self.own.find_position(since)

    async def update_indexes(self, event_filter: Filter, since: str | None) -> None:
        """Call this before a query with these arguments, so that the query does not block the event loop."""
        by_time = bool(since and normalize_timestamp(since))
        by_id = bool(since and not by_time and not parse_cursor(since))
        if by_id:
            await self.update_id_indexes()
        await self.get_window(event_filter).update_indexes(event_filter, by_id=by_id, by_time=by_time)

    async def update_id_indexes(self) -> None:
        for window in self.shared, self.own:
            await window.update_indexes(Filter(), by_id=True, by_time=False)

    def use_budget(self, budget: ByteBudget) -> None:
        self.shared.reservation = budget.reserve_bytes("shared")
        self.own.reservation = budget.reserve_bytes("own")

    def get_recent(self, event_filter: Filter, since: str | None, limit: int | None) -> Recent:
        position, at, build_recent = self._prepare_recent(event_filter, since, limit)
        return build_recent(*self.get_window(event_filter).search_events(event_filter, position, at, limit))

    async def read_recent(self, event_filter: Filter, since: str | None, limit: int | None) -> Recent:
        """`get_recent` as of now, with checkpoints if it would block the event loop."""
        window = self.get_window(event_filter)
        if len(window) < MAX_UNSTEPPED_EVENTS or (limit and limit <= _MAX_UNSTEPPED_LIMIT):
            return self.get_recent(event_filter, since, limit)
        position, at, build_recent = self._prepare_recent(event_filter, since, limit)
        return build_recent(*await window.search_in_steps(event_filter, position, at, limit))

    def _prepare_recent(
        self, event_filter: Filter, since: str | None, limit: int | None
    ) -> tuple[int, str | None, Callable[[EventBatch, int], Recent]]:
        """Return the position and time after which to search, and a function that completes the result."""
        window = self.get_window(event_filter)
        position, at, gap = None, None, False
        if since:
            at = normalize_timestamp(since)
            position = None if at else self.find_position(since)
            if at:
                gap = window.has_evicted_since(at, event_filter)
            else:
                gap = position is None or window.has_evicted_after(position, event_filter)
        last_gaps = sorted(
            (it for it in self.last_gaps.values() if it[0] > (position or 0) and it[1].at > (at or "")),
            key=itemgetter(0),
        )
        evicted_position = window.evictions.newest_position

        def build_recent(batch: EventBatch, omitted: int) -> Recent:
            # Without `since`, the response covers only the range that the ring and `limit` leave.
            start = 0 if since else batch.positions[0] if omitted else evicted_position
            is_gap = UpstreamGaps(self.node, event_filter).is_gap
            has_gap = gap or any(gap_position > start and is_gap(event) for gap_position, event in last_gaps)
            events = batch.envelopes
            if window is self.shared and not omitted and (event_filter.kinds or event_filter.types):
                # A catch-up can evict the `feed:gap` before it, but a search for such events must still find it.
                evicted = [
                    it for p, it in last_gaps if p <= evicted_position and event_filter.matches_event(it)
                ]
                events = [*evicted, *events][-(limit or 0) :] if evicted else events
            return Recent(events, has_gap, omitted if since else 0)

        return position or 0, at, build_recent
