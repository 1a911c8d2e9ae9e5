"""Typed payloads: the full details of something that happened on this node.

A payload stays in the process, and may contain prompts and agent output. `build_draft` returns the part that
is public. Every summary and `data` that the node composes about its work is in this file, so the
`nothing-private` guarantee can be checked by reading it. (The audit log composes its own.)
"""

from typing import Any, ClassVar, Literal

from msgspec import Struct

from feedmesh.actors.events.envelope import Draft, normalize_summary

TaskStatus = Literal["ok", "error", "timeout", "canceled"]
RunPhase = Literal[
    "created", "ok", "failed", "paused", "resumed", "skipped", "completed", "timeout", "canceled"
]


def _build_data(**fields: str) -> dict[str, str]:
    """Limit each value as a summary is limited, so that no value can make the draft invalid."""
    return {name: normalize_summary(value) for name, value in fields.items()}


class Payload(Struct, frozen=True, rename="camel", omit_defaults=True):
    """The base class of typed payloads. Each subclass is one topic."""

    topic: ClassVar[str]  # the name to pass to `bus.on` and `bus.emit`

    def build_draft(self) -> Draft:
        raise ValueError(
            f"topic `{self.topic}` has no envelope and cannot be emitted: it is internal to the node"
        )


class MessageMatched(Payload, frozen=True):
    """An inbound message was routed to an agent."""

    topic = "message:matched"
    channel: str
    chat_id: str
    message_id: str
    agent_id: str

    def build_draft(self) -> Draft:
        summary = f"message on {self.channel} {self.chat_id} goes to {self.agent_id}"
        return Draft("message", self.topic, summary, self.agent_id, self.message_id)


class MessageDropped(Payload, frozen=True):
    """An inbound message was not routed to any agent."""

    topic = "message:dropped"
    channel: str
    chat_id: str
    message_id: str
    reason: str

    def build_draft(self) -> Draft:
        summary = f"message on {self.channel} {self.chat_id} dropped: {self.reason}"
        return Draft("message", self.topic, summary, None, self.message_id)


class TaskStarted(Payload, frozen=True):
    """An agent started a task."""

    topic = "task:started"
    task_id: str
    agent_id: str
    message: str
    channel: str = "api"
    chat_id: str = "default"
    session_id: str | None = None
    fresh_session: bool = False

    def build_draft(self) -> Draft:
        summary = f"started on {self.channel} {self.chat_id}"
        data = _build_data(channel=self.channel, chatId=self.chat_id)
        return Draft("agent", self.topic, summary, self.agent_id, self.task_id, data=data)


class TaskStep(Payload, frozen=True):
    """An agent reported progress on a task."""

    topic = "task:step"
    task_id: str
    agent_id: str
    seq: int
    output: str  # private: not included in the summary

    @property
    def name(self) -> str:
        return f"step {self.seq}"

    def build_draft(self) -> Draft:
        return Draft("agent", self.topic, self.name, self.agent_id, self.task_id)


class TaskCompleted(Payload, frozen=True):
    """A task succeeded, failed, timed out or was canceled."""

    topic = "task:completed"
    task_id: str
    agent_id: str
    status: TaskStatus
    duration_ms: int
    content: str = ""
    error: str | None = None
    session_id: str | None = None

    def build_draft(self) -> Draft:
        outcome = "completed in" if self.status == "ok" else "failed after"
        summary = f"{outcome} {self.duration_ms}ms"
        return Draft("agent", self.topic, summary, self.agent_id, self.task_id, data={"status": self.status})


class SessionRotated(Payload, frozen=True):
    """An agent's session was replaced by a new one."""

    topic = "session:rotated"
    task_id: str  # the first task of the new session
    agent_id: str
    reason: str
    ended_session_id: str | None = None

    def build_draft(self) -> Draft:
        return Draft("agent", self.topic, f"session rotated ({self.reason})", self.agent_id, self.task_id)


class Forwarded(Payload, frozen=True):
    """A task is being forwarded to a peer."""

    topic = "forward"
    peer: str
    agent_id: str

    def build_draft(self) -> Draft:
        summary = f"forwarded to {self.agent_id} on {self.peer}"
        return Draft("mesh", "forward", summary, self.agent_id, data={"peer": self.peer})


class FeedChanged(Payload, frozen=True):
    """A peer's feed went down, came back up or had a gap."""

    topic = "feed"
    peer: str
    change: Literal["down", "up", "gap"]
    reason: str = ""
    reason_code: str = ""  # for a gap, such as `evicted`; it replaces `reason` in `data`
    node_names: tuple[str, ...] = ()  # for a gap, the names under which the lost events were published

    def build_draft(self) -> Draft:
        descriptions = {
            "down": f"unreachable: {self.reason}",
            "up": "reachable again",
            "gap": f"gap: {self.reason}",
        }
        summary = f"peer {self.peer} {descriptions[self.change]}"
        data: dict[str, Any] = {"peer": self.peer} | _build_data(reason=self.reason_code or self.reason)
        if set(self.node_names) - {self.peer}:
            data["nodes"] = list(self.node_names)
        return Draft("mesh", f"feed:{self.change}", summary, data=data)


class ReminderChanged(Payload, frozen=True):
    """A reminder became due, was dispatched or was skipped."""

    topic = "reminder"
    reminder_id: str
    agent_id: str
    phase: Literal["due", "dispatched", "skipped"]
    reason: str | None = None

    def build_draft(self) -> Draft:
        summary = f"reminder for {self.agent_id} {self.phase}" + (f": {self.reason}" if self.reason else "")
        return Draft("reminder", f"reminder:{self.phase}", summary, self.agent_id, self.reminder_id)


class StepStarted(Payload, frozen=True):
    """A workflow step started. Sent to listeners only, because the protocol has no event for it."""

    topic = "run:step"
    run_id: str
    workflow_id: str
    node_id: str


# The six payloads below are the event kinds of the legacy stream, which sends their fields unchanged.


class RunChanged(Payload, frozen=True):
    """A workflow run, or one of its steps, entered a new phase."""

    topic = "run"
    run_id: str
    workflow_id: str
    phase: RunPhase
    node_id: str | None = None  # the step; AgentX's workflows are graphs of nodes
    status: str | None = None
    note: str | None = None

    def build_draft(self) -> Draft:
        step = f" {self.node_id}" if self.node_id else ""
        note = f": {self.note}" if self.note else ""
        summary = f"workflow {self.workflow_id}{step} {self.phase}{note}"
        data = _build_data(workflowId=self.workflow_id, **({"step": self.node_id} if self.node_id else {}))
        return Draft("run", self.phase, summary, None, self.run_id, data=data)


class UserTaskChanged(Payload, frozen=True):
    """A workflow's user task was created, submitted or canceled."""

    topic = "task"
    task_id: str
    workflow_id: str
    run_id: str
    phase: Literal["created", "submitted", "canceled"]
    assigned_to: tuple[str, ...] = ()
    title: str | None = None
    submitted_by: str | None = None
    authenticated: bool | None = None  # whether `submitted_by` is the name of the caller's token

    def build_draft(self) -> Draft:
        summary = f"user task {self.phase} in run {self.run_id} of {self.workflow_id}"
        summary += f": {self.title}" if self.title else ""
        return Draft("task", self.phase, summary, None, self.task_id, data=_build_data(runId=self.run_id))


class SignalEmitted(Payload, frozen=True):
    """A workflow signal was emitted."""

    topic = "signal"
    name: str
    scope: Literal["global", "workflow"]
    workflow_id: str | None = None
    payload: dict[str, Any] | None = None
    run_id: str | None = None  # if a step emitted it

    def build_draft(self) -> Draft:
        emitter = f" by run {self.run_id}" if self.run_id else ""
        data = _build_data(name=self.name, **({"runId": self.run_id} if self.run_id else {}))
        return Draft("signal", "emitted", f"signal {self.name} emitted{emitter}", data=data)


class PeerChanged(Payload, frozen=True):
    """A peer was added or removed, or its health or its list of agents changed."""

    topic = "mesh"
    peer: str
    healthy: bool
    delta: Literal["recovered", "lost", "skills-changed", "added", "removed"]
    skills: tuple[str, ...] | None = None

    def build_draft(self) -> Draft:
        return Draft("mesh", self.delta, f"peer {self.peer} {self.delta}", data={"peer": self.peer})


class ChannelMessage(Payload, frozen=True):
    """A message was received or sent on a channel."""

    topic = "channel"
    channel: str
    direction: Literal["in", "out"]
    chat_id: str | None = None
    sender: str | None = None
    agent_id: str | None = None
    message_id: str | None = None

    def build_draft(self) -> Draft:
        summary = f"message {self.direction} on {self.channel} {self.chat_id or ''}"
        return Draft("channel", self.direction, summary, self.agent_id, self.message_id)


class Status(Payload, frozen=True):
    """A free-form status message."""

    topic = "status"
    message: str
    meta: dict[str, Any] | None = None

    def build_draft(self) -> Draft:
        return Draft("status", "status", self.message)


TOPICS: dict[str, type[Payload]] = {payload.topic: payload for payload in Payload.__subclasses__()}
