"""Records the node's own boots, errors, tasks, sessions and workflow runs as audit events.

Tasks, sessions and runs are observed through typed payloads. Payloads are never sent to a peer, and the audit
log publishes none, so nothing is recorded on two nodes and there is no feedback loop. Agents' messages,
outputs and errors are stored only in the traces.
"""

from collections.abc import Callable

import msgspec
from msgspec import UNSET, Raw

from feedmesh.actors import VERSION
from feedmesh.actors.events.bus import Bus
from feedmesh.actors.events.envelope import normalize_summary, replace_lone_surrogates
from feedmesh.actors.events.payloads import (
    RunChanged,
    SessionRotated,
    StepStarted,
    TaskCompleted,
    TaskStarted,
    UserTaskChanged,
)
from feedmesh.actors.store.audit.entries import Category, Entry, EventName, Status
from feedmesh.actors.store.migrations import MIGRATIONS


class PublishedEntry(Entry, kw_only=True):
    """An entry derived from an event that is already on the bus. It is stored, but not published again."""


def build_boot_entries(initial_schema_version: int) -> list[Entry]:
    entries = [
        Entry(category="system", event="system.boot", source="api", data=_encode_data(version=VERSION))
    ]
    if initial_schema_version < len(MIGRATIONS):
        data = _encode_data(fromVersion=initial_schema_version, toVersion=len(MIGRATIONS))
        entries.append(Entry(category="system", event="system.migration", source="api", data=data))
    return entries


def build_error_entry(cause: str) -> Entry:
    data = _encode_data(error=normalize_summary(cause))
    return Entry(category="system", event="system.error", status="error", source="api", data=data)


class LifecycleRecorder:
    """Subscribes to task, session and run payloads on `bus`, and passes their audit entries to `record`."""

    def __init__(self, bus: Bus, record: Callable[[Entry], None]) -> None:
        self._record = record
        self._timed_out_run_id: str | None = None
        self._user_task: UserTaskChanged | None = None
        bus.on(UserTaskChanged.topic, self._handle_user_task_changed)
        bus.on(TaskStarted.topic, self._handle_task_started)
        bus.on(TaskCompleted.topic, self._handle_task_completed)
        bus.on(SessionRotated.topic, self._handle_session_rotated)
        bus.on(StepStarted.topic, self._handle_step_started)
        bus.on(RunChanged.topic, self._handle_run_changed)

    def _handle_task_started(self, task: TaskStarted) -> None:
        if task.session_id:
            name: EventName = "session.start" if task.fresh_session else "session.resume"
            self._record(_build_task_entry("session", name, task, task.session_id))
        assigned = _build_task_entry("task", "task.assign", task, task.session_id)
        assigned.data = _encode_data(channel=task.channel, chatId=task.chat_id)
        self._record(assigned)

    def _handle_task_completed(self, task: TaskCompleted) -> None:
        if task.status != "ok":
            name: EventName = "task.timeout" if task.status == "timeout" else "system.error"
            failed = _build_task_entry("task", name, task, task.session_id)
            failed.status = "timeout" if task.status == "timeout" else "error"
            failed.duration_ms = task.duration_ms
            self._record(failed)

    def _handle_session_rotated(self, rotated: SessionRotated) -> None:
        ended = _build_task_entry("session", "session.end", rotated, rotated.ended_session_id)
        ended.data = _encode_data(reason=rotated.reason)
        self._record(ended)

    def _handle_step_started(self, step: StepStarted) -> None:
        self._record(_build_run_entry("workflow.step.start", step))

    def _handle_user_task_changed(self, user_task: UserTaskChanged) -> None:
        """Keep `user_task` for the end of its step, which follows immediately."""
        self._user_task = None if user_task.phase == "created" else user_task

    def _record_step_end(self, run: RunChanged, status: Status) -> None:
        user_task, self._user_task = self._user_task, None
        fields = {}
        if user_task and user_task.run_id == run.run_id:
            fields = {"submittedBy": user_task.submitted_by, "authenticated": user_task.authenticated}
        self._record(_build_run_entry("workflow.step.end", run, status, **fields))

    def _handle_run_changed(self, run: RunChanged) -> None:
        match run.phase:
            case "created":
                self._record(_build_run_entry("workflow.run.start", run))
            case "ok" | "skipped" as status:
                self._record_step_end(run, status)
            case "timeout":  # A `failed` phase follows immediately, and records the timeout.
                self._timed_out_run_id = run.run_id
            case "failed" | "canceled":
                failure: Status = "timeout" if run.run_id == self._timed_out_run_id else "error"
                self._record_step_end(run, failure)
                self._record(_build_run_entry("workflow.run.end", run, failure))
            case "completed":
                self._record(_build_run_entry("workflow.run.end", run))


def _build_task_entry(
    category: Category,
    name: EventName,
    task: TaskStarted | TaskCompleted | SessionRotated,
    session_id: str | None,
) -> Entry:
    return PublishedEntry(
        category=category,
        event=name,
        source="worker",
        agent_id=task.agent_id,
        task_id=task.task_id,
        session_id=replace_lone_surrogates(session_id) if session_id else UNSET,
    )


def _build_run_entry(
    name: EventName, run: RunChanged | StepStarted, status: Status = "ok", **fields: object
) -> Entry:
    data = _encode_data(workflowId=run.workflow_id, step=run.node_id, **fields)
    return PublishedEntry(
        category="workflow", event=name, status=status, source="scheduler", task_id=run.run_id, data=data
    )


def _encode_data(**fields: object) -> Raw:
    return Raw(msgspec.json.encode({name: value for name, value in fields.items() if value is not None}))
