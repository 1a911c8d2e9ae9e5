"""Reading a range of a node's stored events, one page at a time."""

from collections import deque
from collections.abc import Mapping
from datetime import datetime
from typing import Self

from feedmesh.actors.client.requests import RequestSender
from feedmesh.actors.client.subscription import ClientRuntime
from feedmesh.actors.events.envelope import Envelope
from feedmesh.actors.responses import HistoryRange

HISTORY_PATH = "/events/history"


class HistoryIterator:
    """An async iterator of stored events, oldest first. A read that fails or is cancelled can be repeated."""

    def __init__(self, requests: RequestSender, runtime: ClientRuntime, query: Mapping[str, str]) -> None:
        self._requests = requests
        self._query = dict(query)
        self._runtime = runtime
        self._page: deque[Envelope] = deque()
        self._has_more = True
        self._cursor_after_page: str | None = None

    @property
    def cursor(self) -> str | None:
        """The cursor after the last event, for `follow` or as `since`. `None` until the iteration has ended."""
        return None if self._has_more or self._page else self._cursor_after_page

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Envelope:
        while not self._page:
            if not self._has_more:
                raise StopAsyncIteration
            since = {"since": self._cursor_after_page} if self._cursor_after_page else {}
            response = await self._requests.fetch_json(HistoryRange, HISTORY_PATH, self._query | since)
            if response.gap:
                summary = "part of the requested range is missing from the node's history"
                self._page.append(self._runtime.build_gap("", summary, "unknown"))
            self._page += response.events
            self._cursor_after_page, self._has_more = response.next, response.more
        return self._page.popleft()


def build_range_query(since: datetime | str | None, until: datetime | str | None) -> dict[str, str]:
    query = {}
    for name, bound in (("since", since), ("until", until)):
        if isinstance(bound, datetime):
            if bound.tzinfo is None:
                raise ValueError(f"`{name}` needs a time zone, got {bound}")
            query[name] = bound.isoformat(timespec="milliseconds")
        elif bound:
            query[name] = bound
    return query
