"""Routes that run agent tasks: local tasks, tasks forwarded to a peer, and inbound channel messages."""

from collections.abc import Callable
from dataclasses import replace
from math import inf
from typing import Annotated, Any

from msgspec import Meta, Raw

from feedmesh.actors.events.bus import Bus
from feedmesh.actors.events.envelope import MAX_ID_CHARS, Id, check_field
from feedmesh.actors.events.payloads import TaskStatus
from feedmesh.actors.mesh.peers import PeerManager
from feedmesh.actors.node_state import NodeState
from feedmesh.actors.runtime import Runtime
from feedmesh.actors.server.access import Access, AccessControl
from feedmesh.actors.server.endpoint import (
    EndpointList,
    HttpError,
    JsonBody,
    LineageBody,
    convert_error,
    encode_sse_frame,
    make_json_response,
    make_sse_response,
    read_json,
)
from feedmesh.actors.store.rows import StoredTime
from feedmesh.actors.work.channels import InboundMessage
from feedmesh.actors.work.dispatch import TaskDispatcher
from feedmesh.actors.work.services import WorkServices
from feedmesh.actors.work.task import DEFAULT_CHAT_ID, TaskHandle, TaskOutcome, TaskSpec
from feedmesh.actors.work.task_registry import MAX_TASK_DEPTH
from feedmesh.transport import Request, Response, SendChunk
from feedmesh.transport.budget import RETRY_AFTER_S

ENDPOINTS = EndpointList()

# If `sentAt` differs from this node's clock by more than this, the clocks differ or the request was delayed.
MAX_CLOCK_DIFFERENCE_MS = 1000

# As in AgentX, an empty string means the same as an absent field.
OptionalId = Annotated[str, Meta(max_length=MAX_ID_CHARS)] | None


class Context(JsonBody, frozen=True):
    """The keys that select a session: the first of `chat_id`, `group` and `sender` that is not empty."""

    channel: str | None = None
    chat_id: str | int | float | None = None  # some chat services use numeric ids
    group: Any = None
    sender: Any = None


class _RawContext(JsonBody, frozen=True):
    context: Raw = Raw()


class _TaskBody(LineageBody, frozen=True, kw_only=True):
    """The fields that `TaskRequest` and `ForwardRequest` share."""

    message: Annotated[str, Meta(min_length=1)]
    context: Context | None = None
    fresh_session: bool | None = None
    sender_agent_id: OptionalId = None
    stream: bool | None = None
    idempotency_key: Id | None = None  # the task's id; a repeated request gets the existing task's result


class TaskRequest(_TaskBody, frozen=True, kw_only=True):
    agent: OptionalId = None  # default: `node.defaultAgent`
    via: Annotated[tuple[Id, ...], Meta(max_length=100)] = ()
    deadline: StoredTime | None = None  # in milliseconds; the task times out then, queued or running
    sent_at: StoredTime | None = None  # by the same clock as `deadline`
    ancestor_task_ids: Annotated[tuple[Id, ...], Meta(max_length=MAX_TASK_DEPTH)] = ()


class ForwardRequest(_TaskBody, frozen=True, kw_only=True):
    peer: Id
    agent: OptionalId = None  # default: the first on the peer's card


class Message(JsonBody, frozen=True, kw_only=True):
    text: str
    chat_id: Id | int
    id: Id | int | None = None
    sender: Id | None = None


class TaskResult(JsonBody, frozen=True, kw_only=True):
    content: str
    duration: int  # in milliseconds
    error: str | None = None
    task_id: str | None = None  # the trace, on the node where it ran
    root_id: str | None = None
    status: TaskStatus | None = None  # only if it timed out or was canceled


class ForwardResult(JsonBody, frozen=True, kw_only=True):
    response: str | None = None
    queued: bool = False  # an AgentX peer has accepted the task, and will run it later
    error: str | None = None
    task_id: str | None = None
    root_id: str | None = None


class MessageResult(JsonBody, frozen=True, kw_only=True):
    id: str
    root_id: str
    agent: str | None = None
    content: str | None = None
    error: str | None = None
    dropped: str | None = None  # the reason, if no agent got it
    duplicate: bool = False  # the message had been delivered before


@ENDPOINTS.register("POST", "/task", Access.EXECUTE, response=(TaskResult, "text/event-stream"))
async def post_task(
    request: Request,
    body: TaskRequest,
    node: NodeState,
    access: AccessControl,
    bus: Bus,
    runtime: Runtime,
    dispatch: TaskDispatcher,
) -> Response:
    """Run a task and respond with its result. If the agent is on a healthy peer instead, forward it there."""
    agent_id = body.agent or node.settings.node.default_agent
    if not agent_id:
        raise HttpError(400, "`agent` is required, since the node has no `node.defaultAgent`")
    is_own_forward = bool(body.via) and bus.has_issued_id(str(body.parent_event_id))
    spec = replace(
        await _build_task_spec(access, request, body, agent_id),
        via=body.via,
        ancestor_ids=body.ancestor_task_ids,
        deadline=inf if body.deadline is None else body.deadline / 1000,
        # A task that this node forwarded to itself would otherwise wait for its own forward.
        task_id=None if is_own_forward else body.idempotency_key,
    )
    async with dispatch.lock_task_id(spec.task_id):
        handle = await _find_repeated_task(dispatch, spec)
        if handle is None:
            now_ms = runtime.get_time_ms()
            if body.sent_at is not None and abs(now_ms - body.sent_at) > MAX_CLOCK_DIFFERENCE_MS:
                error = "`sentAt` differs from `serverTime`: send `deadline` by this node's clock, with no `sentAt`"
                return make_json_response({"error": error, "serverTime": now_ms}, 412)
            with body.use_lineage():
                handle = dispatch.submit_task(spec, None, access.identify_caller(request).task_id)
    return await _respond_with_outcome(bus, request, body, handle, _build_task_response)


@ENDPOINTS.register("POST", "/mesh/task", Access.EXECUTE, response=(ForwardResult, "text/event-stream"))
async def forward_task(
    request: Request,
    body: ForwardRequest,
    access: AccessControl,
    bus: Bus,
    peers: PeerManager,
    dispatch: TaskDispatcher,
) -> Response:
    """Forward a task to a peer, and respond with its result."""
    health = peers.health.get(body.peer)
    agent_id = body.agent or (health.agent_ids[0] if health and health.agent_ids else "")
    if health and not agent_id:
        raise HttpError(500, f"no agent of peer {body.peer} is known yet; set `agent` in the request")
    spec = await _build_task_spec(access, request, body, agent_id)
    async with dispatch.lock_task_id(spec.task_id):
        handle = await _find_repeated_task(dispatch, spec)
        with body.use_lineage():
            handle = handle or dispatch.submit_task(spec, body.peer, access.identify_caller(request).task_id)
    return await _respond_with_outcome(bus, request, body, handle, _build_forward_response)


async def _find_repeated_task(dispatch: TaskDispatcher, spec: TaskSpec) -> TaskHandle | None:
    """Return the task that has the idempotency key of `spec`, if any."""
    handle = await dispatch.find_task(spec.task_id) if spec.task_id else None
    if handle and (handle.spec.agent_id, handle.spec.message) != (spec.agent_id, spec.message):
        raise HttpError(422, f"`idempotencyKey` {spec.task_id} was used for another agent or message")
    return handle


async def _build_task_spec(
    access: AccessControl, request: Request, body: _TaskBody, agent_id: str
) -> TaskSpec:
    context = body.context or Context()
    session_keys = (context.chat_id, context.group, context.sender, DEFAULT_CHAT_ID)
    return TaskSpec(
        agent_id,
        body.message,
        channel=context.channel or "api",
        chat_id=next(str(key) for key in session_keys if key not in (None, "")),
        fresh_session=bool(body.sender_agent_id if body.fresh_session is None else body.fresh_session),
        sender_agent_id=body.sender_agent_id or None,
        is_ordered=context.chat_id not in (None, "", DEFAULT_CHAT_ID),
        context_json=bytes((await read_json(request, _RawContext)).context) if body.context else b"",
        caller=_get_caller(access, request),
        task_id=body.idempotency_key,
    )


def _get_caller(access: AccessControl, request: Request) -> str:
    return access.identify_caller(request).name or request.remote_address


async def _respond_with_outcome(
    bus: Bus,
    request: Request,
    body: _TaskBody,
    handle: TaskHandle,
    build_response: Callable[[TaskOutcome, str | None], Response],
) -> Response:
    """Respond with JSON or with a stream. The task continues if the client disconnects."""

    async def wait_for_outcome() -> TaskOutcome:
        outcome = await handle.wait_for_outcome()
        await bus.flush()
        return outcome

    async def write_stream(send: SendChunk) -> None:
        await send(encode_sse_frame("start", {"agent": handle.spec.agent_id}))
        result = _build_task_result(await wait_for_outcome(), handle.root_id)
        if result.error:
            await send(encode_sse_frame("error", result))
        else:
            await send(encode_sse_frame("text", {"text": result.content}) + encode_sse_frame("done", result))

    is_stream = body.stream or "text/event-stream" in request.headers.get("accept", "").lower()
    if is_stream and not handle.outcome.overload_status:
        return make_sse_response(write_stream)
    return build_response(await wait_for_outcome(), handle.root_id)


def _build_task_result(outcome: TaskOutcome, root_id: str | None) -> TaskResult:
    return TaskResult(
        content=outcome.content,
        duration=outcome.duration_ms,
        error=outcome.error or outcome.queued,
        task_id=outcome.task_id,
        root_id=root_id,
        status=outcome.status if outcome.status in ("timeout", "canceled") else None,
    )


def _build_task_response(outcome: TaskOutcome, root_id: str | None) -> Response:
    result = _build_task_result(outcome, root_id)
    return make_json_response(result, 500) if outcome.queued else _make_outcome_response(result, outcome)


def _build_forward_response(outcome: TaskOutcome, root_id: str | None) -> Response:
    result = ForwardResult(
        response=outcome.content if outcome.status == "ok" else None,
        queued=bool(outcome.queued),
        error=outcome.error,
        task_id=outcome.task_id,
        root_id=root_id,
    )
    return _make_outcome_response(result, outcome)


@ENDPOINTS.register("POST", "/channels/<name>/messages", Access.EXECUTE, response=MessageResult)
async def post_message(
    request: Request, body: Message, access: AccessControl, runtime: Runtime, services: WorkServices
) -> Response:
    """Accept a chat or webhook message, route it by `@agent` or to the default agent, and reply."""
    channel = request.params["name"]
    with convert_error(ValueError, 400):
        check_field("channel", channel)
        id_ = runtime.new_id() if body.id is None else str(body.id)
        check_field("id", id_)
    caller, calling_task_id = _get_caller(access, request), access.identify_caller(request).task_id
    receipt = await services.messages.handle_message(
        InboundMessage(channel, id_, str(body.chat_id), body.sender, body.text, caller, calling_task_id)
    )
    common_fields: dict[str, Any] = {
        "id": id_,
        "root_id": receipt.root_id,
        "agent": receipt.agent_id,
        "duplicate": receipt.is_duplicate,
    }
    if outcome := receipt.outcome:
        return _make_outcome_response(
            MessageResult(**common_fields, content=outcome.content, error=outcome.error), outcome
        )
    return make_json_response(MessageResult(**common_fields, dropped=receipt.drop_reason))


def _make_outcome_response(result: JsonBody, outcome: TaskOutcome) -> Response:
    """Respond with 200 or 500, as AgentX does, unless the task was rejected because of overload."""
    if outcome.overload_status:
        return make_overload_response(result, outcome.overload_status)
    return make_json_response(result, 200 if outcome.status == "ok" else 500)


def make_overload_response(body: object, status: int) -> Response:
    response = make_json_response(body, status)
    return Response(status, {**response.headers, "retry-after": str(RETRY_AFTER_S)}, response.body)
