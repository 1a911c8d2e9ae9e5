"""The results of a client's task and workflow requests."""

from typing import Any

from msgspec import Struct

from feedmesh.actors.client.responses import NodeError


class TaskResponseBody(Struct, rename="camel"):
    content: str | None = None  # from `/task`
    response: str | None = None  # from `/mesh/task`
    queued: bool = False
    error: str | None = None
    task_id: str | None = None
    root_id: str | None = None


class TaskResponse(Struct, frozen=True):
    output: str
    task_id: str | None  # of its trace; AgentX sends neither id
    root_id: str | None
    is_queued: bool = False  # AgentX has accepted the task and will run it later, so `output` is empty


class TaskError(NodeError):
    """A task failed, timed out or was canceled. `task_id` identifies its trace."""

    def __init__(
        self, message: str, status: int | None = None, task_id: str | None = None, root_id: str | None = None
    ) -> None:
        super().__init__(message, status)
        self.task_id = task_id
        self.root_id = root_id


class RunStep(Struct, frozen=True, rename="camel"):
    """A step that a run has reached. Times are milliseconds since the epoch."""

    number: int  # from 1
    action: str
    status: str  # `running`, `waiting`, `ok`, `skipped`, `failed`, `timeout` or `canceled`
    started_at: int
    finished_at: int | None = None
    task_id: str | None = None  # of a user task, or of an agent's trace
    values: dict[str, Any] = {}  # an agent's output as `previous`, a signal's payload or submitted values
    error: str | None = None
    submitted_by: str | None = None
    authenticated: bool = False  # whether `submitted_by` is the name of the caller's token


class Run(Struct, frozen=True, rename="camel"):
    run_id: str
    workflow_id: str
    root_id: str
    status: str  # `running`, `paused`, `completed`, `failed` or `canceled`
    steps: list[RunStep]
    input: dict[str, Any] = {}


class SignalResponse(Struct, frozen=True):
    resumed: int  # the number of runs resumed
    early: int = 0  # if none was resumed: the runs that missed the signal, since they do not wait for it yet
    stored: bool = False  # the run that `run_id` named keeps the signal until it waits for it
