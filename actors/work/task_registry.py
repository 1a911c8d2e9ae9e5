"""The unfinished tasks of this node: queued, running or forwarded."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from feedmesh.actors.events import lineage
from feedmesh.actors.runtime import Runtime
from feedmesh.actors.work.task import AgentUnavailableError, TaskHandle, TaskSpec

# A subtask may borrow its ancestor's slot, so `maxConcurrent` does not end an infinite recursion. This does.
MAX_TASK_DEPTH = 32


class TaskRegistry:
    """Finds unfinished tasks by id, and knows which are subtasks of which."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.handles: dict[str, TaskHandle] = {}  # by task id, oldest first
        self._handles_by_event_id: dict[str, TaskHandle] = {}
        self._descendants: dict[str, dict[str, TaskHandle]] = {}  # by ancestor id, then by task id

    def create_handle(self, spec: TaskSpec, peer: str | None = None) -> TaskHandle:
        """Return an unregistered handle for `spec`, in the caller's root."""
        runtime = self._runtime
        root_id, parent_id = lineage.resolve_lineage(runtime.new_id)
        task_id = spec.task_id or runtime.new_id()
        return TaskHandle(task_id, spec, root_id, parent_id, runtime.get_time_ms(), peer)

    def add_handle(self, handle: TaskHandle) -> None:
        self.handles[handle.task_id] = handle
        for ancestor_id in handle.spec.ancestor_ids:
            self._descendants.setdefault(ancestor_id, {})[handle.task_id] = handle

    def set_event_id(self, handle: TaskHandle, event_id: str) -> None:
        """Record the id of the task's `task:started` event, which its subtasks name as their parent."""
        handle.event_id = event_id
        self._handles_by_event_id[event_id] = handle

    def finish_task(self, handle: TaskHandle) -> None:
        self.handles.pop(handle.task_id, None)
        self._handles_by_event_id.pop(handle.event_id or "", None)
        for ancestor_id in handle.spec.ancestor_ids:
            descendants = self._descendants.get(ancestor_id, {})
            descendants.pop(handle.task_id, None)
            if not descendants:
                self._descendants.pop(ancestor_id, None)
        handle.done.set()

    def add_ancestors(self, spec: TaskSpec, calling_task_id: str | None) -> TaskSpec:
        """Return `spec` as a subtask of the calling task, or else of the task that the lineage names."""
        current_lineage = lineage.current.get()
        parent = self.handles.get(calling_task_id or "") or self._handles_by_event_id.get(
            (current_lineage and current_lineage.parent_id) or ""
        )
        if parent is None:
            return spec
        if len(parent.spec.ancestor_ids) >= MAX_TASK_DEPTH:
            raise AgentUnavailableError(f"subtasks are nested more than {MAX_TASK_DEPTH} levels deep")
        if parent.is_canceled:
            raise AgentUnavailableError(f"the calling task {parent.task_id} has been canceled")
        return replace(spec, ancestor_ids=(*parent.spec.ancestor_ids, parent.task_id))

    def iter_agent_ancestors(self, spec: TaskSpec) -> Iterator[TaskHandle]:
        """Yield the ancestors of `spec` that are running on its agent, nearest first."""
        for task_id in reversed(spec.ancestor_ids):
            handle = self.handles.get(task_id)
            if handle and handle.event_id and handle.spec.agent_id == spec.agent_id:
                yield handle

    def find_deadlocked_tasks(self, awaited_agent_ids: Mapping[str, str]) -> list[TaskHandle]:
        """Return the running tasks that wait, through a subtask, for an agent whose tasks all wait likewise.

        `awaited_agent_ids` has the agent of each subtask that waits for a slot, by the subtask's id.
        """
        tasks = list(self._handles_by_event_id.values())
        blocked_agent_ids = {task.spec.agent_id for task in tasks}

        def is_blocked(task: TaskHandle) -> bool:
            descendant_ids = self._descendants.get(task.task_id, ())
            return any(awaited_agent_ids.get(task_id) in blocked_agent_ids for task_id in descendant_ids)

        while active_agent_ids := blocked_agent_ids & {
            it.spec.agent_id for it in tasks if not is_blocked(it)
        }:
            blocked_agent_ids -= active_agent_ids
        return [task for task in tasks if task.spec.agent_id in blocked_agent_ids]

    def cancel_task(self, task_id: str) -> None:
        """Cancel the task `task_id`, if it is unfinished, and its unfinished descendants."""
        for handle in (self.handles.get(task_id), *self._descendants.get(task_id, {}).values()):
            if handle:
                handle.cancel()
