"""The response bodies that the server encodes, and that the client and the commands decode.

The commands import this module, so it must not import the server or trio. A response that AgentX sends too has a
separate, more lenient struct beside its reader.
"""

from typing import Any, Literal

from msgspec import Struct

from feedmesh.actors.events.envelope import Envelope

ConsumerType = Literal["embedded", "remote"]
RunStatus = Literal["running", "paused", "completed", "failed", "canceled"]
ReminderStatus = Literal["pending", "due", "dispatched", "skipped", "failed", "canceled"]


class JsonBody(Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    """Base class of request and response bodies. Unknown fields are ignored, and defaults are omitted."""


# The body of every error response. The class name is published as a schema name.
class Refusal(Struct):
    error: str


class Published(JsonBody, frozen=True):
    ids: list[str]


class WorkflowView(JsonBody, frozen=True):
    workflow_id: str
    steps: list[str]  # the action of each step
    live_runs: int  # running or paused
    every_seconds: float | None = None


class UserTaskView(JsonBody, frozen=True):
    task_id: str
    run_id: str
    workflow_id: str
    root_id: str
    title: str
    assigned_to: tuple[str, ...]
    input: dict[str, Any]
    started_at: int
    deadline: int | None = None


class Canceled(JsonBody, frozen=True):
    ok: bool
    kind: Literal["run", "task", "reminder"]
    id: str
    warning: str | None = None  # why the task may still be running


class StartedRun(JsonBody, frozen=True):
    run_id: str
    root_id: str


class UserTaskEnded(JsonBody, frozen=True):
    ok: bool
    run_id: str


class ConsumerStatus(Struct, frozen=True, rename="camel"):
    name: str
    type: ConsumerType
    cursor: str
    lag: int  # the number of events after `cursor`, whether or not they match the consumer's filter
    updated_at: str
    is_open: bool  # always false for a remote consumer


class ConsumerList(Struct):
    consumers: list[ConsumerStatus]


class ReminderView(JsonBody, frozen=True):
    id: str
    title: str
    agent: str
    due: str
    status: ReminderStatus
    root_id: str
    reason: str | None = None
    task_id: str | None = None


class RunSummary(Struct, frozen=True, rename="camel"):
    run_id: str
    workflow_id: str
    root_id: str
    status: RunStatus
    started_at: int
    input: dict[str, Any]
    step: int  # the number of the last step that the run has reached
    action: str  # of that step


class Count(Struct, frozen=True):
    event: str
    count: int


class AuditCounts(JsonBody, frozen=True):
    counts: list[Count]


class Announced(JsonBody, frozen=True):
    ok: bool
    event: Envelope
    truncated: bool = False  # the event's summary lacks the end of `text`


class HistoryRange(Struct, frozen=True, omit_defaults=True):
    events: list[Envelope]  # oldest first
    next: str | None = None  # pass it back as `since` to read each event once
    gap: bool = False  # part of the range is missing
    more: bool = False  # a limit ended the response before the newest event
