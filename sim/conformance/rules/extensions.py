"""Rules for feedmesh's extensions. All are optional, but one that a node offers should match feedmesh's."""

from typing import Any, Literal

import trio
from msgspec import UNSET, UnsetType

from feedmesh.sim.conformance.rules import audit
from feedmesh.sim.conformance.rules.access import (
    ONE_EVENT_PATH,
    PROXY_HEADERS,
    is_local_target,
    probe_unauthenticated_headers,
)
from feedmesh.sim.conformance.rules.schemas import (
    Event,
    Schema,
    fetch_recent,
    fetch_retained_events,
    get_ids,
    require_envelopes,
)
from feedmesh.sim.conformance.rules.streams import PUBLISH_PATH, run_publish_probe
from feedmesh.sim.conformance.target import (
    REQUEST_TIMEOUT_S,
    NotCheckedError,
    NotOfferedError,
    Reply,
    RuleViolationError,
    TargetNode,
    build_auth_headers,
    make_unique_name,
)
from feedmesh.transport import TransportError
from feedmesh.transport.interface import UpgradeRejectedError

_WEBSOCKET_PATH = "/events/ws"


class _Ids(Schema):
    ids: list[str]


class _Message(Schema):
    events: list[Event]
    cursor: str


class _FeedState(Schema):
    state: Literal["connecting", "up", "down", "old", "off"]
    reason: str | None = None


class _Peer(Schema):
    feed: _FeedState | UnsetType = UNSET


class _OpenApiDocument(Schema):
    openapi: str
    paths: dict[str, Any]


async def check_websocket(target: TargetNode) -> None:
    """`/events/ws` is a WebSocket that opens with `{events, cursor}`."""
    reply = Reply(f"GET {_WEBSOCKET_PATH}\nupgrade: websocket")
    try:
        with trio.move_on_after(REQUEST_TIMEOUT_S):
            async with target.client.open_socket(
                target.url + _WEBSOCKET_PATH, build_auth_headers(target.token)
            ) as messages:
                reply.status = 101
                reply.body += (await messages.receive()).encode()
    except UpgradeRejectedError as error:
        raise NotOfferedError(str(error)) from None
    except TransportError as error:
        if not reply.status:  # The Node.js HTTP server closes the connection on an unhandled upgrade.
            raise NotOfferedError(f"the WebSocket did not open: {error}") from None
        raise RuleViolationError(str(error), reply) from None
    reply.parse_body(_Message, 101)


async def check_publish(target: TargetNode) -> None:
    """`POST /events/publish` returns `{ids}`, and rejects the kind `mesh`."""
    reply, *_ = await target.run_once(run_publish_probe)
    reply.expect(len(reply.require_offered().parse_body(_Ids).ids) == 1, "`ids` does not have exactly one id")
    forged = {"kind": "mesh", "type": "check", "summary": "A test, which should have been refused"}
    (await target.post(PUBLISH_PATH, forged)).expect_error(400)


async def check_recent_root(target: TargetNode) -> None:
    """`/events/recent?root=` keeps only the events of that root."""
    newest = (await fetch_retained_events(target))[-1]
    if (await fetch_recent(target, root=make_unique_name()))[1].events:
        raise NotOfferedError("`root` is ignored")
    reply, page = await fetch_recent(target, root=newest.root_id)
    reply.expect(
        all(event.root_id == newest.root_id for event in page.events), "an event has a different `rootId`"
    )
    if newest.id not in get_ids(page.events):
        reply.expect(
            newest.id not in get_ids(await fetch_retained_events(target)), f"the event {newest.id} is missing"
        )


async def check_mesh_feed_state(target: TargetNode) -> None:
    """`/mesh` returns the state of each peer's feed."""
    peers = (reply := (await target.get("/mesh")).require_offered()).decode(reply.body, Any)
    if not peers or not isinstance(peers, list):
        raise NotCheckedError("the node lists no peer")
    if all(peer.feed is UNSET for peer in reply.parse_body(list[_Peer])):
        raise NotOfferedError("no peer has `feed`")


async def _expect_access_denied(target: TargetNode, path: str, headers: dict[str, str], status: int) -> None:
    reply = await target.get(path, headers)
    if reply.require_offered().status == 200:
        raise NotOfferedError("the request is accepted, as in AgentX")
    reply.expect_error(status)


async def check_access_legacy(target: TargetNode) -> None:
    """From another machine, the legacy stream needs the token too."""
    await _expect_access_denied(
        target, "/events", dict(await target.run_once(probe_unauthenticated_headers)), 401
    )


async def check_access_proxy(target: TargetNode) -> None:
    """A client that connects through a proxy on the node's own machine needs the token."""
    await require_envelopes(target)
    if not is_local_target(target):
        raise NotCheckedError("needs a loopback URL")
    await _expect_access_denied(target, ONE_EVENT_PATH, PROXY_HEADERS, 401)


async def check_access_origin(target: TargetNode) -> None:
    """A web page from another origin gets 403."""
    await _expect_access_denied(
        target, ONE_EVENT_PATH, {**build_auth_headers(target.token), "origin": "https://example.com"}, 403
    )


async def check_audit_paging(target: TargetNode) -> None:
    """`/api/events?before=<id>` returns the page after that event."""
    first, second, *_ = await audit.require_events(target, min_count=2)
    reply, events = await audit.list_events(target, before=first.id)
    if first.id in [event.id for event in events]:
        raise NotOfferedError("`before` is ignored")
    reply.expect(events and events[0].id == second.id, f"expected the event {second.id} next")


async def check_metrics(target: TargetNode) -> None:
    """`/metrics` is in Prometheus's text format."""
    reply = (await target.get("/metrics")).require_offered()
    reply.expect_status(200)
    reply.expect(b"# TYPE " in reply.body, "the response has no `# TYPE` line")


async def check_openapi(target: TargetNode) -> None:
    """`/openapi.json` is an OpenAPI document."""
    (await target.get("/openapi.json")).require_offered().parse_body(_OpenApiDocument)
