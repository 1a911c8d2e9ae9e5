"""The methods of `Client` for tasks and workflow runs."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from math import inf
from typing import Any

from msgspec import Struct

from feedmesh.actors.client.requests import RequestSender, quote_segment
from feedmesh.actors.client.responses import decode_response, parse_queued_status
from feedmesh.actors.client.results import (
    Run,
    SignalResponse,
    TaskError,
    TaskResponse,
    TaskResponseBody,
)
from feedmesh.actors.events import lineage
from feedmesh.actors.events.decoding import decode_json
from feedmesh.actors.responses import StartedRun
from feedmesh.transport.concurrency import get_async_library

# `wait_for_run` doubles its delay between these bounds: a short run returns soon, and a long one costs little.
_MIN_POLL_DELAY_S = 0.02
_MAX_POLL_DELAY_S = 1.0


class _TaskOutput(Struct):
    content: str


class WorkClient:
    """Sends tasks and controls workflow runs. Each request inherits the caller's root."""

    def __init__(
        self,
        requests: RequestSender,
        new_id: Callable[[], str],
        default_lineage: lineage.Lineage | None,
        agent_id: str | None,
    ) -> None:
        self._requests = requests
        self._new_id = new_id
        self._default_lineage = default_lineage
        self._agent_id = agent_id

    async def send_task(
        self,
        agent: str,
        message: str,
        *,
        peer: str | None = None,
        chat_id: str | None = None,
        fresh: bool = False,
    ) -> TaskResponse:
        """Run a task and return its result. Raises `TaskError` if it fails.

        `peer` forwards it to that peer of the node. `chat_id` selects the session, and `fresh` starts a new
        one. Only the node's timeout for the agent applies. Cancelling this call does not cancel the task.
        """
        fields = {
            "agent": agent,
            "message": message,
            "peer": peer,
            "context": {"channel": "api", "chatId": chat_id} if chat_id else None,
            "freshSession": fresh,
            "senderAgentId": self._agent_id,
        }
        status, body = await self._requests.fetch_response(
            "/mesh/task" if peer else "/task", body=fields | self._get_lineage_fields(), timeout_s=inf
        )
        return _decode_task_result(status, body)

    async def start_run(self, workflow: str, values: Mapping[str, Any] | None = None) -> StartedRun:
        """Start a run of `workflow` with `values` as its input. Returns once the node has stored the run."""
        path = f"/workflows/{quote_segment('workflow', workflow)}/runs"
        body = {"input": dict(values or {}), **self._get_lineage_fields()}
        return await self._requests.fetch_json(StartedRun, path, body=body)

    async def get_run(self, run_id: str) -> Run:
        """Return the run's status, and the steps that it has reached."""
        return await self._requests.fetch_json(Run, f"/runs/{quote_segment('run_id', run_id)}")

    async def wait_for_run(self, run_id: str) -> Run:
        """Poll the run until it has completed, failed or been canceled, and return it."""
        delay_s = _MIN_POLL_DELAY_S
        while (run := await self.get_run(run_id)).status in ("running", "paused"):
            await get_async_library().sleep(delay_s)
            delay_s = min(2 * delay_s, _MAX_POLL_DELAY_S)
        return run

    async def cancel_run(self, run_id: str) -> None:
        """Cancel the run. If it has already ended, raise `NodeError` with the status 409."""
        await self._requests.fetch_json(object, f"/runs/{quote_segment('run_id', run_id)}/cancel", body={})

    async def send_signal(
        self,
        name: str,
        payload: Mapping[str, Any] | None = None,
        *,
        run_id: str | None = None,
        workflow: str | None = None,
    ) -> SignalResponse:
        """Resume the runs that wait for the signal `name`, or only those of `workflow`.

        With `run_id`, only that run gets the signal, and stores it if it does not wait for it yet.
        """
        path = f"/api/workflows/signal/{quote_segment('name', name)}"
        body = {"payload": dict(payload) if payload else None, "runId": run_id, "workflowId": workflow}
        return await self._requests.fetch_json(SignalResponse, path, body=body | self._get_lineage_fields())

    def _resolve_lineage(self) -> lineage.Lineage | None:
        current_lineage = lineage.current.get() or self._default_lineage
        if current_lineage:  # The node assigns event ids, so a new root cannot use its first event's id.
            current_lineage.root_id = current_lineage.root_id or self._new_id()
        return current_lineage

    def _get_lineage_fields(self) -> dict[str, Any]:
        origin = self._resolve_lineage()
        return {"rootId": origin.root_id, "parentEventId": origin.parent_id} if origin else {}


def _decode_task_result(status: int, body: bytes) -> TaskResponse:
    task = TaskResponseBody()
    with suppress(ValueError):
        task = decode_json(body, TaskResponseBody)
    if task.queued or parse_queued_status(task.error or ""):
        return TaskResponse("", task.task_id, task.root_id, is_queued=True)
    if status == 500 and task.error:
        raise TaskError(task.error, status, task.task_id, task.root_id)
    output = decode_response(status, body, _TaskOutput).content if task.response is None else task.response
    return TaskResponse(output, task.task_id, task.root_id)
