"""A subscription whose cursor the node stores under a name, which gives at-least-once delivery.

An event counts as handled when the loop requests the next one, or when the block exits normally.
"""

from collections.abc import AsyncIterator

from feedmesh.actors import feed
from feedmesh.actors.client.history import HISTORY_PATH
from feedmesh.actors.client.requests import RequestSender, quote_segment
from feedmesh.actors.client.responses import NodeError, build_query, decode_response
from feedmesh.actors.client.subscription import ClientRuntime, EventSubscription, SubscriptionReader
from feedmesh.actors.events.envelope import Envelope
from feedmesh.actors.events.filters import Filter
from feedmesh.actors.events.gaps import UPSTREAM, Gap
from feedmesh.actors.mesh.peer_client import PeerClient
from feedmesh.actors.responses import ConsumerStatus, HistoryRange
from feedmesh.transport.concurrency import LoopIterator, Notifier, open_task_group

# Each commit is a disk flush on the node. A crash of the consumer repeats the events of about this period.
_COMMIT_INTERVAL_S = 0.2


class ConsumerReader(SubscriptionReader):
    """Starts at the stored cursor, and commits the cursor of each handled page in the background."""

    def __init__(
        self,
        peer_client: PeerClient,
        runtime: ClientRuntime,
        event_filter: Filter,
        cursor: str | None,
        requests: RequestSender,
        name: str,
    ) -> None:
        super().__init__(peer_client, runtime, event_filter, cursor or feed.START)
        self._requests = requests
        self._path = f"/consumers/{quote_segment('consumer', name)}"
        self._current_page: tuple[list[Envelope], str | None] = [], None
        self._handled_cursor: str | None = None
        self._committed_cursor: str | None = None
        self._page_handled = Notifier()
        self._commit_lock = self._library.Lock()  # so that an older cursor cannot overtake a newer one

    async def read_events(self) -> None:
        status, body = await self._requests.fetch_response(self._path)
        if status == 404:
            cursor = await self._put_cursor(self._requested_cursor)
        else:
            cursor = decode_response(status, body, ConsumerStatus).cursor
        self._requested_cursor = self._handled_cursor = self._committed_cursor = cursor
        async with open_task_group() as task_group:
            task_group.start_soon(self._commit_periodically)
            await super().read_events()

    async def take_page(self) -> tuple[list[Envelope], str | None]:
        self._mark_page_handled()
        self._current_page = await super().take_page()
        return self._current_page

    async def commit_handled_events(self, unhandled_count: int) -> None:
        """Commit all but the last `unhandled_count` events of the current page. Raises `NodeError`."""
        if not unhandled_count:
            self._mark_page_handled()
        elif cursor := await self._find_cursor_after(self._current_page[0][:-unhandled_count]):
            self._handled_cursor = cursor
        await self._commit_cursor()

    def _mark_page_handled(self) -> None:
        self._handled_cursor = self._current_page[1] or self._handled_cursor
        self._current_page = [], None
        self._page_handled.notify_all()

    async def _find_cursor_after(self, handled: list[Envelope]) -> str | None:
        """The stream has cursors only between pages, so look up one inside a page in the history."""
        ids = [event.id for event in handled if self._is_stored_event(event)]
        if not ids or self._handled_cursor is None:
            return None
        query = build_query(self._event_filter) | {"since": self._handled_cursor, "limit": str(len(ids))}
        response = await self._requests.fetch_json(HistoryRange, HISTORY_PATH, query)
        is_same_range = [event.id for event in response.events] == ids
        is_gap_handled = not response.gap or any(isinstance(event, Gap) for event in handled)
        return response.next if is_same_range and is_gap_handled else None

    def _is_stored_event(self, event: Envelope) -> bool:
        """The client builds each `Gap` itself, except from a `feed:gap` event that the filter selects."""
        if isinstance(event, Gap):
            return event.reason == UPSTREAM and self._event_filter.matches_event(event)
        return True

    async def _commit_periodically(self) -> None:
        while True:
            while self._handled_cursor == self._committed_cursor:
                await self._page_handled.wait()
            try:
                await self._commit_cursor()
            except NodeError as error:
                if error.status and error.status < 500 and error.status != 429:
                    raise  # A retry would fail in the same way.
                await self._library.sleep(self.source.settings.backoff_max_s)
            await self._library.sleep(_COMMIT_INTERVAL_S)

    async def _commit_cursor(self) -> None:
        async with self._commit_lock:
            if (cursor := self._handled_cursor) and cursor != self._committed_cursor:
                await self._put_cursor(cursor)
                self._committed_cursor = cursor

    async def _put_cursor(self, cursor: str) -> str:
        response = await self._requests.fetch_response(self._path, body={"cursor": cursor}, method="PUT")
        return decode_response(*response, ConsumerStatus).cursor


class ConsumerSubscription(EventSubscription):
    """An `EventSubscription` that commits its cursor when its block exits normally."""

    _reader: ConsumerReader

    def __aiter__(self) -> AsyncIterator[Envelope]:
        """An event whose handling is cancelled goes back to the page, so it is not committed."""
        return LoopIterator(self.__anext__, self._page.appendleft)

    async def __aexit__(self, *exception_info: object) -> None:
        try:
            if exception_info[0] is None:
                await self._reader.commit_handled_events(len(self._page))
        finally:
            self.close()
