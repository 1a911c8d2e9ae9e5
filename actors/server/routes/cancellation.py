"""Cancels runs, tasks and reminders, on this node or on a peer."""

from urllib.parse import quote

import trio

from feedmesh.actors.events.decoding import MAX_REQUEST_VALUES, decode_json
from feedmesh.actors.events.envelope import MAX_ID_CHARS, Id
from feedmesh.actors.mesh.peer_client import describe_status
from feedmesh.actors.mesh.peers import PeerManager
from feedmesh.actors.node_state import NodeState
from feedmesh.actors.responses import Canceled
from feedmesh.actors.server.access import Access
from feedmesh.actors.server.endpoint import EndpointList, HttpError, JsonBody
from feedmesh.actors.server.peer_lookup import get_peer_client
from feedmesh.actors.store import reminders, runs
from feedmesh.actors.store.store import Store
from feedmesh.actors.work.cancellations import CANCEL_TIMEOUT_S
from feedmesh.actors.work.services import WorkServices
from feedmesh.actors.work.task import TaskHandle
from feedmesh.transport import Request, TransportError

ENDPOINTS = EndpointList()

# How long a response waits for the task to end. A command gets half a second between SIGTERM and SIGKILL.
_CONFIRMATION_TIMEOUT_S = 3


class CancelRequest(JsonBody, frozen=True):
    peer: Id | None = None  # pass the request on to this peer


class CancelTaskRequest(CancelRequest, frozen=True):
    reject_later: bool = False  # if the task is unknown, reject a later request with this idempotency key


@ENDPOINTS.register("POST", "/runs/<id>/cancel", Access.EXECUTE)
async def cancel_run(
    request: Request,
    body: CancelRequest,
    node: NodeState,
    store: Store,
    peers: PeerManager,
    services: WorkServices,
) -> Canceled:
    """Cancel a run, and its task or user task."""
    run_id = request.params["id"]
    if peer := body.peer:
        return await _cancel_on_peer(peers, peer, "runs", run_id)
    if run_id not in services.workflows.live_runs and await runs.find_run(store, run_id) is None:
        raise HttpError(404, f"{node.name} has no run {run_id}")
    return await _cancel_local_run(services, run_id)


async def _cancel_local_run(services: WorkServices, run_id: str) -> Canceled:
    live_run = services.workflows.live_runs.get(run_id)
    handle = services.dispatch.registry.handles.get((live_run and live_run.task_id) or "")
    if not await services.workflows.cancel_run(run_id):
        raise HttpError(409, f"run {run_id} has already ended")
    return Canceled(True, "run", run_id, await _wait_for_confirmation(services, handle))


@ENDPOINTS.register("POST", "/tasks/<id>/cancel", Access.EXECUTE)
async def cancel_task(
    request: Request, body: CancelTaskRequest, node: NodeState, peers: PeerManager, services: WorkServices
) -> Canceled:
    """Cancel a queued, running or forwarded task, and its subtasks. A workflow step's task fails its run.

    The id of an open user task cancels its run.
    """
    task_id = request.params["id"]
    if body.peer:
        return await _cancel_on_peer(peers, body.peer, "tasks", task_id)
    dispatch = services.dispatch
    if body.reject_later and len(task_id) <= MAX_ID_CHARS:
        dispatch.reject_task_id(task_id)
        dispatch.registry.cancel_task(task_id)
    handle = await dispatch.find_task(task_id)
    if handle is None and not body.reject_later:
        for run_id, live_run in services.workflows.live_runs.items():
            if live_run.run.steps[-1].action == "userTask" and live_run.run.current_task_id == task_id:
                return await _cancel_local_run(services, run_id)
        raise HttpError(404, f"{node.name} has no task {task_id}")
    warning = await _cancel_unfinished_task(services, handle) if handle else None
    return Canceled(True, "task", task_id, warning)


@ENDPOINTS.register("POST", "/reminders/<id>/cancel", Access.EXECUTE)
async def cancel_reminder(
    request: Request,
    body: CancelRequest,
    node: NodeState,
    store: Store,
    peers: PeerManager,
    services: WorkServices,
) -> Canceled:
    """Cancel a reminder, and its task if that has not ended."""
    reminder_id = request.params["id"]
    if peer := body.peer:
        return await _cancel_on_peer(peers, peer, "reminders", reminder_id)
    reminder = await reminders.find_reminder(store, reminder_id)
    if reminder is None:
        raise HttpError(404, f"{node.name} has no reminder {reminder_id}")
    has_fired = reminder.status not in ("pending", "due")
    if not has_fired:
        await services.reminders.cancel_reminder(reminder)
        reminder = await reminders.find_reminder(store, reminder_id) or reminder
    warning = None
    if reminder.task_id and (handle := await services.dispatch.find_task(reminder.task_id)):
        warning = await _cancel_unfinished_task(services, handle)
    elif has_fired:
        raise HttpError(409, f"reminder {reminder_id} has already ended: it is {reminder.status}")
    return Canceled(True, "reminder", reminder_id, warning)


async def _cancel_unfinished_task(services: WorkServices, handle: TaskHandle) -> str | None:
    """Cancel the task and return a warning or `None`. Raise a 409 `HttpError` if it ends in another way."""
    has_ended = handle.done.is_set()
    if not has_ended:
        await services.workflows.cancel_step_task(handle.spec.chat_id, handle.task_id)
        services.dispatch.registry.cancel_task(handle.task_id)
    warning = None if has_ended else await _wait_for_confirmation(services, handle)
    if has_ended or (handle.done.is_set() and handle.outcome.status != "canceled"):
        raise HttpError(409, f"task {handle.task_id} has already ended, with status {handle.outcome.status}")
    return warning


async def _wait_for_confirmation(services: WorkServices, handle: TaskHandle | None) -> str | None:
    """Wait until the canceled task has ended, on its peer too. Return a warning if it may not have."""
    if handle is None:
        return None
    with trio.move_on_after(_CONFIRMATION_TIMEOUT_S):
        await handle.done.wait()
        return (
            await services.cancellations.wait_for_delivery(handle.peer, handle.task_id)
            if handle.peer
            else None
        )
    if handle.peer:
        return f"peer {handle.peer} has not confirmed the cancellation; it is sent again until the peer does"
    return f"task {handle.task_id} has not ended yet"


async def _cancel_on_peer(peers: PeerManager, peer: str, collection: str, item_id: str) -> Canceled:
    peer_client = get_peer_client(peers, peer)
    try:
        path = f"/{collection}/{quote(item_id, safe='')}/cancel"
        status, document = await peer_client.fetch(path, body={}, timeout_s=CANCEL_TIMEOUT_S)
        if status == 200:
            return decode_json(document, Canceled, MAX_REQUEST_VALUES)
    except (TransportError, ValueError) as error:
        raise HttpError(502, f"peer {peer} did not confirm the cancellation: {error}") from None
    if status == 404:
        raise HttpError(
            404, f"peer {peer} has no {collection[:-1]} {item_id}, or does not support cancellation"
        )
    if status == 409:
        raise HttpError(409, f"{collection[:-1]} {item_id} has already ended on peer {peer}")
    raise HttpError(502, f"peer {peer} responded with {describe_status(status)}")
