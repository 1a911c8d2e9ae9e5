"""How AgentX 0.55 follows a peer. A `Fault N` comment marks the cause of each of its ten known bugs."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping

import trio
from msgspec import Raw, Struct

from feedmesh.actors.events.decoding import decode_envelope, decode_json
from feedmesh.actors.events.envelope import Envelope
from feedmesh.actors.events.filters import Filter
from feedmesh.actors.events.payloads import FeedChanged
from feedmesh.actors.events.sse import SseParser
from feedmesh.actors.mesh.base_follower import BaseFollower, FollowerContext
from feedmesh.actors.mesh.health import HealthProbe
from feedmesh.actors.mesh.peer_client import PeerClient, describe_status
from feedmesh.sim.models.bus import drop_data
from feedmesh.transport import ClientResponse, TransportError

FIRST_CONTACT_LIMIT = 100
CATCH_UP_LIMIT = 500
DEDUP_CACHE_SIZE = 20_000

# AgentX's timeouts are constants. Here they are multiples of feedmesh's settings, so that they scale with a
# run's settings. Its idle timeout and its old-peer retry interval are the same as feedmesh's.
_BACKOFF_FACTOR = 2  # 1 s, doubling to 60 s
_RESPONSE_TIMEOUT_FACTOR = 30  # 300 s: the default of Node's HTTP client, as AgentX sets none

# The `(node, id)` of the most recently ingested events, shared by all followers of a node.
DedupCache = OrderedDict[tuple[str, str], None]


class _RecentResponse(Struct):
    events: list[Raw] = []
    gap: bool = False


class _InvalidResponseError(Exception):
    """The peer's response is not a feed or a catch-up page."""


class _OldPeerError(Exception):
    """The peer's response has no feed header."""


class NullFollower(BaseFollower):
    """Follows nothing, like AgentX before 0.55."""

    async def run(self, peer_client: PeerClient) -> None:
        await trio.sleep_forever()


class AgentXFollower(BaseFollower):
    """Follows one peer as AgentX 0.55 does: opens the stream, then catches up from `/events/recent`."""

    def __init__(
        self,
        peer: str,
        context: FollowerContext,
        get_health: Callable[[], HealthProbe],
        dedup_cache: DedupCache,
    ) -> None:
        super().__init__(peer, context)
        self._get_health = get_health
        self._dedup_cache = dedup_cache
        self._down_emitted = False
        self._backoff_count = 0
        # Fault 8: neither of these is persisted, so after a restart every peer is a first contact.
        self._last_id: str | None = None
        self._peer_node_name: str | None = None

    async def run(self, peer_client: PeerClient) -> None:
        try:
            while True:
                await self._wait_until_healthy()
                await trio.sleep(await self._run_attempt(peer_client))
        finally:
            mesh = self._context.settings().mesh
            if not (mesh.enabled and mesh.feed.enabled and self.peer in self._context.followers):
                # Fault 10: the cursor is discarded, so only `_dedup_cache` prevents duplicates later.
                self._last_id = self._peer_node_name = None

    async def _wait_until_healthy(self) -> None:
        """Wait until the health probe passes. It is checked between attempts, and never cancels one."""
        if self._get_health().healthy:
            return
        with self._context.bus.open_stream(
            Filter(frozenset({"mesh"}), frozenset({"recovered"}))
        ) as recoveries:

            async def wait_for_recovery() -> None:
                while not self._get_health().healthy:
                    await anext(recoveries)

            if self._get_health().last_check is None:
                with trio.move_on_after(self._context.settings().mesh.health_check.timeout_s):
                    await wait_for_recovery()
            if not self._get_health().healthy:
                self._emit_down("its health probe fails")
                await wait_for_recovery()

    async def _run_attempt(self, peer_client: PeerClient) -> float:
        """Make one connection attempt, and return the delay in seconds before the next."""
        feed = self._context.settings().mesh.feed
        try:
            await self._follow_stream(peer_client)
        except _OldPeerError:
            self._down_emitted = False  # Fault 5: an earlier `feed:down` never gets its `feed:up`.
            self._log_change("not followed: it has no mesh feed")
            return feed.old_peer_retry_s
        except (TransportError, _InvalidResponseError) as error:
            self._emit_down(str(error))
        self._backoff_count += 1
        return _BACKOFF_FACTOR * min(
            feed.backoff_min_s * 2.0 ** min(self._backoff_count - 1, 64), feed.backoff_max_s
        )

    async def _follow_stream(self, peer_client: PeerClient) -> None:
        """Ingest events until the stream ends or goes idle. AgentX emits no event in either case."""
        feed = self._context.settings().mesh.feed
        timeout_s = feed.answer_timeout_s * _RESPONSE_TIMEOUT_FACTOR  # Fault 4: `feed:down` takes 5 min.
        filters = {"origin": "local"} | ({"skip": ",".join(feed.skip_types)} if feed.skip_types else {})
        with trio.move_on_after(timeout_s) as deadline:
            async with peer_client.request("/events", {"format": "envelope", **filters}) as response:
                deadline.deadline = float("inf")
                if response.status != 200:
                    raise _InvalidResponseError(describe_status(response.status))
                if "x-agentx-feed" not in response.headers:
                    raise _OldPeerError  # Fault 5: any other 200 response marks the peer as old.
                await self._catch_up(peer_client, filters, timeout_s)
                timeout_s = 0
                await self._read_stream(response, deadline, feed.idle_timeout_s)
        if deadline.cancelled_caught and timeout_s:
            raise _InvalidResponseError("no answer")

    async def _read_stream(
        self, response: ClientResponse, scope: trio.CancelScope, idle_timeout_s: float
    ) -> None:
        parser = SseParser()
        scope.relative_deadline = idle_timeout_s
        while chunk := await response.receive():
            if frames := parser.feed(chunk):
                self._ingest_events(
                    decode_envelope(frame.data or b"") for frame in frames if frame.event == b"envelope"
                )
                await self._context.bus.flush()
                scope.relative_deadline = idle_timeout_s
            if parser.overflowed:
                raise _InvalidResponseError("it sent an oversized frame")

    async def _catch_up(self, peer_client: PeerClient, filters: Mapping[str, str], timeout_s: float) -> None:
        since = self._last_id
        # Fault 1: before the first event there is no cursor, so it reads the newest 100 and detects no gap.
        page = (
            {"since": since, "limit": str(CATCH_UP_LIMIT)} if since else {"limit": str(FIRST_CONTACT_LIMIT)}
        )
        status, body = await peer_client.fetch("/events/recent", {**filters, **page}, timeout_s=timeout_s)
        missed = _RecentResponse()  # Fault 7: a 404 counts as nothing missed.
        if status == 200:
            try:
                missed = decode_json(body, _RecentResponse)
            except ValueError:
                raise _InvalidResponseError("its catch-up is not JSON") from None
        elif status != 404:
            raise _InvalidResponseError(f"its catch-up answered {describe_status(status)}")

        self._backoff_count = 0  # Fault 6: the backoff resets on connect, even if the stream then fails.
        if self._down_emitted:
            self._down_emitted = False
            self._context.bus.emit_internal(FeedChanged(self.peer, "up"))
        # Fault 2: a full page is reported as a gap, and the events before that page are never read.
        # Fault 3: `gap` means only that the cursor's event was evicted, and only a new event replaces it.
        if since and (missed.gap or len(missed.events) >= CATCH_UP_LIMIT):
            self._context.bus.emit_internal(FeedChanged(self.peer, "gap", "some events may be missing"))
        self._ingest_events(map(decode_envelope, missed.events))

    def _ingest_events(self, decoded: Iterable[Envelope | None]) -> None:
        own_name = self._context.settings().node.name
        new_events = []
        for event in filter(None, decoded):
            self._last_id = event.id
            self._peer_node_name = self._peer_node_name or event.node  # Fault 9: the name is learned once.
            key = event.node, event.id
            if event.node == self._peer_node_name != own_name and key not in self._dedup_cache:
                self._dedup_cache[key] = None
                if len(self._dedup_cache) > DEDUP_CACHE_SIZE:
                    self._dedup_cache.popitem(last=False)
                new_events.append(drop_data(event))
        self._context.bus.enqueue_envelopes(new_events)

    def _emit_down(self, reason: str) -> None:
        if not self._down_emitted:
            self._down_emitted = True
            self._context.bus.emit_internal(FeedChanged(self.peer, "down", reason))
