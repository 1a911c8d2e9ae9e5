"""Routes for task traces, the events that agents subscribe to, and reminders."""

from contextlib import suppress
from heapq import nlargest
from operator import itemgetter
from typing import Annotated, Any, get_args
from urllib.parse import quote

from msgspec import Meta

from feedmesh.actors.events.decoding import MAX_REQUEST_VALUES
from feedmesh.actors.events.envelope import Id
from feedmesh.actors.events.payloads import TaskStatus
from feedmesh.actors.events.stepwise_decoding import decode_json_in_steps
from feedmesh.actors.events.timestamps import format_timestamp, lacks_time_zone, parse_timestamp
from feedmesh.actors.history import History
from feedmesh.actors.mesh.peer_client import describe_status
from feedmesh.actors.mesh.peers import PeerManager
from feedmesh.actors.node_state import NodeState
from feedmesh.actors.responses import ReminderStatus, ReminderView
from feedmesh.actors.runtime import StoreError
from feedmesh.actors.server.access import Access
from feedmesh.actors.server.endpoint import (
    EndpointList,
    HttpError,
    JsonBody,
    LineageBody,
    make_json_response,
    parse_positive_limit,
)
from feedmesh.actors.server.paging import DEFAULT_PAGE_SIZE, PAGE_PARAMETERS, PageRequest, parse_page_request
from feedmesh.actors.server.peer_lookup import get_peer_client
from feedmesh.actors.server.query import parse_choice
from feedmesh.actors.store import reminders, traces
from feedmesh.actors.store.pages import MAX_ROWID
from feedmesh.actors.store.store import Store
from feedmesh.actors.store.traces import TraceHead
from feedmesh.actors.work.dispatch import TaskDispatcher
from feedmesh.actors.work.reminders import ReminderScheduler
from feedmesh.actors.work.subscriptions import Pulled, SubscriptionSet, pull_events
from feedmesh.actors.work.task import TaskHandle
from feedmesh.transport import Request, Response, TransportError

ENDPOINTS = EndpointList()

MAX_TRACE_LIMIT = 1000

# Below the 30 s that a command waits for this node, so that the error names the peer.
_PEER_TIMEOUT_S = 10

# Starts the cursor of a task that has no stored trace. These are listed before the stored ones.
_UNSTORED_CURSOR_PREFIX = "q"


class Traces(JsonBody, frozen=True):
    traces: list[TraceHead]
    next: str | None = None


class ReminderRequest(LineageBody, frozen=True, kw_only=True):
    id: Id
    title: Annotated[str, Meta(min_length=1, max_length=10_000)]
    agent: Id
    due: str  # an ISO time with a zone, or a date, which means midnight UTC


class ReminderPage(JsonBody, frozen=True):
    reminders: list[ReminderView]
    next: str | None = None


@ENDPOINTS.register(
    "GET",
    "/traces",
    Access.EXECUTE,
    query={
        "agentId": "Only this agent's traces.",
        "status": "Only this status. `forwarded` lists the unfinished tasks that were sent to peers.",
        **PAGE_PARAMETERS,
        "limit": f"Default {DEFAULT_PAGE_SIZE}, at most {MAX_TRACE_LIMIT:,}.",
    },
)
async def list_traces(request: Request, store: Store, dispatch: TaskDispatcher) -> Traces:
    """This node's queued tasks and then its traces, newest first, with each message and output truncated."""
    page, agent_id = parse_page_request(request, MAX_TRACE_LIMIT), request.query.get("agentId")
    status = parse_choice(request, "status", "queued", "forwarded", "in-flight", *get_args(TaskStatus))
    heads: list[tuple[object, TraceHead]] = []
    is_before_stored = not page.cursor or page.cursor.startswith(_UNSTORED_CURSOR_PREFIX)
    before_rowid = MAX_ROWID if is_before_stored else page.before_rowid
    if is_before_stored:
        heads += _list_unstored_heads(dispatch, page, agent_id, status or "queued")
    if status not in ("queued", "forwarded"):
        queued_ids = {head.task_id for _, head in heads}  # Some may start during the read.
        filters = {"agent_id": agent_id, "status": status}
        stored = await traces.read_newest(store, filters, before_rowid, page.limit + 1)
        heads += [(rowid, head) for rowid, head in stored if head.task_id not in queued_ids]
    return Traces(*page.select_page(heads))


def _list_unstored_heads(
    dispatch: TaskDispatcher, page: PageRequest, agent_id: str | None, status: str
) -> list[tuple[str, TraceHead]]:
    """Return one more than a page of the queued or forwarded tasks after the cursor, with their cursors."""
    matches = (
        (key, handle)
        for handle in dispatch.registry.handles.values()
        if handle.event_id is None
        and status == ("forwarded" if handle.peer else "queued")
        and agent_id in (None, "", handle.spec.agent_id)
        and (key := f"{_UNSTORED_CURSOR_PREFIX}{handle.submitted_at_ms:015}-{handle.task_id}")
        and (not page.cursor or key < page.cursor)
    )
    newest = nlargest(page.limit + 1, matches, key=itemgetter(0))
    return [(key, _build_unstored_head(handle, traces.PREVIEW_CHARS)) for key, handle in newest]


def _build_unstored_head(handle: TaskHandle, max_chars: int | None = None) -> TraceHead:
    spec = handle.spec
    return TraceHead(
        handle.task_id,
        spec.agent_id,
        spec.channel[:max_chars],
        spec.chat_id[:max_chars],
        "forwarded" if handle.peer else "queued",
        started_at=handle.submitted_at_ms,
        finished_at=None,
        duration_ms=None,
        error=None,
        root_id=handle.root_id,
        original_message=spec.message[:max_chars],
        final_response=None,
    )


@ENDPOINTS.register(
    "GET", "/traces/<id>", Access.EXECUTE, query={"peer": "Fetch it from this peer."}, response=traces.Trace
)
async def get_trace(
    request: Request, node: NodeState, store: Store, peers: PeerManager, dispatch: TaskDispatcher
) -> Response:
    """The full record of one task."""
    if peer := request.query.get("peer"):
        return await _fetch_peer_trace(peers, peer, request.params["id"])
    handle = dispatch.registry.handles.get(request.params["id"])
    trace = await traces.find_trace(store, request.params["id"])
    if trace is None and handle and not handle.peer:
        trace = traces.Trace(_build_unstored_head(handle), [])
    if trace is None:
        raise HttpError(
            404,
            f"{node.name} has no trace {request.params['id']}; it is stored on the node that ran the task",
        )
    return make_json_response(trace)


async def _fetch_peer_trace(peers: PeerManager, peer: str, task_id: str) -> Response:
    peer_client = get_peer_client(peers, peer)
    try:
        status, body = await peer_client.fetch(
            f"/traces/{quote(task_id, safe='')}", timeout_s=_PEER_TIMEOUT_S
        )
        if status == 200:
            trace = await decode_json_in_steps(body, dict[str, Any], MAX_REQUEST_VALUES)
            return make_json_response(trace | {"peer": peer})
    except (TransportError, ValueError) as error:
        raise HttpError(502, f"cannot fetch the trace from peer {peer}: {error}") from None
    if status == 404:
        raise HttpError(404, f"peer {peer} has no trace {task_id}")
    raise HttpError(502, f"peer {peer} responded with {describe_status(status)}")


@ENDPOINTS.register(
    "GET",
    "/agents/<id>/events",
    Access.READ,
    query={
        "since": "The previous response's `next`, an event id or an ISO time.",
        "limit": "Default 20, at most 50.",
    },
)
async def list_agent_events(request: Request, node: NodeState, history: History) -> Pulled:
    """The events that an agent's subscriptions match."""
    # So that this page includes every published event, unless I/O errors keep the bus from dispatching them.
    with suppress(StoreError):
        await history.confirm_events(history.writer.block_count)
    agent_id = request.params["id"]
    if agent_id not in node.settings.agents:
        raise HttpError(404, f"{node.name} has no agent {agent_id}")
    subscriptions = SubscriptionSet(
        local_node=node.name,
        agent_id=agent_id,
        subscriptions=tuple(node.settings.agents[agent_id].subscriptions),
    )
    return await pull_events(
        history, subscriptions, request.query.get("since"), parse_positive_limit(request)
    )


@ENDPOINTS.register("POST", "/reminders", Access.EXECUTE, status=201)
async def post_reminder(
    request: Request, body: ReminderRequest, node: NodeState, store: Store, scheduler: ReminderScheduler
) -> ReminderView:
    """Schedule `title` to be sent to `agent` at `due`. Posting an id again updates that reminder."""
    due_ms = parse_timestamp(body.due)
    if due_ms is None:
        raise HttpError(400, f"`due` must be an ISO time, such as 2027-01-31T09:00:00Z, got {body.due!r:.60}")
    if lacks_time_zone(body.due):
        raise HttpError(
            400, f"`due` has no time zone: append Z or an offset such as +02:00 to {body.due!r:.60}"
        )
    with body.use_lineage():
        await scheduler.schedule_reminder(body.id, body.title, body.agent, due_ms)
    return await _load_reminder_view(node, store, body.id)


@ENDPOINTS.register("GET", "/reminders/<id>", Access.EXECUTE)
async def get_reminder(request: Request, node: NodeState, store: Store) -> ReminderView:
    """A reminder and its status."""
    return await _load_reminder_view(node, store, request.params["id"])


@ENDPOINTS.register(
    "GET",
    "/reminders",
    Access.EXECUTE,
    query={"agentId": "Only this agent's reminders.", "status": "Only this status.", **PAGE_PARAMETERS},
)
async def list_reminders(request: Request, store: Store) -> ReminderPage:
    """Reminders, newest first."""
    page = parse_page_request(request)
    filters = {
        "agent_id": request.query.get("agentId"),
        "status": parse_choice(request, "status", *get_args(ReminderStatus)),
    }
    found, cursor = page.select_page(
        await reminders.read_newest(store, filters, page.before_rowid, page.limit + 1)
    )
    return ReminderPage(list(map(_build_reminder_view, found)), cursor)


async def _load_reminder_view(node: NodeState, store: Store, reminder_id: str) -> ReminderView:
    reminder = await reminders.find_reminder(store, reminder_id)
    if reminder is None:
        raise HttpError(404, f"{node.name} has no reminder {reminder_id}")
    return _build_reminder_view(reminder)


def _build_reminder_view(reminder: reminders.Reminder) -> ReminderView:
    due = format_timestamp(reminder.due_ms)
    return ReminderView(
        reminder.id,
        reminder.title,
        reminder.agent_id,
        due,
        reminder.status,
        reminder.root_id,
        reminder.reason,
        reminder.task_id,
    )
