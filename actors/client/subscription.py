"""A subscription to a node's live events, which resumes after every disconnect.

It runs the same follower as a node does. A feedmesh node is read over its WebSocket. AgentX, or a node behind
a proxy without WebSocket support, is read over SSE.
"""

import weakref
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Self

from msgspec.structs import replace

from feedmesh.actors import feed
from feedmesh.actors.client.responses import NodeError, build_query, make_status_error, make_unreachable_error
from feedmesh.actors.client.websocket import CLIENT_FEED_SETTINGS, SocketFeedStream, open_socket
from feedmesh.actors.events.envelope import Envelope
from feedmesh.actors.events.filters import EventBatch, Filter
from feedmesh.actors.events.gaps import GAP_KIND, GAP_TYPE, UPSTREAM, Gap, UpstreamGaps, get_gap_key
from feedmesh.actors.events.timestamps import format_timestamp, seconds_to_ms
from feedmesh.actors.feed.follower import is_rejection
from feedmesh.actors.mesh.feed_driver import GAP_DESCRIPTIONS, FeedDriver, FeedOutput
from feedmesh.actors.mesh.feed_stream import FeedSource, FeedStream
from feedmesh.actors.mesh.peer_client import PeerClient
from feedmesh.transport import TransportError, UpgradeRejectedError
from feedmesh.transport.concurrency import Notifier, get_async_library

# Pages buffered for the consumer. Further events stay in the node's send backlog, then in its ring.
_MAX_BUFFERED_PAGES = 2


@dataclass(frozen=True, slots=True)
class ClientRuntime:
    """The services that a client gets from its host: clocks, randomness, ids and logging."""

    read_clocks: Callable[[], feed.ClockReading]
    random: Callable[[], float]
    new_id: Callable[[], str]
    log: Callable[[str], None]

    def build_gap(self, node: str, summary: str, reason: str, peer: str | None = None) -> Gap:
        id_, at = self.new_id(), format_timestamp(seconds_to_ms(self.read_clocks().wall_s))
        return Gap(id_, id_, node, GAP_KIND, GAP_TYPE, at, summary, reason=reason, peer=peer)


class SubscriptionReader(FeedDriver):
    """The background task of an `EventSubscription`: follows the node, and sends pages to the consumer."""

    def __init__(
        self, peer_client: PeerClient, runtime: ClientRuntime, event_filter: Filter, cursor: str | None
    ) -> None:
        super().__init__(feed.FollowerState(is_local_only=False), get_async_library().sleep, runtime.random)
        self._peer_client = peer_client
        self._runtime = runtime
        self._event_filter = event_filter
        self._requested_cursor = cursor or feed.NOW
        self._page: list[Envelope] = []
        self._pages: deque[tuple[list[Envelope], str | None]] = deque()  # each with the cursor after it
        self._pages_changed = Notifier()
        self._has_ended = False
        self.scope = self._library.CancelScope()
        self.open_finished = self._library.Event()  # set when the stream has opened, or never will
        self.first_cursor: str | None = None
        self.failure: BaseException | None = None

    async def run(self) -> None:
        try:
            with self.scope:
                await self.read_events()
        except NodeError as error:
            self.failure = error
        except (Exception, KeyboardInterrupt) as error:
            self.failure = error  # so that the consumer does not take it for the end of the events
            raise
        finally:
            self._has_ended = True
            self._pages_changed.notify_all()
            self.open_finished.set()

    async def read_events(self) -> None:
        if self._requested_cursor in (feed.NOW, feed.START, feed.BOOT):
            started = feed.FollowerStarted(first_cursor=self._requested_cursor)
        else:
            started = feed.FollowerStarted(feed.CursorPosition("", self._requested_cursor))
        await self.follow_peer(started)

    async def take_page(self) -> tuple[list[Envelope], str | None]:
        """Wait for the next page, and return it with the cursor after it. A cancelled call takes no page."""
        while not self._pages:
            if self._has_ended:
                await self._library.lowlevel.checkpoint_if_cancelled()  # the nursery may have the failure
                raise self.failure or StopAsyncIteration
            await self._pages_changed.wait()
        self._pages_changed.notify_all()
        return self._pages.popleft()

    def create_source(self) -> FeedSource:
        query = build_query(self._event_filter)
        return FeedSource(self._peer_client, query, CLIENT_FEED_SETTINGS, self._runtime.read_clocks)

    @asynccontextmanager
    async def open_stream(self, request: feed.OpenStream) -> AsyncIterator[FeedStream]:
        cursor = request.cursor
        async with AsyncExitStack() as stack:
            stream = await self._try_open_websocket(stack, cursor)
            stream = stream or await stack.enter_async_context(self.source.open_sse_stream(request))
            # A malformed `cursor` argument is the caller's error. Any other rejected cursor is a gap.
            if isinstance(result := stream.result, feed.StreamRefused) and is_rejection(result):
                is_malformed = self.state.position is not None and not feed.parse_cursor(cursor)
                if is_malformed and cursor == self._requested_cursor and not self.open_finished.is_set():
                    reason = f"HTTP {result.status} for the cursor {cursor!r:.80}"
                    raise make_unreachable_error(self._peer_client.url, reason)
            yield stream

    async def _try_open_websocket(self, stack: AsyncExitStack, cursor: str) -> FeedStream | None:
        if isinstance(self.state.position, feed.AgentXPosition):
            return None
        try:
            with self.suspend_timeout():  # `open_socket` has its own, and SSE then needs the whole duration.
                socket = await stack.enter_async_context(
                    open_socket(self._peer_client, {**self.source.filters, "cursor": cursor})
                )
        except TransportError as error:
            if isinstance(error, UpgradeRejectedError) and error.status in (401, 403):
                raise make_status_error(error.status) from None  # a retry would fail in the same way
            return None
        settings = replace(
            CLIENT_FEED_SETTINGS, heartbeat_s=socket.heartbeat_s, idle_timeout_s=socket.idle_timeout_s
        )
        self.source = FeedSource(self._peer_client, self.source.filters, settings, self._runtime.read_clocks)
        return SocketFeedStream(socket)

    def handle_output(self, output: FeedOutput) -> None:
        url, is_open = self._peer_client.url, self.open_finished.is_set()
        match output:
            case feed.DeliverEvents(events):
                gaps = UpstreamGaps(self._node_name, self._event_filter)
                is_agentx = isinstance(self.state.position, feed.AgentXPosition)  # It ignores some filters.
                self._page += gaps.convert_events(
                    gaps.select_events(EventBatch.from_envelopes(events)).envelopes if is_agentx else events
                )
            case feed.EmitGap(feed.GapReason.UPSTREAM, peer=peer):
                # If the filter selects the node's `feed:gap` event, that follows and becomes the `Gap`.
                if self._event_filter.root or not self._event_filter.matches_key(
                    get_gap_key(self._node_name)
                ):
                    summary = f"{self._node_name} may have missed events of peer {peer}"
                    self._page.append(self._runtime.build_gap(self._node_name, summary, UPSTREAM, peer))
            case feed.EmitGap(reason):
                summary = (
                    f"this reader may have missed events of {self._node_name}: {GAP_DESCRIPTIONS[reason]}"
                )
                self._page.append(self._runtime.build_gap(self._node_name, summary, reason.value))
            case feed.CommitPosition(feed.CursorPosition(cursor=cursor), feed.CommitMode.SYNC):
                self.first_cursor = cursor
            case feed.EmitStatus(False, reason) if not is_open:
                raise make_unreachable_error(url, reason)
            case feed.EmitStatus(False, reason):
                self._runtime.log(f"{make_unreachable_error(url, reason)}; retrying")
            case feed.EmitStatus(True):
                self._runtime.log(f"reconnected to {url}")
            case feed.ReportLinkState(feed.LinkState.OLD, reason):
                raise NodeError(f"cannot follow {url}: {reason}")
            case feed.ReportLinkState(feed.LinkState.UP) if not is_open:
                if isinstance(self.state.attempt.next_position, feed.CursorPosition):
                    self.first_cursor = self.first_cursor or self._requested_cursor
                self.open_finished.set()

    async def submit_outputs(self) -> None:
        """Pass on a cursor that advanced with no event, so that a saved cursor does not fall out of retention."""
        position = self.state.position
        if not self._page and self.open_finished.is_set() and isinstance(position, feed.CursorPosition):
            events = self._pages.pop()[0] if self._pages else []
            self._pages.append((events, position.cursor))
            self._pages_changed.notify_all()

    async def flush_outputs(self) -> None:
        page, self._page, position = self._page, [], self.state.position
        self._pages.append((page, position.cursor if isinstance(position, feed.CursorPosition) else None))
        self._pages_changed.notify_all()
        while len(self._pages) > _MAX_BUFFERED_PAGES:
            await self._pages_changed.wait()

    @property
    def _node_name(self) -> str:
        return self.state.position.node if self.state.position else ""


class EventSubscription:
    """An async iterator of events. It ends on `close`, `async with` block exit or garbage collection."""

    def __init__(self, reader: SubscriptionReader) -> None:
        self._reader = reader
        self._check_cancellation = get_async_library().lowlevel.checkpoint_if_cancelled
        self._page: deque[Envelope] = deque()
        self._cursor_after_page: str | None = None
        self._cursor_before_page: str | None = None
        self.close = weakref.finalize(self, reader.scope.cancel)

    @property
    def cursor(self) -> str | None:
        """The cursor from which another `follow` resumes without loss. `None` for AgentX, which has none."""
        return (
            self._cursor_before_page if self._page else self._cursor_after_page
        ) or self._reader.first_cursor

    async def __aenter__(self) -> Self:
        """Wait until the stream is open, so that it includes every event published from now on."""
        await self._reader.open_finished.wait()
        if self._reader.failure:
            raise self._reader.failure
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def __aiter__(self) -> AsyncIterator[Envelope]:
        return self

    async def __anext__(self) -> Envelope:
        await self._fill_page()
        return self._page.popleft()

    async def receive_page(self) -> list[Envelope]:
        """Wait for at least one event, and return all remaining events of its page."""
        await self._fill_page()
        events = list(self._page)
        self._page.clear()
        return events

    async def _fill_page(self) -> None:
        await self._check_cancellation()
        while not self._page:
            events, cursor = await self._reader.take_page()
            self._cursor_before_page, self._cursor_after_page = self._cursor_after_page, cursor
            self._page += events
