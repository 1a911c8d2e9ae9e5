"""Wait queues for per-event code paths, where a `trio.Event` or `ParkingLot` costs three times as much."""

from collections import OrderedDict
from collections.abc import Awaitable
from functools import partial

import trio

# trio polls for I/O only after it has run every task that is ready. This many take about 5 ms.
MAX_RESUMED_TASKS = 100


class WaitQueue:
    """Tasks blocked until `wake_all` is called. Each task must recheck its condition when it resumes."""

    def __init__(self) -> None:
        self._tasks: list[trio.lowlevel.Task] = []

    def wait(self) -> Awaitable[None]:
        task = trio.lowlevel.current_task()
        self._tasks.append(task)

        def abort_wait(_: object) -> trio.lowlevel.Abort:
            self._tasks.remove(task)
            return trio.lowlevel.Abort.SUCCEEDED

        return trio.lowlevel.wait_task_rescheduled(abort_wait)  # noqa: ASYNC105 (the caller awaits it)

    def wake_all(self) -> None:
        while self._tasks:
            trio.lowlevel.reschedule(self._tasks.pop())


class PacedWaitQueue:
    """Tasks that each wait under a key. Each iteration of the event loop resumes at most `MAX_RESUMED_TASKS`."""

    def __init__(self) -> None:
        self._waiting_tasks: dict[object, trio.lowlevel.Task] = {}
        self._woken_tasks = OrderedDict[object, trio.lowlevel.Task]()  # yet to be rescheduled
        self._rescheduled_count = 0

    async def wait(self, key: object) -> None:
        """Wait for `wake(key)`."""
        self._waiting_tasks[key] = trio.lowlevel.current_task()
        await self._wait_until_rescheduled(key)

    async def wait_for_turn(self, key: object) -> None:
        """Wait until the tasks that have already been woken have run."""
        if self._woken_tasks:
            self._woken_tasks[key] = trio.lowlevel.current_task()
            await self._wait_until_rescheduled(key)

    async def _wait_until_rescheduled(self, key: object) -> None:
        await trio.lowlevel.wait_task_rescheduled(partial(self._abort_wait, key))
        if self._woken_tasks:
            trio.lowlevel.reschedule(self._woken_tasks.popitem(last=False)[1])
        else:
            self._rescheduled_count -= 1

    def wake(self, key: object) -> None:
        if task := self._waiting_tasks.pop(key, None):
            if self._rescheduled_count < MAX_RESUMED_TASKS:
                self._rescheduled_count += 1
                trio.lowlevel.reschedule(task)
            else:
                self._woken_tasks[key] = task

    def _abort_wait(self, key: object, _: object) -> trio.lowlevel.Abort:
        self._waiting_tasks.pop(key, None)
        self._woken_tasks.pop(key, None)
        return trio.lowlevel.Abort.SUCCEEDED
