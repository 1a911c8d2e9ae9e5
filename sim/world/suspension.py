"""Suspends a tree of trio tasks, as SIGSTOP suspends a process.

Cancellation and garbage collection both run a task's `finally` blocks, so neither can model `kill -9`. A
suspended task runs no code at all. Its timers still expire and its data still arrives, but it sees the results
only when it is resumed.
"""

from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from typing import Any

import trio
from trio._core._traps import WaitTaskRescheduled
from trio.lowlevel import Task

_STAY_BLOCKED = WaitTaskRescheduled(lambda _: trio.lowlevel.Abort.FAILED)


class _WithholdingContext:
    """Replaces `Task.context`, through which trio runs each step of a task, and stores the step instead.

    Unlike a filter on the run queue, this costs other tasks nothing, and covers a task that trio has already
    taken from the queue.
    """

    def __init__(self, context: Context) -> None:
        self.context = context
        self.withheld_step: tuple[Callable[[Any], object], Any] | None = None

    def run(self, send: Callable[[Any], object], value: Any) -> object:
        self.withheld_step = send, value
        return _STAY_BLOCKED


class Suspension(trio.abc.Instrument):
    """Suspends `root_task` and its descendants until `resume`. The calling task stops at its next `await`."""

    def __init__(self, root_task: Task) -> None:
        self._contexts: dict[Task, _WithholdingContext] = {}
        self._suspend_tree(root_task)
        trio.lowlevel.add_instrument(self)

    def _suspend_tree(self, task: Task) -> None:
        self._contexts[task] = context = _WithholdingContext(task.context)
        task.context = context  # type: ignore[assignment]
        for nursery in task.child_nurseries:
            for child in nursery.child_tasks:
                self._suspend_tree(child)

    def task_spawned(self, task: Task) -> None:
        """Suspend new descendants too: the network starts a task for each connection that it accepts."""
        if task.parent_nursery and task.parent_nursery.parent_task in self._contexts:
            self._suspend_tree(task)

    def ignore_new_tasks(self) -> None:
        """Stop inspecting each new task. Call this once nothing can start a task in the tree."""
        with suppress(KeyError):  # already called
            trio.lowlevel.remove_instrument(self)

    def resume(self) -> None:
        self.ignore_new_tasks()
        for task, context in self._contexts.items():
            task.context = context.context
            if context.withheld_step:
                send, value = context.withheld_step
                trio.lowlevel.reschedule(task, value)
                task._next_send_fn = send
