"""A task's specification, the task that an agent receives, and its outcome."""

import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import inf

import trio

from feedmesh.actors.events.payloads import TaskStatus
from feedmesh.actors.runtime import Transaction
from feedmesh.transport.budget import BudgetExceededError, ByteBudget, Reservation

NODE_STOPPED_MESSAGE = "the node stopped before the task ended"

# The chat of a task whose caller names none. Its tasks are unrelated, so they may run concurrently.
DEFAULT_CHAT_ID = "default"

# The measured memory of a queued task, without its texts.
_TASK_BYTES = 6 * 1024


@dataclass(frozen=True, slots=True)
class TaskSpec:
    """Describes a task to run: the agent, the message, and how to queue it."""

    agent_id: str
    message: str
    channel: str = "api"
    chat_id: str = DEFAULT_CHAT_ID  # with `agent_id` and `channel`, identifies the session
    is_ordered: bool = False  # it starts only after the earlier tasks of its session have ended
    ancestor_ids: tuple[str, ...] = ()  # the tasks, on any node, that delegated to it; the nearest is last
    fresh_session: bool = False
    sender_agent_id: str | None = None
    via: tuple[str, ...] = ()  # the nodes that have forwarded it
    context_json: bytes = b""  # the request's `context`, which a forward passes on unchanged
    caller: str = ""  # callers share each queue fairly
    deadline: float = inf  # on the wall clock, in seconds; the agent's own timeout also applies
    # Set by workflow runs and reminders: the task ignores the queue limit, since its source is stored.
    durable: bool = False
    is_wake: bool = False  # It too ignores the queue limit: no caller could retry, and its rate is limited.
    task_id: str | None = None  # for a caller that must find the task again; also its idempotency key
    start_statements: Transaction = ()  # committed in the transaction that inserts the trace

    def estimate_bytes(self) -> int:
        texts = self.message, self.channel, self.chat_id, self.context_json, *self.via, *self.ancestor_ids
        return _TASK_BYTES + sum(map(sys.getsizeof, texts))


@dataclass(frozen=True, slots=True)
class Task:
    """The argument that an agent is called with."""

    id: str  # also the id of its trace
    agent_id: str
    message: str  # in a fresh session, prefixed with the agent's digest
    channel: str
    chat_id: str
    session_id: str
    fresh: bool  # whether this is the first task of its session
    root_id: str
    event_id: str  # the id of its `task:started` event
    # Publishes a `task:step` event. The text is stored in the trace, and is not published.
    step: Callable[[str], None] = field(repr=False)
    # Sets the output that the trace keeps if the task fails or times out.
    set_partial_output: Callable[[str], None] = field(default=lambda _: None, repr=False)


Agent = Callable[[Task], Awaitable[str]]


@dataclass(frozen=True, slots=True)
class TaskOutcome:
    """The result of a task. `content` is the agent's output."""

    status: TaskStatus
    content: str = ""
    error: str | None = None
    duration_ms: int = 0
    task_id: str | None = None  # the id of the trace, on the node that ran the task
    queued: str | None = None  # AgentX's status text, if a peer queued the task to run it later
    overload_status: int | None = None  # 429 or 503, if the task was rejected and can be sent again later


CANCELED_OUTCOME = TaskOutcome("canceled", error="the task was canceled")
QUEUE_TIMEOUT_OUTCOME = TaskOutcome("timeout", error="the task timed out while it was queued")


class AgentUnavailableError(Exception):
    """A task or a workflow run was rejected. The error text never includes the task's message."""

    def __init__(self, message: str, overload_status: int | None = None) -> None:
        super().__init__(message)
        self.overload_status = overload_status


@dataclass(slots=True)
class TaskHandle:
    """A task that runs in the background, whether or not a caller still waits for its outcome."""

    task_id: str
    spec: TaskSpec
    root_id: str
    parent_id: str | None
    submitted_at_ms: int
    peer: str | None = None  # where it is forwarded to
    event_id: str | None = None  # the id of its `task:started` event, once it has left the queue
    is_canceled: bool = False
    is_withdrawn: bool = False  # canceled while queued, and to leave no trace
    outcome: TaskOutcome = field(default_factory=lambda: make_error_outcome(NODE_STOPPED_MESSAGE))
    done: trio.Event = field(default_factory=trio.Event)
    _cancel_scope: trio.CancelScope | None = None

    def cancel(self) -> None:
        self.is_canceled = True
        if self._cancel_scope:
            self._cancel_scope.cancel()

    @contextmanager
    def move_on_cancel(self) -> Iterator[None]:
        """Exit the block once `cancel` has been called."""
        with trio.CancelScope() as self._cancel_scope:
            if self.is_canceled:
                self._cancel_scope.cancel()
            yield

    def find_abort_outcome(self, now: float) -> TaskOutcome | None:
        """Return the outcome of a task that must not start at the wall-clock time `now`, or else `None`."""
        if self.is_canceled:
            return CANCELED_OUTCOME
        return QUEUE_TIMEOUT_OUTCOME if now >= self.spec.deadline else None

    async def wait_for_outcome(self) -> TaskOutcome:
        await self.done.wait()
        return self.outcome


def reserve_task_bytes(budget: ByteBudget, party: str, spec: TaskSpec) -> Reservation:
    """Reserve memory for `spec`, or raise `AgentUnavailableError`.

    A durable task or a wake is never rejected: it counts for `spec.caller`, which checks the capacity first.
    """
    if spec.durable or spec.is_wake:
        reservation = budget.reserve_bytes(spec.caller)
        reservation.set_size(spec.estimate_bytes())
        return reservation
    try:
        return budget.reserve_bytes(party, spec.estimate_bytes())
    except BudgetExceededError as error:
        raise AgentUnavailableError(str(error), error.status) from None


def make_error_outcome(error: str) -> TaskOutcome:
    return TaskOutcome("error", error=error)
