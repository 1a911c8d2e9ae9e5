"""Publishing events, and reading the recent ones."""

from collections.abc import Sequence
from itertools import batched, groupby
from typing import Annotated

import msgspec
import trio
from msgspec import UNSET, Meta, UnsetType
from msgspec.structs import replace

from feedmesh.actors.events.bus import Bus
from feedmesh.actors.events.envelope import MAX_ID_CHARS, Draft, DraftFields, Envelope, Type
from feedmesh.actors.events.filters import Filter
from feedmesh.actors.events.reserved import reject_reserved_event
from feedmesh.actors.feed_sse import RESUMABLE_HEADER
from feedmesh.actors.history import History
from feedmesh.actors.mesh.announcer import attribute_to_author
from feedmesh.actors.node_state import NodeState
from feedmesh.actors.responses import Published
from feedmesh.actors.ring import Recent
from feedmesh.actors.runtime import Runtime
from feedmesh.actors.server.access import Access
from feedmesh.actors.server.endpoint import (
    EndpointList,
    HttpError,
    JsonBody,
    LineageBody,
    convert_error,
    parse_positive_limit,
    read_json,
)
from feedmesh.actors.server.publish_throttle import PublishThrottle
from feedmesh.actors.server.query import parse_choice
from feedmesh.transport import Request, Response

ENDPOINTS = EndpointList()

# Creating this many envelopes blocks the event loop for about 10 ms.
MAX_EVENTS_PER_PUBLISH = 10_000

# trio has no time slices. A large publish yields to the scheduler once per this many events; otherwise it
# would starve small requests and the streams that must deliver its events.
_EVENTS_PER_CHECKPOINT = 80

# A larger response is encoded in steps of a few milliseconds each, with memory reserved at the typical size.
_EVENTS_PER_ENCODING_STEP = 5000
_TYPICAL_EVENT_BYTES = 400

FILTERS = {
    "kind": "Only these kinds, separated by commas.",
    "type": "Only these types, separated by commas.",
    "skip": "Not these types, separated by commas.",
    "origin": "`local` for only the events that this node published.",
    "node": "Only the events that the node of this name published.",
    "agent": "Only events with this `agentId`.",
    "root": "Only events with this `rootId`.",
}

# A follower that opened its stream to AgentX uses the header to detect an upgrade during its catch-up.
_RECENT_HEADERS = {"content-type": "application/json", RESUMABLE_HEADER: "1"}


class Drafts(JsonBody, frozen=True):
    events: Annotated[list[Draft], Meta(max_length=MAX_EVENTS_PER_PUBLISH)]


class _OptionalDrafts(JsonBody, frozen=True):
    events: list[DraftFields] | UnsetType = UNSET


class CustomEvent(LineageBody, frozen=True, kw_only=True):
    name: Type
    summary: str | None = None  # default: `name`
    ref: Annotated[str, Meta(max_length=MAX_ID_CHARS)] | None = None
    by: str | None = None


class CustomEventPublished(JsonBody, frozen=True):
    ok: bool
    event: Envelope


def parse_filter(node: NodeState, request: Request) -> Filter:
    get = request.query.get
    publisher = get("node")
    if parse_choice(request, "origin", "local"):
        if publisher and publisher != node.name:
            raise HttpError(400, f"`origin=local` conflicts with `node`: this node is {node.name}")
        publisher = node.name
    return Filter.from_options(
        get("kind", ""), get("type", ""), get("skip", ""), get("agent"), publisher, get("root")
    )


@ENDPOINTS.register(
    "GET",
    "/events/recent",
    Access.READ,
    query={
        **FILTERS,
        "since": "Only events after this event id, cursor or ISO time.",
        "limit": "At most this many, keeping the newest.",
    },
    response=Recent,
)
async def list_recent_events(
    request: Request, node: NodeState, history: History, runtime: Runtime
) -> Response:
    """The events that the node still retains, oldest first."""
    event_filter, since = parse_filter(node, request), request.query.get("since")
    recent = await history.read_recent(event_filter, since, parse_positive_limit(request))
    if len(recent.events) <= _EVENTS_PER_ENCODING_STEP:
        return Response(200, _RECENT_HEADERS, msgspec.json.encode(recent))
    head, _, tail = msgspec.json.encode(replace(recent, events=())).partition(b"[]")
    body = bytearray(head + b"[")
    with runtime.budgets.requests.reserve_bytes(request.remote_address) as reservation:
        await reservation.request_size(len(recent.events) * _TYPICAL_EVENT_BYTES)
        for events in batched(recent.events, _EVENTS_PER_ENCODING_STEP, strict=False):
            await trio.lowlevel.checkpoint()
            body += msgspec.json.encode(events)[1:-1] + b","
    body[-1:] = b"]" + tail
    return Response(200, _RECENT_HEADERS, body.take_bytes())


@ENDPOINTS.register("POST", "/events/publish", Access.PUBLISH, body=Draft | Drafts)
async def publish_events(
    request: Request, node: NodeState, bus: Bus, history: History, publish_throttle: PublishThrottle
) -> Published:
    """Publish one event, or several: all of them or none."""
    async with publish_throttle.throttle_request(await request.read_body()):
        drafts = (await read_json(request, _OptionalDrafts)).events
        if drafts is UNSET:
            drafts = [await read_json(request, Draft)]
        return Published(await publish_drafts(node, bus, history, drafts))


@ENDPOINTS.register("POST", "/events", Access.PUBLISH)
async def publish_custom_event(
    request: Request, body: CustomEvent, node: NodeState, bus: Bus, history: History
) -> CustomEventPublished:
    """Publish one event of the kind `custom`, with `name` as its type, as AgentX does."""
    if node.stopping:
        raise HttpError(503, "the node is stopping")
    with convert_error(ValueError, 400):
        reject_reserved_event("custom", body.name)
    summary, agent_id = attribute_to_author(body.summary or body.name, body.by, node.settings)
    with body.use_lineage():
        [event] = await bus.publish_many([Draft("custom", body.name, summary, agent_id, body.ref or None)])
    history.make_revocable([event])
    return CustomEventPublished(ok=True, event=event)


async def publish_drafts(
    node: NodeState, bus: Bus, history: History, drafts: Sequence[DraftFields]
) -> list[str]:
    """Publish `drafts` atomically and return their ids. Call `history.confirm_events` before acknowledging them."""
    if node.stopping:
        raise HttpError(503, "the node is stopping")
    if len(drafts) > MAX_EVENTS_PER_PUBLISH:
        raise HttpError(
            400, f"{len(drafts):,} events in one publish; the limit is {MAX_EVENTS_PER_PUBLISH:,}"
        )
    with convert_error(ValueError, 400):
        for (kind, type_), _ in groupby([(draft.kind, draft.type) for draft in drafts]):
            reject_reserved_event(kind, type_)
        envelopes = await bus.publish_decoded(drafts)
    history.make_revocable(envelopes)
    for _ in range(len(envelopes) // _EVENTS_PER_CHECKPOINT):
        await trio.lowlevel.cancel_shielded_checkpoint()
    return [envelope.id for envelope in envelopes]
