"""The demo's main lesson: one outage, for a node with a history and for a node with only a ring."""

from collections.abc import Awaitable, Callable
from functools import partial
from itertools import count
from typing import Literal

import msgspec
import trio
from msgspec import Struct

from feedmesh.actors.feed import LinkState
from feedmesh.actors.history.event_search import SearchResult
from feedmesh.actors.server.endpoint import HttpError
from feedmesh.sim.demo.mesh import REQUEST_TIMEOUT_S, DemoMesh
from feedmesh.transport import TransportError

OBSERVER = "a"
PUBLISHERS = ("b", "c")
# More than the publishers' rings retain.
EVENT_COUNT = 30
# Long enough for the user to see both feeds down.
OUTAGE_S = 3
_STEP_TIMEOUT_S = 30
_POLL_INTERVAL_S = 0.2


class PublisherResult(Struct, frozen=True, rename="camel"):
    node: str
    has_history: bool
    published_count: int
    received_count: int  # by `OBSERVER`
    has_gap: bool


class ComparisonView(Struct, frozen=True):
    phase: Literal["ready", "outage", "catch-up", "done"] = "ready"
    results: list[PublisherResult] = []


class OutageComparison:
    """Cuts off both publishers while each publishes the same events, and reads what the observer received."""

    def __init__(self, mesh: DemoMesh) -> None:
        self.view = ComparisonView()
        self._mesh = mesh
        self._run_numbers = count(1)

    @property
    def is_running(self) -> bool:
        return self.view.phase in ("outage", "catch-up")

    def start(self) -> None:
        """Start a comparison, unless one is running. Raises `HttpError` if a node has a fault."""
        if self.is_running:
            return
        if reason := self._mesh.find_fault():
            raise HttpError(409, f"the comparison needs a healthy mesh, but {reason}")
        self.view = ComparisonView("outage")
        self._mesh.start_action(self._run_comparison)

    async def _run_comparison(self) -> None:
        root, results = f"comparison-{next(self._run_numbers)}", []
        try:
            await self._wait_until("the feeds are not up", partial(self._have_feed_state, LinkState.UP))
            started_at = (await self._fetch(OBSERVER, "/health", dict[str, object]))["time"]
            await self._publish_during_outage(root)
            self.view = ComparisonView("catch-up")
            results = [await self._read_result(node, root, str(started_at)) for node in PUBLISHERS]
        finally:
            self.view = ComparisonView("done" if results else "ready", results)

    async def _publish_during_outage(self, root: str) -> None:
        events = [
            {"kind": "status", "type": "comparison", "summary": _format_summary(number), "rootId": root}
            for number in range(1, EVENT_COUNT + 1)
        ]
        try:
            for node in PUBLISHERS:
                await self._mesh.apply_action("cut", node)
            await self._wait_until("the feeds are not down", partial(self._have_feed_state, LinkState.DOWN))
            for node in PUBLISHERS:
                await self._fetch(node, "/events/publish", dict[str, object], body={"events": events})
            await trio.sleep(OUTAGE_S)
        finally:
            for node in PUBLISHERS:
                await self._mesh.apply_action("heal", node)

    async def _read_result(self, node: str, root: str, started_at: str) -> PublisherResult:
        search = partial(self._fetch, OBSERVER, "/events/search", SearchResult, {"root": root, "node": node})

        async def has_last_event() -> bool:
            return any(event.summary == _format_summary(EVENT_COUNT) for event in (await search()).events)

        await self._wait_until(f"{OBSERVER} has not caught up with {node}", has_last_event)
        result = await search()
        has_history = self._mesh.setups[node].settings.events.history_limits is not None
        has_gap = (result.last_gap_at or "") >= started_at
        return PublisherResult(node, has_history, EVENT_COUNT, len(result.events), has_gap)

    async def _have_feed_state(self, state: LinkState) -> bool:
        states = {view.peer: view.feed.state for view in await self._mesh.fetch_peers(OBSERVER)}
        return all(states.get(node) == state for node in PUBLISHERS)

    async def _wait_until(self, failure: str, condition: Callable[[], Awaitable[bool]]) -> None:
        with trio.move_on_after(_STEP_TIMEOUT_S):
            while not await condition():  # noqa: ASYNC110 (the state is in another process)
                await trio.sleep(_POLL_INTERVAL_S)
            return
        raise TransportError(f"{failure} after {_STEP_TIMEOUT_S} s")

    async def _fetch[T](
        self,
        node: str,
        path: str,
        response_type: type[T],
        query: dict[str, str] | None = None,
        body: object = None,
    ) -> T:
        status, document = await self._mesh.make_client(node).fetch(
            path, query, body, timeout_s=REQUEST_TIMEOUT_S
        )
        if status != 200:
            raise TransportError(f"{path} on {node} responded with status {status}")
        return msgspec.json.decode(document, type=response_type)


def _format_summary(number: int) -> str:
    return f"event {number} of {EVENT_COUNT}"
