"""Starting workflow runs, reading them, and resuming them with signals and user tasks."""

from typing import Any

import msgspec

from feedmesh.actors.events.envelope import Id
from feedmesh.actors.events.payloads import SignalEmitted
from feedmesh.actors.node_state import NodeState
from feedmesh.actors.responses import RunStatus, StartedRun, UserTaskEnded
from feedmesh.actors.server.access import Access, AccessControl
from feedmesh.actors.server.endpoint import (
    EndpointList,
    HttpError,
    JsonBody,
    LineageBody,
    convert_error,
    make_json_response,
)
from feedmesh.actors.server.routes.tasks import make_overload_response
from feedmesh.actors.store import runs
from feedmesh.actors.store.store import Store
from feedmesh.actors.work.runs import StepResult, Submitter
from feedmesh.actors.work.task import AgentUnavailableError
from feedmesh.actors.work.values import find_conflicting_name
from feedmesh.actors.work.workflows import RunStateError, WorkflowEngine
from feedmesh.transport import Request, Response

ENDPOINTS = EndpointList()

# An active run keeps its values in memory, and a signal's payload is stored with every run that it resumes.
MAX_VALUES_BYTES = 64 * 1024
MAX_SIGNAL_BYTES = 8 * 1024


class RunRequest(LineageBody, frozen=True, kw_only=True):
    input: dict[str, Any] = {}


class SignalRequest(LineageBody, frozen=True, kw_only=True):
    payload: dict[str, Any] | None = None  # added to the values of each run that it resumes
    workflow_id: Id | None = None  # to resume only that workflow's runs
    run_id: Id | None = None  # to send it to that run alone, which stores it until its `waitFor`


class Rejection(JsonBody, frozen=True):
    by: Id | None = None  # ignored if the caller's token has a name


class Submission(Rejection, frozen=True):
    values: dict[str, Any] = {}


class RunView(JsonBody, frozen=True):
    run_id: str
    workflow_id: str
    root_id: str
    status: RunStatus
    steps: list[runs.Step]  # the steps that have started so far
    input: dict[str, Any]
    stored_signals: list[str] = []  # the names of those that have yet to reach their `waitFor`


class Signalled(JsonBody, frozen=True):
    ok: bool
    resumed: int  # the number of runs resumed
    early: int = 0  # if none was resumed: the live runs that have yet to reach this `waitFor`, and missed it
    stored: bool = False


@ENDPOINTS.register("POST", "/workflows/<name>/runs", Access.EXECUTE, response=StartedRun, status=201)
async def start_run(
    request: Request, body: RunRequest, node: NodeState, workflows: WorkflowEngine
) -> Response:
    """Start a run of a workflow."""
    name = request.params["name"]
    if name not in node.settings.workflows:
        raise HttpError(
            404,
            f"unknown workflow {name}; configured workflows: {', '.join(node.settings.workflows) or 'none'}",
        )
    try:
        with body.use_lineage():
            plan = await workflows.start_run(name, _check_size(body.input, MAX_VALUES_BYTES))
    except AgentUnavailableError as error:
        return make_overload_response({"error": str(error)}, 503)
    return make_json_response(StartedRun(plan.run_id, plan.root_id), 201)


@ENDPOINTS.register("GET", "/runs/<id>", Access.EXECUTE)
async def get_run(request: Request, node: NodeState, store: Store) -> RunView:
    """A run and its steps."""
    saved = await runs.find_run(store, request.params["id"])
    if saved is None:
        raise HttpError(404, f"{node.name} has no run {request.params['id']}")
    plan, status, steps, signals = saved
    return RunView(
        plan.run_id, plan.workflow_id, plan.root_id, status, steps, plan.input, [it.name for it in signals]
    )


@ENDPOINTS.register("POST", "/api/workflows/signal/<name>", Access.EXECUTE)
async def emit_signal(
    request: Request, body: SignalRequest, node: NodeState, store: Store, workflows: WorkflowEngine
) -> Signalled:
    """Resume the runs that are waiting for this signal, or send it to one run."""
    emitted = SignalEmitted(
        request.params["name"],
        "workflow" if body.workflow_id else "global",
        body.workflow_id,
        body.payload and _check_size(body.payload, MAX_SIGNAL_BYTES),
    )
    run_id = body.run_id
    if run_id and run_id not in workflows.live_runs and await runs.find_run(store, run_id) is None:
        raise HttpError(404, f"{node.name} has no run {run_id}")
    with convert_error(RunStateError, 409), body.use_lineage():
        result = await (workflows.signal_run(run_id, emitted) if run_id else workflows.emit_signal(emitted))
    return Signalled(True, *result)


@ENDPOINTS.register("POST", "/user-tasks/<id>/submit", Access.APPROVE)
async def submit_user_task(
    request: Request,
    body: Submission,
    node: NodeState,
    access: AccessControl,
    store: Store,
    workflows: WorkflowEngine,
) -> UserTaskEnded:
    """Submit a user task, which resumes its run."""
    submitter = _identify_submitter(request, access, body.by)
    result = StepResult("ok", _check_size(body.values, MAX_VALUES_BYTES), submitter=submitter)
    return await _end_user_task(node, store, workflows, request.params["id"], result)


@ENDPOINTS.register("POST", "/user-tasks/<id>/cancel", Access.APPROVE)
async def cancel_user_task(
    request: Request,
    body: Rejection,
    node: NodeState,
    access: AccessControl,
    store: Store,
    workflows: WorkflowEngine,
) -> UserTaskEnded:
    """Cancel a user task, which fails its run."""
    submitter = _identify_submitter(request, access, body.by)
    result = StepResult("failed", error="its user task was canceled", submitter=submitter)
    return await _end_user_task(node, store, workflows, request.params["id"], result)


def _identify_submitter(request: Request, access: AccessControl, by: str | None) -> Submitter:
    """The name of the caller's token takes precedence over `by`, which anyone can set."""
    token_name = access.identify_caller(request).name
    return Submitter(token_name or by, token_name is not None)


async def _end_user_task(
    node: NodeState, store: Store, workflows: WorkflowEngine, task_id: str, result: StepResult
) -> UserTaskEnded:
    run_id = await runs.find_user_task_run_id(store, task_id)
    if run_id is None:
        raise HttpError(404, f"{node.name} has no user task {task_id}")
    if (live_run := workflows.live_runs.get(run_id)) and live_run.run.current_task_id == task_id:
        assignees = live_run.run.current_definition.assigned_to
        name = result.submitter and result.submitter.name
        if assignees and name and name not in assignees:
            raise HttpError(403, f"user task {task_id} is assigned to {', '.join(assignees)}, not to {name}")
        if (conflict := find_conflicting_name(live_run.run.plan.input, result.values)) is not None:
            raise HttpError(
                400, f"`{conflict}` is an input of run {run_id}, so a submission cannot change it"
            )
    if not await workflows.end_user_task(run_id, task_id, result):
        raise HttpError(409, f"user task {task_id} has already ended")
    return UserTaskEnded(ok=True, run_id=run_id)


def _check_size(values: dict[str, Any], max_bytes: int) -> dict[str, Any]:
    """Return `values`, or raise a 413 `HttpError` if their JSON encoding is longer than `max_bytes`."""
    if len(msgspec.json.encode(values)) > max_bytes:
        raise HttpError(413, f"the JSON-encoded values exceed the limit of {max_bytes >> 10} KiB")
    return values
