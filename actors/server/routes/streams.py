"""`GET /events`: the envelope stream (the mesh feed) and the legacy stream, both over SSE."""

from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from feedmesh.actors.events.filters import Filter
from feedmesh.actors.feed import FEED_HEADER, START, Cursor, GapFrame, GapReason, HeartbeatFrame, OpeningFrame
from feedmesh.actors.feed_sse import RESUMABLE_HEADER, encode_frame
from feedmesh.actors.history import History
from feedmesh.actors.mesh.peers import PeerManager
from feedmesh.actors.node_state import NodeState
from feedmesh.actors.readers import MAX_STREAMS, Page, PageEncoder, ReaderRegistry
from feedmesh.actors.server.access import Access, AccessControl
from feedmesh.actors.server.endpoint import EndpointList, convert_error, make_sse_response
from feedmesh.actors.server.query import parse_choice, reject_unknown_parameters
from feedmesh.actors.server.routes import legacy
from feedmesh.actors.server.routes.events import FILTERS, parse_filter
from feedmesh.transport import BodyWriter, Request, Response, SendChunk
from feedmesh.transport.budget import BudgetExceededError

ENDPOINTS = EndpointList()

STREAM_QUERY = {
    **FILTERS,
    "cursor": "Resume after this cursor; `start` for all retained events.",
    "after": "With `cursor=start`, for a reader that last read this node as AgentX: its last cursor, or `agentx`.",
}

_encode_lines = msgspec.json.Encoder().encode_lines


@dataclass(frozen=True, slots=True)
class SseEncoder:
    """Encodes pages as the feed's SSE frames."""

    node: str

    def __call__(self, page: Page) -> bytes:
        if page.batch:
            # A fast path for `encode_frame` of each event. It wraps each JSON line in a frame with a `%d`
            # placeholder for its position, then fills in all the positions at once.
            head = f"id: {page.cursor.boot}.%d\nevent: envelope\ndata: ".encode()
            lines = _encode_lines(page.batch.envelopes)[:-1].replace(b"%", b"%%")
            return (head + lines.replace(b"\n", b"\n\n" + head) + b"\n\n") % tuple(page.batch.positions)
        cursor = str(page.cursor)
        if page.upstream_peer is not None:
            return encode_frame(GapFrame(GapReason.UPSTREAM, cursor, peer=page.upstream_peer))
        if page.gap:
            return encode_frame(GapFrame(page.gap, cursor))
        return encode_frame(OpeningFrame(self.node, cursor) if page.opening else HeartbeatFrame(cursor))


@ENDPOINTS.register(
    "GET",
    "/events",
    Access.READ,
    query={"format": "`envelope`, or absent for the legacy stream.", **STREAM_QUERY, **legacy.FILTERS},
    response="text/event-stream",
)
async def stream_events(
    request: Request,
    node: NodeState,
    access: AccessControl,
    history: History,
    readers: ReaderRegistry,
    peers: PeerManager,
) -> Response:
    """Live events as SSE. With `format=envelope`, every envelope, resumable; otherwise the legacy stream."""
    if parse_choice(request, "format", "envelope") is None:
        reject_unknown_parameters(request, ["format", *legacy.FILTERS], "/events without format=envelope")
        return stream_legacy_events(node, access, readers, peers, request)
    reject_unknown_parameters(request, ["format", *STREAM_QUERY], "/events?format=envelope")
    event_filter, start = parse_stream_request(node, history, readers, request)
    write = make_page_writer(
        readers,
        event_filter,
        start,
        SseEncoder(node.name),
        make_access_check(access, request),
        request.remote_address,
    )

    async def write_and_track(send: SendChunk) -> None:
        with peers.inbound_feeds.track_stream(request):
            await write(send)

    return make_sse_response(write_and_track, {FEED_HEADER: "1", RESUMABLE_HEADER: "1"})


def stream_legacy_events(
    node: NodeState, access: AccessControl, readers: ReaderRegistry, peers: PeerManager, request: Request
) -> Response:
    _check_stream_limit(readers, request)
    encoder = legacy.LegacySseEncoder.from_query(node, peers, request.query)
    local_filter = Filter(node=node.name)
    return make_sse_response(
        make_page_writer(
            readers, local_filter, None, encoder, make_access_check(access, request), request.remote_address
        )
    )


def parse_stream_request(
    node: NodeState, history: History, readers: ReaderRegistry, request: Request
) -> tuple[Filter, Cursor]:
    """Return the event filter and start cursor of a new stream.

    Raises `BudgetExceededError` at the caller's stream limit, and `HttpError` if the cursor is invalid.
    """
    _check_stream_limit(readers, request)
    event_filter = parse_filter(node, request)
    # A browser reconnects with its original URL, so `Last-Event-ID` is newer than the `cursor` parameter.
    requested_cursor = request.headers.get("last-event-id") or request.query.get("cursor")
    if requested_cursor == START:
        return event_filter, history.get_stream_start(event_filter, request.query.get("after"))
    with convert_error(ValueError, 400):
        return event_filter, history.resolve_cursor(requested_cursor, event_filter)


def make_access_check(access: AccessControl, request: Request) -> Callable[[], bool]:
    """Return a function that checks `request` again: a reload may revoke the token of an open stream."""
    return lambda: access.is_allowed(request, Access.READ)


def make_page_writer(
    readers: ReaderRegistry,
    event_filter: Filter,
    start: Cursor | None,
    encoder: PageEncoder,
    is_authorized: Callable[[], bool] = lambda: True,
    caller: str = "",
) -> BodyWriter:
    async def write(send: SendChunk) -> None:
        await readers.serve_reader(
            event_filter, start, encoder, lambda chunks: send(b"".join(chunks)), is_authorized, caller
        )

    return write


def _check_stream_limit(readers: ReaderRegistry, request: Request) -> None:
    if readers.is_at_stream_limit(request.remote_address):
        raise BudgetExceededError(f"the limit of {MAX_STREAMS:,} open streams for one caller is reached", 503)
