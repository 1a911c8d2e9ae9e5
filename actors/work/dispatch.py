"""Routes a task to a local agent or to a peer that has the agent, at most once for each task id."""

from collections import OrderedDict
from contextlib import AbstractAsyncContextManager

from feedmesh.actors.store import traces
from feedmesh.actors.store.store import Store
from feedmesh.actors.store.traces import TraceHead
from feedmesh.actors.work.agents import AgentPool
from feedmesh.actors.work.forwarding import Forwarder
from feedmesh.actors.work.keyed_queue import KeyedQueue
from feedmesh.actors.work.task import (
    CANCELED_OUTCOME,
    NODE_STOPPED_MESSAGE,
    AgentUnavailableError,
    TaskHandle,
    TaskOutcome,
    TaskSpec,
)
from feedmesh.actors.work.task_registry import TaskRegistry

# A cancellation can overtake its task's request. Only a request that is still in transit needs the id, so it
# is kept in memory; this is ten times the number of forwards that one peer can have in flight.
MAX_REJECTED_IDS = 10_000


class TaskDispatcher:
    """Submits tasks locally or to a peer, and finds them by id."""

    def __init__(self, agents: AgentPool, forwarder: Forwarder, registry: TaskRegistry, store: Store) -> None:
        self.agents = agents
        self.forwarder = forwarder
        self.registry = registry
        self._store = store
        self._id_locks = KeyedQueue()
        self._rejected_ids: OrderedDict[str, None] = OrderedDict()

    def can_dispatch(self, spec: TaskSpec) -> bool:
        return self.agents.accepts_tasks(spec.agent_id) or self.forwarder.find_peer(spec) is not None

    def select_peer(self, spec: TaskSpec) -> str | None:
        """Return the peer that would run `spec`, or `None` if it has a local agent or no peer has one."""
        return None if self.agents.accepts_tasks(spec.agent_id) else self.forwarder.find_peer(spec)

    def submit_task(
        self, spec: TaskSpec, peer: str | None = None, calling_task_id: str | None = None
    ) -> TaskHandle:
        """Start `spec` on `peer` if given, else on a local agent, else on a peer that has the agent.

        The task continues even if the caller is cancelled. If it is rejected, the handle is already done.
        """
        if spec.task_id in self._rejected_ids:
            return _finish_handle(self.registry.create_handle(spec), CANCELED_OUTCOME)
        peer = peer or self.select_peer(spec)
        try:
            if not spec.durable:
                spec = self.registry.add_ancestors(spec, calling_task_id)
            return self.agents.submit_task(spec) if peer is None else self.forwarder.submit_task(peer, spec)
        except AgentUnavailableError as error:
            outcome = TaskOutcome("error", error=str(error), overload_status=error.overload_status)
            return _finish_handle(self.registry.create_handle(spec), outcome)

    def lock_task_id(self, task_id: str | None) -> AbstractAsyncContextManager[None]:
        """Hold this from `find_task` until `submit_task`, so that two requests cannot both submit a task."""
        return self._id_locks.hold_keys(*([task_id] if task_id else []))

    async def find_task(self, task_id: str) -> TaskHandle | None:
        """Return the unfinished task `task_id`, or a finished handle that is built from its trace."""
        if handle := self.registry.handles.get(task_id):
            return handle
        head = await traces.find_head(self._store, task_id)
        if head is None:
            return None
        spec = TaskSpec(head.agent_id, head.original_message, head.channel, head.chat_id)
        handle = TaskHandle(task_id, spec, head.root_id, None, head.started_at)
        return _finish_handle(handle, _build_outcome(head))

    def reject_task_id(self, task_id: str) -> None:
        """Make a later submission of `task_id` end as canceled."""
        self._rejected_ids[task_id] = None
        if len(self._rejected_ids) > MAX_REJECTED_IDS:
            self._rejected_ids.popitem(last=False)


def _finish_handle(handle: TaskHandle, outcome: TaskOutcome) -> TaskHandle:
    handle.outcome = outcome
    handle.done.set()
    return handle


def _build_outcome(head: TraceHead) -> TaskOutcome:
    match head.status:
        case "ok" | "error" | "timeout" | "canceled" as status:
            content = (head.final_response or "") if status == "ok" else ""
            return TaskOutcome(status, content, head.error, head.duration_ms or 0, head.task_id)
        case _:  # The previous boot left it in flight.
            return TaskOutcome("error", error=NODE_STOPPED_MESSAGE, task_id=head.task_id)
