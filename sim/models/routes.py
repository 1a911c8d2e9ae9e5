"""The HTTP API of AgentX: feedmesh's routes without its extensions, under AgentX's access rules."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from ipaddress import ip_address

import msgspec

from feedmesh.actors.events.filters import Filter
from feedmesh.actors.events.sse import SseParser
from feedmesh.actors.mesh.peers import PeerManager
from feedmesh.actors.node_state import NodeState
from feedmesh.actors.readers import Page, ReaderRegistry
from feedmesh.actors.ring import Ring
from feedmesh.actors.server import browser_app
from feedmesh.actors.server.access import Access, AccessControl
from feedmesh.actors.server.dependencies import Dependencies
from feedmesh.actors.server.endpoint import (
    Endpoint,
    HttpError,
    RouteHandler,
    encode_sse_frame,
    make_json_response,
    make_sse_response,
    parse_positive_limit,
    read_json,
)
from feedmesh.actors.server.route_table import ENDPOINTS
from feedmesh.actors.server.routes import audit, cancellation, listings, mesh, metrics, tasks, websocket
from feedmesh.actors.server.routes.events import parse_filter
from feedmesh.actors.server.routes.legacy import LegacySseEncoder
from feedmesh.actors.server.routes.streams import make_page_writer
from feedmesh.actors.settings.permissions import has_token
from feedmesh.transport import Request, Response

# Routes that submit work, such as `/events/publish`, are kept: they model the rest of the AgentX daemon.
_EXTENSION_ENDPOINTS = [
    endpoint
    for module in (audit, browser_app, cancellation, listings, metrics, websocket)
    for endpoint in module.ENDPOINTS
]
_EXTENSION_TASK_FIELDS = ("idempotencyKey", "deadline", "sentAt", "ancestorTaskIds")
_FILTER_PARAMETERS = ("kind", "skip", "origin", "agent")


def build_endpoints(*, has_roots: bool, has_recent: bool, has_feed: bool) -> list[Endpoint]:
    async def handle_stream(
        request: Request, node: NodeState, access: AccessControl, readers: ReaderRegistry, peers: PeerManager
    ) -> Response:
        if has_feed and request.query.get("format") == "envelope":
            _check_access(node, access, request)
            write = make_page_writer(
                readers, _parse_filter(node, request), None, _AgentXSseEncoder(node.name)
            )
            return make_sse_response(write, {"x-agentx-feed": "1"})
        # The legacy stream requires no token.
        encoder = _AgentXLegacyEncoder(LegacySseEncoder.from_query(node, peers, request.query), has_roots)
        return make_sse_response(make_page_writer(readers, Filter(node=node.name), None, encoder))

    overrides: dict[str, RouteHandler] = {
        "/events": handle_stream,
        "/events/recent": _require_access(_handle_recent),
        "/task": _require_access(_handle_task),
        "/mesh": _require_access(_handle_peers),
    }

    def adapt_endpoint(endpoint: Endpoint) -> Endpoint:
        handle = endpoint.handler if endpoint.access is Access.OPEN else _require_access(endpoint.handler)
        return replace(endpoint, handler=overrides.get(endpoint.pattern, handle), access=Access.OPEN)

    return [
        adapt_endpoint(endpoint)
        for endpoint in ENDPOINTS
        if endpoint not in _EXTENSION_ENDPOINTS and (has_recent or endpoint.pattern != "/events/recent")
    ]


def _require_access(handle: RouteHandler) -> RouteHandler:
    async def handle_with_access_check(
        request: Request, node: NodeState, access: AccessControl, dependencies: Dependencies
    ) -> object:
        _check_access(node, access, request)
        return await dependencies.call_handler(handle, request)

    return handle_with_access_check


def _check_access(node: NodeState, access: AccessControl, request: Request) -> None:
    """Raise a 401 error if AgentX would reject `request`.

    AgentX allows every request if no token is configured, and trusts loopback connections even from a proxy.
    """
    is_trusted = node.settings.auth.trust_loopback and ip_address(request.remote_address).is_loopback
    if has_token(node.settings) and not is_trusted and not access.identify_caller(request).has_valid_token:
        raise HttpError(401, "Unauthorized")


async def _handle_task(request: Request, dependencies: Dependencies) -> object:
    """AgentX ignores feedmesh's fields, so it runs a repeated task again, and has no deadline."""
    fields = await read_json(request, dict[str, object])

    async def read_body() -> bytes:
        return msgspec.json.encode({k: v for k, v in fields.items() if k not in _EXTENSION_TASK_FIELDS})

    return await dependencies.call_handler(tasks.post_task, replace(request, read_body=read_body))


def _parse_filter(node: NodeState, request: Request) -> Filter:
    return parse_filter(
        node, replace(request, query={k: v for k, v in request.query.items() if k in _FILTER_PARAMETERS})
    )


async def _handle_recent(request: Request, node: NodeState, ring: Ring) -> Response:
    since, event_filter = request.query.get("since"), _parse_filter(node, request)
    await ring.update_indexes(event_filter, since)
    return make_json_response(ring.get_recent(event_filter, since, parse_positive_limit(request)))


async def _handle_peers(request: Request, peers: PeerManager, ring: Ring) -> Response:
    views = msgspec.to_builtins(await mesh.list_peers(request, peers, ring))
    return make_json_response([_omit_fields(view, "feed") for view in views])


@dataclass(frozen=True, slots=True)
class _AgentXSseEncoder:
    """Encodes AgentX's envelope stream. It has no `id:` lines, so a client cannot resume it."""

    node: str

    def __call__(self, page: Page) -> bytes:
        if page.batch:
            return b"".join(encode_sse_frame("envelope", envelope) for envelope in page.batch.envelopes)
        return f": feed {self.node}\n\n".encode() if page.opening else b": ping\n\n"


@dataclass(frozen=True, slots=True)
class _AgentXLegacyEncoder:
    """Encodes AgentX's legacy stream: no heartbeat, and no `rootId` or `node` unless `has_roots`."""

    encoder: LegacySseEncoder
    has_roots: bool

    def __call__(self, page: Page) -> bytes:
        if not page.batch:
            return self.encoder(page) if page.opening else b""
        if self.has_roots:
            return self.encoder(page)
        return b"".join(
            encode_sse_frame(
                frame.event.decode(), _omit_fields(msgspec.json.decode(frame.data or b""), "rootId", "node")
            )
            for frame in SseParser().feed(self.encoder(page))
        )


def _omit_fields(fields: Mapping[str, object], *names: str) -> dict[str, object]:
    return {name: value for name, value in fields.items() if name not in names}
