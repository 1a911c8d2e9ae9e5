"""This node's agents, each with a concurrency limit and a bounded task queue.

A task waits for its session, if it is ordered, and then for a slot. An ancestor on the same agent holds both
while it waits for its subtask, so such a subtask borrows them instead: one subtask of each task at a time.
If agents wait for each other's slots, a subtask borrows the slot of one of the deadlocked tasks.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping
from contextlib import AsyncExitStack

import trio

from feedmesh.actors.events import lineage
from feedmesh.actors.work.command_agents import CommandAgents
from feedmesh.actors.work.context import WorkContext
from feedmesh.actors.work.fairness import FairLimiter, PartyCounts
from feedmesh.actors.work.keyed_queue import KeyedQueue
from feedmesh.actors.work.sessions import get_session_key
from feedmesh.actors.work.task import (
    QUEUE_TIMEOUT_OUTCOME,
    Agent,
    AgentUnavailableError,
    TaskHandle,
    TaskOutcome,
    TaskSpec,
    make_error_outcome,
    reserve_task_bytes,
)
from feedmesh.actors.work.task_registry import TaskRegistry
from feedmesh.actors.work.task_runner import TaskRunner
from feedmesh.transport.budget import Reservation, change_count

# How often a subtask that waits for a slot checks for a deadlock, which can arise at any time during its wait.
_DEADLOCK_CHECK_INTERVAL_S = 1


class AgentPool:
    """Queues tasks for local agents, and runs up to `max_concurrent` at a time for each agent."""

    nursery: trio.Nursery  # tasks run here, so that they outlive a caller and end with the node

    def __init__(
        self,
        context: WorkContext,
        task_runner: TaskRunner,
        registry: TaskRegistry,
        functions: Mapping[str, Agent],
    ) -> None:
        self._task_runner = task_runner
        self._registry = registry
        self._session_queues = KeyedQueue()  # the order of each session's tasks
        self._session_locks = KeyedQueue()  # held only by a running task, or by a subtask
        self._lent_slots = KeyedQueue()  # by the id of the lending task
        self._awaited_agent_ids: dict[str, str] = {}  # by the id of each subtask that waits for a slot
        self._runtime = context.runtime
        self._settings = context.settings
        self._functions = functions
        self._timers = context.timers
        self.command_agents = CommandAgents(context.runtime)
        self._limiters: dict[str, FairLimiter] = {}
        # By agent, then by caller. Durable tasks are not counted, since `max_queued` does not limit them.
        self._queued_counts: defaultdict[str, PartyCounts] = defaultdict(PartyCounts)
        self._active_roots: Counter[tuple[str, str]] = Counter()
        self.unfinished_counts: Counter[str] = Counter()  # running or queued tasks, by agent
        self.dropped_counts: Counter[str] = Counter()  # queued tasks dropped at shutdown, by agent

    def accepts_tasks(self, agent_id: str) -> bool:
        return self._find_agent(agent_id) is not None

    def has_task_in_root(self, agent_id: str, root_id: str) -> bool:
        return (agent_id, root_id) in self._active_roots

    def _find_agent(self, agent_id: str) -> Agent | None:
        settings = self._settings().agents.get(agent_id)
        if settings is None:
            return None
        return self._functions.get(agent_id) or self.command_agents.build_agent(settings)

    def _describe_missing_agent(self, agent_id: str) -> str:
        return f"no agent {agent_id} takes tasks on {self._settings().node.name}"

    def apply_settings(self) -> None:
        for agent_id, limiter in self._limiters.items():
            if settings := self._settings().agents.get(agent_id):
                limiter.set_capacity(settings.max_concurrent)

    def submit_task(self, spec: TaskSpec) -> TaskHandle:
        """Queue `spec` under the caller's `root_id`, or raise `AgentUnavailableError`."""
        agent_id = spec.agent_id
        if not self.accepts_tasks(agent_id):
            raise AgentUnavailableError(self._describe_missing_agent(agent_id))
        settings = self._settings().agents[agent_id]
        lender = next(self._registry.iter_agent_ancestors(spec), None)
        if (
            not (spec.durable or spec.is_wake)
            and (lender is None or lender.task_id in self._lent_slots)
            and self.unfinished_counts[agent_id] >= settings.max_concurrent + settings.max_queued
            and not self._queued_counts[agent_id].is_below_share(spec.caller, settings.max_queued)
        ):
            raise AgentUnavailableError(
                f"agent {agent_id} is busy, and its queue is full (maxQueued is {settings.max_queued})", 429
            )
        reservation = reserve_task_bytes(self._runtime.budgets.tasks, f"agent {agent_id}", spec)
        handle = self._registry.create_handle(spec)
        root_id = handle.root_id
        # A subtask skips the session's queue, whose first task may be waiting for the ancestor's slot.
        session_key = get_session_key(spec) if spec.is_ordered else None
        queue_key = session_key if lender is None else None
        ticket = self._session_queues.enqueue_ticket(queue_key) if queue_key else None
        if agent_id not in self._limiters:
            self._limiters[agent_id] = FairLimiter(settings.max_concurrent)
        # trio starts new tasks in random order, so a task that waits for nothing else is queued here.
        can_queue = not spec.ancestor_ids and (ticket is None or ticket.is_set())
        slot_ticket = self._limiters[agent_id].enqueue_ticket(spec.caller) if can_queue else None
        try:
            with lineage.use_lineage(lineage.Lineage(root_id, handle.parent_id)):
                self.nursery.start_soon(self._run_task, handle, lender, ticket, slot_ticket, reservation)
        except RuntimeError:  # The nursery has closed.
            reservation.release()
            raise AgentUnavailableError("the node is stopping") from None
        self._registry.add_handle(handle)
        self._queued_counts[agent_id].add_count(spec.caller, 0 if spec.durable else 1)
        self.unfinished_counts[agent_id] += 1
        self._active_roots[agent_id, root_id] += 1
        return handle

    async def _acquire_session_and_slot(
        self,
        handle: TaskHandle,
        lender: TaskHandle | None,
        ticket: trio.Event | None,
        slot_ticket: trio.Event | None,
        stack: AsyncExitStack,
    ) -> None:
        spec, limiter = handle.spec, self._limiters[handle.spec.agent_id]
        if ticket is not None:
            await ticket.wait()
        if lender:
            await stack.enter_async_context(self._session_locks.hold_keys(*self._get_lock_keys(spec)))
            if limiter.is_full:
                await stack.enter_async_context(self._lent_slots.hold_keys(lender.task_id))
                if not lender.done.is_set():
                    return
        if slot_ticket is None:
            slot_ticket = limiter.enqueue_ticket(spec.caller)
            stack.callback(limiter.remove_ticket, spec.caller, slot_ticket)
        if not spec.ancestor_ids:
            await slot_ticket.wait()
        elif deadlocked_task := await self._wait_for_slot_or_deadlock(handle, slot_ticket):
            await stack.enter_async_context(self._lent_slots.hold_keys(deadlocked_task.task_id))
        if ticket is not None:
            await stack.enter_async_context(self._session_locks.hold_keys(*self._get_lock_keys(spec)))

    async def _wait_for_slot_or_deadlock(
        self, handle: TaskHandle, slot_ticket: trio.Event
    ) -> TaskHandle | None:
        """Return `None` once the subtask has a slot, or a deadlocked task whose slot it can borrow."""
        agent_id = self._awaited_agent_ids[handle.task_id] = handle.spec.agent_id
        try:
            while True:
                with trio.move_on_after(_DEADLOCK_CHECK_INTERVAL_S):
                    await slot_ticket.wait()
                if slot_ticket.is_set():
                    return None
                for task in self._registry.find_deadlocked_tasks(self._awaited_agent_ids):
                    if task.spec.agent_id == agent_id and task.task_id not in self._lent_slots:
                        return task
        finally:
            del self._awaited_agent_ids[handle.task_id]

    def _get_lock_keys(self, spec: TaskSpec) -> list[Hashable]:
        """Return the key of the session's lock, if any. An ancestor in the session has one for its subtasks."""
        if not spec.is_ordered:
            return []
        key = get_session_key(spec)
        ancestors = self._registry.iter_agent_ancestors(spec)
        return [next((handle.task_id for handle in ancestors if get_session_key(handle.spec) == key), key)]

    async def _run_task(
        self,
        handle: TaskHandle,
        lender: TaskHandle | None,
        ticket: trio.Event | None,
        slot_ticket: trio.Event | None,
        reservation: Reservation,
    ) -> None:
        spec, root_id = handle.spec, handle.root_id
        agent_id, is_queued = spec.agent_id, True
        queued_counts = self._queued_counts[agent_id]
        try:
            async with AsyncExitStack() as stack:
                if ticket is not None:
                    stack.callback(self._session_queues.remove_ticket, get_session_key(spec), ticket)
                if slot_ticket is not None:
                    stack.callback(self._limiters[agent_id].remove_ticket, spec.caller, slot_ticket)
                with handle.move_on_cancel(), self._timers.wall.move_on_at(spec.deadline) as deadline_scope:
                    await self._acquire_session_and_slot(handle, lender, ticket, slot_ticket, stack)
                is_queued = False
                queued_counts.add_count(spec.caller, 0 if spec.durable else -1)
                handle.outcome = await self._run_dequeued_task(handle, deadline_scope.cancelled_caught)
        finally:
            if is_queued and not spec.durable:
                queued_counts.add_count(spec.caller, -1)
                self.dropped_counts[agent_id] += not spec.is_wake  # A queued wake is stored.
            reservation.release()
            self.unfinished_counts[agent_id] -= 1
            change_count(self._active_roots, (agent_id, root_id), -1)
            self._registry.finish_task(handle)

    async def _run_dequeued_task(self, handle: TaskHandle, has_timed_out: bool) -> TaskOutcome:
        if outcome := handle.find_abort_outcome(self._runtime.now()):
            if handle.is_canceled and not handle.is_withdrawn:
                return await self._task_runner.record_unstarted_task(handle, outcome)
            return outcome
        if has_timed_out:  # The wall clock has been set back since.
            return QUEUE_TIMEOUT_OUTCOME
        # Look the agent up now, since a reload may have changed or removed it.
        agent_id = handle.spec.agent_id
        if (agent := self._find_agent(agent_id)) is None:
            return make_error_outcome(self._describe_missing_agent(agent_id))
        return await self._task_runner.run_task(handle, agent, self._settings().agents[agent_id])
