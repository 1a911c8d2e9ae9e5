"""The bus puts a node's events in a total order and fans them out.

Local publishers append to an outbox, which never blocks. Followers send to the bus's inbox, a bounded channel.
The bus task takes all that is pending as one batch and sends it on. Under load the batches grow, which lowers
the cost per event. Embedders get a `PublicBus` instead of this class.
"""

from collections.abc import Awaitable, Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import batched, chain, count
from operator import attrgetter
from typing import Any, Protocol
from weakref import WeakKeyDictionary

import msgspec
import trio
from msgspec.structs import astuple

from feedmesh.actors.events import lineage
from feedmesh.actors.events.envelope import (
    DraftFields,
    Envelope,
    are_summaries_normalized,
    convert_to_drafts,
    normalize_summary,
    validate_kind,
)
from feedmesh.actors.events.filters import Filter
from feedmesh.actors.events.gaps import UpstreamGaps
from feedmesh.actors.events.payloads import TOPICS, Payload
from feedmesh.actors.events.stream import EventStream
from feedmesh.actors.events.timestamps import format_timestamp, seconds_to_ms
from feedmesh.transport.budget import Reservation
from feedmesh.transport.channels import drain_channel, send_without_yielding

# Only a loop that never yields to trio gets this far ahead of the bus.
MAX_PENDING = 100_000
MAX_PENDING_DATA_BYTES = 64 * 1024 * 1024

# Async publishers wait while the outbox has this many events, so that a batch takes only a few milliseconds.
OUTBOX_HIGH_WATER_MARK = 5_000

# Copying this many of the largest `data` objects holds the event loop for about 15 ms.
_DRAFTS_PER_CHECKPOINT = 12

# A larger batch is dispatched in parts, so that the ring and the subscribers take about 10 ms for each.
_MAX_DISPATCHED_EVENTS = 10_000
_MAX_DISPATCHED_DATA_EVENTS = 200  # if any of them has `data`


Unsubscribe = Callable[[], None]

# A message to the bus's inbox: a follower's events and its own status and gap events, in order. The bus puts
# all of one delivery in the same batch, and releases a `Reservation` once it has sent that batch on.
Delivery = Sequence[Sequence[Envelope] | Payload | Reservation]


class BusRuntime(Protocol):
    """The part of `Runtime` that the bus uses."""

    def now(self) -> float: ...
    def new_id(self) -> str: ...
    def log(self, line: str, /) -> None: ...
    def log_traceback(self, error: Exception, /) -> None: ...
    def record_batch(self, envelopes: Sequence[Envelope], /) -> None: ...


class BusFull(Exception):
    """The outbox is full, because a publisher is not yielding to the bus task."""


@dataclass(slots=True)
class OutboxBatch:
    """The events that are committed together."""

    envelopes: list[Envelope] = field(default_factory=list)
    payloads: dict[str, Payload] = field(default_factory=dict)  # by envelope id, for those that have one
    data_bytes: int = 0  # the memory of the `data` that `publish` has added
    reservations: tuple[Reservation, ...] = ()  # for the memory of followers' large catch-ups
    is_scheduled: bool = False  # the bus task will take this batch without another wake-up
    retained: trio.Event = field(default_factory=trio.Event)  # set once readers can see the batch

    def split_for_dispatch(self) -> list[OutboxBatch]:
        """Return the parts in which the batch is dispatched. The last one has its `retained` event."""
        if len(self.envelopes) <= _MAX_DISPATCHED_DATA_EVENTS:
            return [self]
        has_data = any(map(attrgetter("data"), self.envelopes))
        part_size = _MAX_DISPATCHED_DATA_EVENTS if has_data else _MAX_DISPATCHED_EVENTS
        starts = range(0, len(self.envelopes), part_size)
        parts = [OutboxBatch(self.envelopes[start : start + part_size], self.payloads) for start in starts]
        parts[-1].retained = self.retained
        return parts


class Bus:
    """Orders a node's events and dispatches them to the subscribers and the ring."""

    def __init__(
        self, node: str, runtime: BusRuntime, inbox_sender: trio.MemorySendChannel[Delivery]
    ) -> None:
        self._inbox_sender = inbox_sender
        self._stalled_inbox: trio.MemoryReceiveChannel[Delivery] | None = None  # set during a commit
        self._node = node
        self._runtime = runtime
        self._id_prefix = runtime.new_id()[:24]
        self._ids = _generate_ids(self._id_prefix)
        self._outbox = OutboxBatch()
        self._last_retained: trio.Event | None = None
        self._closed = False
        self._streams: WeakKeyDictionary[EventStream, None] = WeakKeyDictionary()  # an ordered weak set
        self._batch_subscribers: list[Callable[[Sequence[Envelope]], object]] = []
        self._listeners: dict[str, list[Callable[[Any], object]]] = {topic: [] for topic in TOPICS}

    async def run(
        self,
        inbox: trio.MemoryReceiveChannel[Delivery],
        batches: trio.MemorySendChannel[OutboxBatch],
        commit_batch: Callable[[OutboxBatch], Awaitable[None]] | None = None,
    ) -> None:
        """Send each batch on after `commit_batch`. The next one grows meanwhile, which groups the commits."""
        try:
            with inbox, batches:
                async for first in inbox:
                    for delivery in first, *drain_channel(inbox):
                        self._accept_delivery(delivery)
                    batch, self._outbox = self._outbox, OutboxBatch()
                    self._last_retained = batch.retained
                    if commit_batch:
                        self._stalled_inbox = inbox
                        await commit_batch(batch)
                        self._stalled_inbox = None
                    for part in batch.split_for_dispatch():
                        await send_without_yielding(batches, part)
                    for reservation in batch.reservations:
                        reservation.release()
        finally:
            self._closed, self._stalled_inbox = True, None
            for stream in list(self._streams):
                stream.fail_after_shutdown()

    def _accept_delivery(self, delivery: Delivery) -> None:
        self._outbox.is_scheduled = True
        for item in delivery:
            if isinstance(item, Payload):
                self.emit_internal(item)
            elif isinstance(item, Reservation):
                self._outbox.reservations += (item,)
            else:
                self.enqueue_envelopes(item)

    def unblock_senders(self) -> None:
        """If the inbox is full during a commit, move its deliveries to the outbox, in order.

        This lifts the backpressure once, for a caller that must not wait for the disk.
        """
        statistics = self._inbox_sender.statistics()
        if self._stalled_inbox and statistics.current_buffer_used == statistics.max_buffer_size:
            for delivery in drain_channel(self._stalled_inbox):
                self._accept_delivery(delivery)
            self._inbox_sender.send_nowait(())  # so that the bus task takes the outbox after the commit

    def schedule_outbox(self) -> None:
        """Wake the bus task with an empty delivery. If the inbox is full, it will wake anyway."""
        if not self._outbox.is_scheduled:
            self._outbox.is_scheduled = True
            with suppress(trio.WouldBlock, trio.BrokenResourceError):
                self._inbox_sender.send_nowait(())

    def dispatch_batch(self, envelopes: Sequence[Envelope]) -> None:
        """Pass a batch to the subscribers. The ring calls this, so they see no event before it is accepted."""
        self._runtime.record_batch(envelopes)
        for subscriber in tuple(self._batch_subscribers):
            self.invoke_callback(subscriber, envelopes)

    # Publishing

    async def publish_many(self, events: Iterable[DraftFields | Mapping[str, Any]]) -> list[Envelope]:
        """Publish `events` in order, waiting for outbox capacity. If one is invalid, none is published."""
        drafts: Sequence[DraftFields] = msgspec.convert(list(events), list[DraftFields], from_attributes=True)
        drafts = convert_to_drafts(drafts) if _are_drafts_plain(drafts) else await _prepare_drafts(drafts)
        for kind in {draft.kind for draft in drafts}:
            validate_kind(kind)
        return await self._publish_prepared(drafts)

    async def publish_decoded(self, drafts: Sequence[DraftFields]) -> list[Envelope]:
        """`publish_many` for drafts that msgspec has decoded, and whose kinds the caller has checked."""
        return await self._publish_prepared(
            drafts if _are_drafts_plain(drafts) else await _prepare_drafts(drafts)
        )

    async def _publish_prepared(self, drafts: Sequence[DraftFields]) -> list[Envelope]:
        envelopes: list[Envelope] = []
        for chunk in batched(drafts, 2 * OUTBOX_HIGH_WATER_MARK, strict=False):
            await self.wait_for_capacity()
            envelopes += self.create_envelopes(chunk, is_normalized=True)
        return envelopes

    def emit_internal(self, payload: Payload) -> Envelope:
        """`emit` without validation or the outbox limit, for the node's actors, which limit themselves."""
        [envelope] = self.create_envelopes((payload.build_draft(),))
        self._outbox.payloads[envelope.id] = payload
        if self._listeners[payload.topic]:
            with lineage.use_parent(envelope):
                self.notify_listeners(payload)
        return envelope

    def reserve_event_id(self) -> str:
        """Return an id for `emit_with_id`, so that it can be committed before its event is published."""
        return next(self._ids)

    def emit_with_id(self, payload: Payload, event_id: str) -> None:
        ids, self._ids = self._ids, chain([event_id], self._ids)
        try:
            self.emit_internal(payload)
        finally:
            self._ids = ids

    def notify_listeners(self, payload: Payload) -> None:
        """Call the listeners of the payload's topic, without publishing an envelope."""
        for listener in tuple(self._listeners[payload.topic]):
            self.invoke_callback(listener, payload)

    def create_envelopes(
        self, drafts: Sequence[DraftFields], *, is_normalized: bool = False
    ) -> list[Envelope]:
        """Give each draft an id, a timestamp and a lineage, and append the envelopes to the outbox."""
        at = format_timestamp(seconds_to_ms(self._runtime.now()))
        node, ids = self._node, self._ids
        current_lineage = lineage.current.get()
        envelopes = []
        for draft, id_ in zip(drafts, ids, strict=False):
            root, parent = draft.root_id, draft.parent_id
            if root is None and current_lineage is not None:
                root = current_lineage.root_id = current_lineage.root_id or id_
                parent = parent or current_lineage.parent_id
            envelopes.append(
                Envelope(
                    id_,
                    root or id_,
                    node,
                    draft.kind,
                    draft.type,
                    at,
                    draft.summary if is_normalized else normalize_summary(draft.summary),
                    parent,
                    draft.agent_id,
                    draft.ref,
                    draft.data,
                )
            )
        self.enqueue_envelopes(envelopes)
        return envelopes

    def has_issued_id(self, event_id: str) -> bool:
        return event_id.startswith(self._id_prefix)

    def enqueue_envelopes(self, envelopes: Sequence[Envelope]) -> None:
        """Append complete envelopes, such as a peer's, to the outbox."""
        if envelopes:
            self._outbox.envelopes += envelopes
            self.schedule_outbox()

    def withdraw_events(self, event_ids: Container[str], taken_batch: OutboxBatch | None = None) -> None:
        """Remove events from the outbox, and from the batch that is being committed."""
        for batch in filter(None, (self._outbox, taken_batch)):
            batch.envelopes = [event for event in batch.envelopes if event.id not in event_ids]

    async def flush(self) -> None:
        """Wait until readers can see every event that has been published or sent to the inbox so far."""
        if self._outbox.envelopes:
            await self._outbox.retained.wait()
        elif not self._closed and not self._inbox_sender.statistics().tasks_waiting_receive:
            self.schedule_outbox()  # The bus task is busy, perhaps with a delivery.
            await self._outbox.retained.wait()
        elif self._last_retained is not None and not self._last_retained.is_set():
            await self._last_retained.wait()

    async def wait_for_capacity(self) -> None:
        """Wait until the outbox has fewer than `OUTBOX_HIGH_WATER_MARK` events."""
        while len(self._outbox.envelopes) >= OUTBOX_HIGH_WATER_MARK:
            await self.flush()
        self.check_open()

    def check_open(self) -> None:
        if self._closed:
            raise trio.ClosedResourceError("this node has stopped")
        if len(self._outbox.envelopes) >= MAX_PENDING:
            raise BusFull(
                f"{MAX_PENDING:,} events are pending: use `await bus.publish_many(...)` for backpressure"
            )

    def reserve_data_bytes(self, size: int) -> None:
        if self._outbox.data_bytes + size > MAX_PENDING_DATA_BYTES:
            raise BusFull(
                f"{MAX_PENDING_DATA_BYTES >> 20} MiB of `data` is pending: `await bus.flush()` for backpressure"
            )
        self._outbox.data_bytes += size

    # Subscribing

    def on(self, topic: str, listener: Callable[[Any], object]) -> Unsubscribe:
        """Call `listener` synchronously with each payload of `topic` that this node emits."""
        return _register_callback(self._listeners[get_payload_type(topic).topic], listener)

    def subscribe_to_batches(self, subscriber: Callable[[Sequence[Envelope]], object]) -> Unsubscribe:
        """Call `subscriber` synchronously with each batch of envelopes."""
        return _register_callback(self._batch_subscribers, subscriber)

    def get_upstream_gaps(self, event_filter: Filter) -> UpstreamGaps:
        return UpstreamGaps(self._node, event_filter)

    def open_stream(self, event_filter: Filter) -> EventStream:
        stream = EventStream(self.get_upstream_gaps(event_filter), self.subscribe_to_batches)
        self._streams[stream] = None
        if self._closed:
            stream.fail_after_shutdown()
        return stream

    def invoke_callback[T](self, function: Callable[[T], object], argument: T) -> None:
        try:
            function(argument)
        except Exception as error:
            name = getattr(function, "__qualname__", "")
            self._runtime.log(f"subscriber {name} raised {error!r}")
            self._runtime.log_traceback(error)


def _are_drafts_plain(drafts: Sequence[DraftFields]) -> bool:
    """Return whether `drafts` have no `data` to copy and no summary to normalize."""
    summaries = [draft.summary for draft in drafts if not draft.data]
    return len(summaries) == len(drafts) and (not drafts or are_summaries_normalized(summaries))


async def _prepare_drafts(drafts: Sequence[DraftFields]) -> Sequence[DraftFields]:
    """Validate `drafts`, copy their `data` and normalize their summaries. Raises `ValueError`."""
    prepared: list[DraftFields] = []
    for chunk in batched(drafts, _DRAFTS_PER_CHECKPOINT, strict=False):
        if prepared:
            await trio.lowlevel.checkpoint()
        prepared += convert_to_drafts(
            DraftFields(it.kind, it.type, normalize_summary(it.summary), *astuple(it)[3:]) for it in chunk
        )
    return prepared


def _generate_ids(prefix: str) -> Iterator[str]:
    """Yield UUIDs made of the random `prefix` and a 12-digit counter, which is cheaper than random UUIDs."""
    suffixes = [f"{number:02}" for number in range(100)]  # Formatting each counter would take twice as long.
    return chain.from_iterable(map(f"{prefix}{hundreds}".__add__, suffixes) for hundreds in count(10**9))


def _register_callback[T](callbacks: list[T], callback: T) -> Unsubscribe:
    def unsubscribe() -> None:
        if callback in callbacks:
            callbacks.remove(callback)

    callbacks.append(callback)
    return unsubscribe


def get_payload_type(topic: str) -> type[Payload]:
    if topic not in TOPICS:
        raise ValueError(f"unknown topic {topic!r}; expected one of: {', '.join(TOPICS)}")
    return TOPICS[topic]
