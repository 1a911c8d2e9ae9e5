"""A client of one node."""

from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from datetime import datetime
from typing import Any

import msgspec
import trio
from msgspec.structs import replace

from feedmesh.actors.client.consumer import ConsumerReader, ConsumerSubscription
from feedmesh.actors.client.history import HistoryIterator, build_range_query
from feedmesh.actors.client.publisher import Publisher, Receipt
from feedmesh.actors.client.requests import RequestSender
from feedmesh.actors.client.responses import RecentResponse, build_query, decode_response
from feedmesh.actors.client.subscription import ClientRuntime, EventSubscription, SubscriptionReader
from feedmesh.actors.client.websocket import CLIENT_FEED_SETTINGS
from feedmesh.actors.client.work import WorkClient
from feedmesh.actors.events import lineage
from feedmesh.actors.events.data import EventData
from feedmesh.actors.events.envelope import Draft, normalize_summary
from feedmesh.actors.events.filters import Filter, Names
from feedmesh.actors.events.reserved import reject_reserved_event
from feedmesh.actors.mesh.peer_client import PeerClient
from feedmesh.transport.concurrency import open_detached_task_group


@asynccontextmanager
async def open_client(
    peer_client: PeerClient,
    runtime: ClientRuntime,
    default_lineage: lineage.Lineage | None = None,
    agent_id: str | None = None,
) -> AsyncIterator[Client]:
    """Connect to a node and yield a `Client`. Leaving the block waits for every acknowledgement.

    `default_lineage` applies to events that have no other lineage. `agent_id` is the sender of tasks.
    """
    requests = RequestSender(peer_client)
    # This request makes a wrong URL or token raise here, and not at the first use.
    response = await requests.fetch_response(
        "/events/recent", {"limit": "1"}, timeout_s=CLIENT_FEED_SETTINGS.answer_timeout_s
    )
    decode_response(*response, RecentResponse)
    try:
        async with open_detached_task_group() as nursery:
            client = Client(peer_client, requests, runtime, default_lineage, agent_id, nursery)
            yield client
            await client.flush()
    finally:
        requests.is_closed = True


class Client(WorkClient):
    """A client of one node, under trio or asyncio. Connection failures and rejections raise `NodeError`."""

    def __init__(
        self,
        peer_client: PeerClient,
        requests: RequestSender,
        runtime: ClientRuntime,
        default_lineage: lineage.Lineage | None,
        agent_id: str | None,
        nursery: trio.Nursery,
    ) -> None:
        super().__init__(requests, runtime.new_id, default_lineage, agent_id)
        self._peer_client = peer_client
        self._runtime = runtime
        self._nursery = nursery
        self._pending_opens: list[trio.Event] = []
        self._publisher = Publisher(peer_client, self._wait_until_streams_open)
        nursery.start_soon(self._publisher.run)

    def follow(
        self,
        *,
        kind: Names = (),
        type: Names = (),  # noqa: A002 (matches the envelope's field name)
        skip: Names = (),
        agent: str | None = None,
        node: str | None = None,
        root: str | None = None,
        cursor: str | None = None,
        consumer: str | None = None,
    ) -> EventSubscription:
        """Subscribe to matching events from now on, or after `cursor`; `"start"` replays all retained events.

        The subscription resumes automatically after a disconnect. Where events may be missing, it yields a
        `Gap`.

        With `consumer`, the node stores the cursor under that name, and the subscription starts there.
        `cursor` then applies only to a new consumer, and its default is `"start"`.
        """
        self._requests.check_open()
        event_filter = Filter.from_options(kind, type, skip, agent, node, root)
        arguments = self._peer_client, self._runtime, event_filter, cursor
        reader = (
            SubscriptionReader(*arguments)
            if consumer is None
            else ConsumerReader(*arguments, self._requests, consumer)
        )
        self._pending_opens = [event for event in self._pending_opens if not event.is_set()]
        self._pending_opens.append(reader.open_finished)
        self._nursery.start_soon(reader.run)
        return EventSubscription(reader) if consumer is None else ConsumerSubscription(reader)

    def read_history(
        self,
        *,
        kind: Names = (),
        type: Names = (),  # noqa: A002
        skip: Names = (),
        agent: str | None = None,
        node: str | None = None,
        root: str | None = None,
        since: datetime | str | None = None,
        until: datetime | str | None = None,
    ) -> HistoryIterator:
        """Iterate over the stored matches after `since` (a time, an id or a cursor) and up to the time `until`.

        If part of the range is missing, a `Gap` precedes the page of events that it concerns.
        """
        query = build_query(Filter.from_options(kind, type, skip, agent, node, root))
        return HistoryIterator(self._requests, self._runtime, query | build_range_query(since, until))

    async def publish(
        self,
        kind: str,
        type: str,  # noqa: A002
        summary: str,
        *,
        agent_id: str | None = None,
        ref: str | None = None,
        root_id: str | None = None,
        parent_id: str | None = None,
        data: EventData | None = None,
    ) -> str:
        """Publish one event and return its id once the node has stored it. Concurrent calls are batched."""
        draft = self._prepare_draft(Draft(kind, type, summary, agent_id, ref, root_id, parent_id, data))
        return await (await self._publisher.enqueue_draft(draft, detached=False)).wait()

    async def enqueue(
        self,
        kind: str,
        type: str,  # noqa: A002
        summary: str,
        *,
        agent_id: str | None = None,
        ref: str | None = None,
        root_id: str | None = None,
        parent_id: str | None = None,
        data: EventData | None = None,
    ) -> Receipt:
        """`publish` without awaiting the acknowledgement. A later `enqueue` or `flush` raises any failure."""
        draft = self._prepare_draft(Draft(kind, type, summary, agent_id, ref, root_id, parent_id, data))
        return await self._publisher.enqueue_draft(draft, detached=True)

    async def publish_many(self, events: Iterable[Draft | Mapping[str, Any]]) -> list[str]:
        """Publish `events` in order and return their ids. If one event is invalid, none is sent."""
        drafts = [self._prepare_draft(draft) for draft in msgspec.convert(list(events), list[Draft])]
        receipts = [await self._publisher.enqueue_draft(draft, detached=True) for draft in drafts]
        await self.flush()
        return [await receipt.wait() for receipt in receipts]

    async def flush(self) -> None:
        """Wait until the node has acknowledged every enqueued event."""
        await self._publisher.flush()

    def _prepare_draft(self, draft: Draft) -> Draft:
        # The node rejects a whole batch for one invalid event, so validate here and raise in its caller.
        reject_reserved_event(draft.kind, draft.type)
        if (summary := normalize_summary(draft.summary)) is not draft.summary:
            draft = replace(draft, summary=summary)
        if draft.root_id is not None or (current_lineage := self._resolve_lineage()) is None:
            return draft
        return replace(
            draft, root_id=current_lineage.root_id, parent_id=draft.parent_id or current_lineage.parent_id
        )

    async def _wait_until_streams_open(self) -> None:
        """Wait for pending subscriptions, so that they receive the events published after `follow`."""
        for open_finished in self._pending_opens:
            if not open_finished.is_set():
                await open_finished.wait()
