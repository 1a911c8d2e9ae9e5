"""Reminders: at a reminder's due time, its title is sent to an agent as a task.

A reminder is marked `dispatched` in the transaction that inserts its task's trace. So the task starts exactly
once, whenever the node stops: a queued task is queued again after the restart, and a started one is not.
"""

from collections import Counter
from collections.abc import Awaitable, Callable
from math import inf

import trio

from feedmesh.actors.events import lineage
from feedmesh.actors.events.payloads import ReminderChanged
from feedmesh.actors.runtime import Statement, StoreError
from feedmesh.actors.store import reminders
from feedmesh.actors.store.reminders import Reminder
from feedmesh.actors.store.retry import retry_on_store_error
from feedmesh.actors.wakeup import Wakeup
from feedmesh.actors.work.agents import AgentPool
from feedmesh.actors.work.context import WorkContext
from feedmesh.actors.work.keyed_queue import KeyedQueue
from feedmesh.actors.work.task import AgentUnavailableError, TaskHandle, TaskSpec

_FIRE_BATCH_SIZE = 100

# While an agent has this many reminders queued, or they fill their share of the memory budget, its other due
# reminders stay in the store.
MAX_QUEUED_REMINDERS = 100


class ReminderScheduler:
    """Stores reminders, and submits a task for each one when it is due."""

    def __init__(self, context: WorkContext, agents: AgentPool) -> None:
        self._bus = context.bus
        self._store = context.store
        self._agents = agents
        self._runtime = context.runtime
        self._timers = context.timers
        self._settings = context.settings
        self._changed = Wakeup()
        self._locks = KeyedQueue()  # by id, so that a reminder is not changed while it is being fired
        self._fired: dict[str, tuple[Reminder, TaskHandle]] = {}  # by id, until the task ends
        self._unfinished_counts: Counter[str] = Counter()  # of reminders' tasks, by agent
        self._delayed_agent_ids: set[str] = set()
        self._served_agent_ids: dict[str, None] = {}  # ordered set: the agents that had a batch in this round

    async def _requeue_due_reminders(self) -> None:
        if await reminders.read_earliest(self._store, "due", 1):
            await self._store.write(reminders.build_requeue())

    async def schedule_reminder(self, reminder_id: str, title: str, agent_id: str, due_ms: int) -> None:
        """Store a reminder, and return once it is committed. It will fire under the caller's `root_id`."""
        origin = lineage.resolve_lineage(self._runtime.new_id)
        reminder = Reminder(reminder_id, title, agent_id, due_ms, "pending", None, *origin)
        await self._update_reminder(reminder_id, reminders.build_upsert(reminder), due_ms)
        if not self._is_saturated(agent_id):
            self._changed.set()

    async def cancel_reminder(self, reminder: Reminder) -> None:
        """Mark `reminder` as canceled, unless its task has started."""
        await self._update_reminder(reminder.id, reminders.build_status_update(reminder, "canceled"), None)

    async def _update_reminder(self, reminder_id: str, update: Statement, due_ms: int | None) -> None:
        """Commit `update`. Withdraw the reminder's queued task first, unless it is for the time `due_ms`."""
        async with self._locks.hold_keys(reminder_id):
            withdrawn = None
            if reminder_id in self._fired:
                fired, handle = self._fired[reminder_id]
                if fired.due_ms != due_ms and handle.event_id is None and not handle.is_canceled:
                    withdrawn, handle.is_withdrawn = fired, True
                    handle.cancel()
            try:
                await self._store.write(update)
            except StoreError:
                if withdrawn:  # The store still has it as `due`.
                    self._fire_reminder(withdrawn)
                raise

    async def run(self) -> None:
        if self._store.initial_schema_version:
            await self._retry_on_store_error(self._requeue_due_reminders)
        while True:
            with self._timers.wall.move_on_at(await self._fire_due_reminders()):
                await self._changed.wait()

    async def _retry_on_store_error[T](self, operation: Callable[[], Awaitable[T]]) -> T:
        """Retry `operation` itself: a new poll would miss the reminders already marked `due`."""
        return await retry_on_store_error(operation, "a reminder", self._runtime.log)

    def _is_saturated(self, agent_id: str) -> bool:
        """Return whether the agent's reminders must wait. If so, the end of each of its tasks checks again."""
        agent, unfinished_count = self._settings().agents.get(agent_id), self._unfinished_counts[agent_id]
        if not (agent and unfinished_count):
            return False
        is_queue_full = unfinished_count >= agent.max_concurrent + MAX_QUEUED_REMINDERS
        if is_queue_full or not self._runtime.budgets.tasks.has_capacity(_get_caller(agent_id), 0):
            self._delayed_agent_ids.add(agent_id)
            return True
        return False

    async def _fire_due_reminders(self) -> float:
        """Fire one batch of due reminders. Return the wall-clock time of the next call.

        An agent with a backlog gets one batch per round, so that it does not delay other agents' reminders.
        """
        store = self._store
        excluded_agent_ids = [*filter(self._is_saturated, self._unfinished_counts), *self._served_agent_ids]
        pending = await self._retry_on_store_error(
            lambda: reminders.read_earliest(store, "pending", _FIRE_BATCH_SIZE, excluded_agent_ids)
        )
        now_ms = self._runtime.get_time_ms()
        due = [reminder for reminder in pending if reminder.due_ms <= now_ms]
        if not due:
            if self._served_agent_ids:
                self._served_agent_ids.clear()
                return -inf
            return pending[0].due_ms / 1000 if pending else inf
        if len(due) == _FIRE_BATCH_SIZE:
            self._served_agent_ids |= dict.fromkeys(reminder.agent_id for reminder in due)
        else:
            self._served_agent_ids.clear()
        await self._retry_on_store_error(
            lambda: store.write(*(reminders.build_status_update(reminder, "due") for reminder in due))
        )
        due_ids = [reminder.id for reminder in due]
        async with self._locks.hold_keys(*due_ids):
            # Some may have been rescheduled or canceled since they were read.
            still_due = await self._retry_on_store_error(lambda: reminders.read_still_due(store, due_ids))
            skip_updates = [update for reminder in still_due if (update := self._fire_reminder(reminder))]
        if skip_updates:
            await self._retry_on_store_error(lambda: store.write(*skip_updates))
        return -inf

    def _fire_reminder(self, reminder: Reminder) -> Statement | None:
        """Submit the reminder's task. If it is rejected, return the statement that marks it `skipped`."""
        reminder_id, agent_id = reminder.id, reminder.agent_id
        with lineage.use_lineage(lineage.Lineage(reminder.root_id, reminder.parent_id)):
            due_event = self._bus.emit_internal(ReminderChanged(reminder_id, agent_id, "due"))
        task_id = self._runtime.new_id()
        spec = TaskSpec(
            agent_id,
            reminder.title,
            "reminder",
            reminder_id,
            caller=_get_caller(agent_id),
            durable=True,
            task_id=task_id,
            start_statements=[reminders.build_status_update(reminder, "dispatched", task_id=task_id)],
        )
        with lineage.use_parent(due_event):
            try:
                handle = self._agents.submit_task(spec)
            except AgentUnavailableError as error:
                return self._skip_reminder(reminder, str(error))
            self._bus.emit_internal(ReminderChanged(reminder_id, agent_id, "dispatched"))
            self._unfinished_counts[agent_id] += 1
            self._fired[reminder_id] = reminder, handle
            self._agents.nursery.start_soon(self._watch_task, reminder, handle)
        return None

    def _skip_reminder(self, reminder: Reminder, reason: str) -> Statement:
        self._bus.emit_internal(ReminderChanged(reminder.id, reminder.agent_id, "skipped", reason))
        return reminders.build_status_update(reminder, "skipped", reason)

    async def _watch_task(self, reminder: Reminder, handle: TaskHandle) -> None:
        outcome = await handle.wait_for_outcome()
        await trio.lowlevel.checkpoint_if_cancelled()  # A task dropped at shutdown is queued again at boot.
        if reminder.id in self._fired and self._fired[reminder.id][1] is handle:
            del self._fired[reminder.id]
        self._unfinished_counts[reminder.agent_id] -= 1
        if reminder.agent_id in self._delayed_agent_ids and not self._is_saturated(reminder.agent_id):
            self._delayed_agent_ids.remove(reminder.agent_id)
            self._changed.set()
        if handle.is_withdrawn:
            reason = "it was rescheduled or canceled"
            self._bus.emit_internal(ReminderChanged(reminder.id, reminder.agent_id, "skipped", reason))
        elif outcome.task_id is None:  # A reload removed the agent while the task was queued.
            skip_update = self._skip_reminder(reminder, outcome.error or "")
            await self._retry_on_store_error(lambda: self._store.write(skip_update))

    def apply_settings(self) -> None:
        self._changed.set()


def _get_caller(agent_id: str) -> str:
    return f"reminders of {agent_id}"
