"""Pipelined, acknowledged publishing over one WebSocket.

Calls append to a batch while earlier batches are in flight, so a higher call rate gives larger batches.
Nothing is ever resent, because the node cannot distinguish a duplicate from a new event.
"""

from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NoReturn

from msgspec import Struct

from feedmesh.actors.client.messages import PublishMessage
from feedmesh.actors.client.responses import (
    CLOSED_MESSAGE,
    NodeError,
    decode_response,
    make_unreachable_error,
)
from feedmesh.actors.client.websocket import CLIENT_FEED_SETTINGS, EventSocket, open_socket
from feedmesh.actors.events.data import encode_data
from feedmesh.actors.events.envelope import Draft
from feedmesh.actors.mesh.peer_client import PeerClient
from feedmesh.transport import TransportError, UpgradeRejectedError
from feedmesh.transport.concurrency import Notifier, get_async_library, open_task_group

# This many events fit in one message however long their fields are.
MAX_BATCH_EVENTS = 1000
# An event with `data` counts as one more event for each this many bytes of it, so the batch still fits.
_DATA_BYTES_PER_EVENT = 1024

# Enough batches to keep the node busy while the next one fills. Beyond these limits, callers block.
_MAX_IN_FLIGHT = 4
_MAX_UNSENT = 2


@dataclass(slots=True)
class _Batch:
    drafts: list[Draft] = field(default_factory=list)
    weight: int = 0  # toward `MAX_BATCH_EVENTS`
    is_completed: bool = False
    completion: Notifier = field(default_factory=Notifier)
    ids: list[str] = field(default_factory=list)
    failure: NodeError | None = None
    has_detached_events: bool = False  # a caller may never wait on its receipt


class _Reply(Struct):
    """An acknowledgement, or with neither field a heartbeat."""

    ids: list[str] | None = None
    error: str | None = None


class Receipt(Struct, frozen=True):
    """A handle for awaiting the acknowledgement of one enqueued event."""

    _batch: _Batch
    _index: int

    async def wait(self) -> str:
        """Return the event's id once the node has stored the event. Raises `NodeError`."""
        if not self._batch.is_completed:
            await self._batch.completion.wait()
        if failure := self._batch.failure:
            raise NodeError(str(failure), failure.status)
        return self._batch.ids[self._index]


class Publisher:
    """Batches drafts, sends them to the node and matches acknowledgements to batches."""

    def __init__(self, peer_client: PeerClient, before_sending: Callable[[], Awaitable[None]]) -> None:
        self._peer_client = peer_client
        self._before_sending = before_sending
        self._unsent: deque[_Batch] = deque()
        self._in_flight: deque[_Batch] = deque()
        self._sender = Notifier()
        self._callers = Notifier()
        self._deferred_error: NodeError | None = None
        self._closed = False

    async def enqueue_draft(self, draft: Draft, *, detached: bool) -> Receipt:
        """Append `draft` to the next batch, blocking only while the queue is full.

        `detached` means that the caller may never wait on the receipt. If such an event fails, the error is
        raised by the next detached call or by `flush`.
        """
        unsent = self._unsent
        while len(unsent) >= _MAX_UNSENT and unsent[-1].weight >= MAX_BATCH_EVENTS:
            await self._callers.wait()
        if self._closed:
            raise RuntimeError(CLOSED_MESSAGE)
        if detached:
            self._raise_deferred_error()
        if not unsent or unsent[-1].weight >= MAX_BATCH_EVENTS:
            unsent.append(_Batch())
            self._sender.notify_all()
        batch = unsent[-1]
        batch.drafts.append(draft)
        batch.weight += 1 if draft.data is None else 2 + len(encode_data(draft.data)) // _DATA_BYTES_PER_EVENT
        batch.has_detached_events |= detached
        return Receipt(batch, len(batch.drafts) - 1)

    async def flush(self) -> None:
        for batch in (*self._in_flight, *self._unsent):
            if not batch.is_completed:
                await batch.completion.wait()
        self._raise_deferred_error()

    def _raise_deferred_error(self) -> None:
        failure, self._deferred_error = self._deferred_error, None
        if failure:
            raise failure

    async def run(self) -> NoReturn:
        """Send batches. Connects on demand, so a node restart between two publishes causes no error."""
        try:
            while True:
                await self._wait_until_sendable()
                try:
                    await self._connect_and_send()
                except TransportError as error:
                    self._fail_all_batches(error)
        finally:
            self._closed = True
            self._fail_all_batches("the client was closed")

    async def _wait_until_sendable(self) -> None:
        while not self._unsent or len(self._in_flight) >= _MAX_IN_FLIGHT:
            await self._sender.wait()
        await self._before_sending()
        # If the socket has closed, this task is cancelled and must not dequeue a batch.
        await get_async_library().lowlevel.checkpoint_if_cancelled()

    def _start_next_batch(self) -> list[Draft]:
        self._in_flight.append(self._unsent.popleft())
        self._callers.notify_all()
        return self._in_flight[-1].drafts

    async def _connect_and_send(self) -> None:
        try:
            async with (
                open_socket(self._peer_client, {"events": "none"}) as socket,
                open_task_group() as task_group,
            ):
                task_group.start_soon(self._send_batches, socket)
                await self._receive_acks(socket)
        except UpgradeRejectedError:  # for example, behind a proxy without WebSocket support
            while True:
                await self._wait_until_sendable()
                await self._post_batch()

    async def _send_batches(self, socket: EventSocket) -> None:
        # `_receive_acks` gets the same error, after it has processed the earlier acknowledgements.
        with suppress(TransportError):
            while True:
                await self._wait_until_sendable()
                await socket.send(PublishMessage(self._start_next_batch()))

    async def _receive_acks(self, socket: EventSocket) -> None:
        while True:
            try:
                reply = await socket.receive(_Reply)
            except TransportError:
                if self._in_flight:
                    raise
                return
            if reply.ids is not None or reply.error is not None:
                self._complete_oldest_batch(
                    reply.ids or NodeError(f"the node rejected the events: {reply.error}")
                )

    async def _post_batch(self) -> None:
        body = {"events": self._start_next_batch()}
        response = await self._peer_client.fetch(
            "/events/publish", body=body, timeout_s=CLIENT_FEED_SETTINGS.idle_timeout_s
        )
        try:
            self._complete_oldest_batch(
                decode_response(*response, _Reply).ids or NodeError("the node's response has no `ids`")
            )
        except NodeError as error:
            self._complete_oldest_batch(error)

    def _complete_oldest_batch(self, outcome: list[str] | NodeError) -> None:
        """Apply `outcome` to the oldest batch in flight: acknowledgements arrive in the order sent."""
        batch = self._in_flight.popleft()
        if isinstance(outcome, NodeError):
            batch.failure = outcome
            self._deferred_error = self._deferred_error or (outcome if batch.has_detached_events else None)
        else:
            batch.ids = outcome
        batch.is_completed = True
        batch.completion.notify_all()
        self._sender.notify_all()

    def _fail_all_batches(self, reason: object) -> None:
        """Fail every batch. Unsent ones fail too, or they would overtake events that the caller resends."""
        failure = make_unreachable_error(self._peer_client.url, reason)
        if unacknowledged_count := sum(len(batch.drafts) for batch in self._in_flight):
            failure = NodeError(
                f"{failure}; {unacknowledged_count:,} unacknowledged event(s) may have been published"
            )
        while self._unsent:
            self._start_next_batch()
        while self._in_flight:
            self._complete_oldest_batch(failure)
