"""One timer queue for all data in flight, which is far cheaper than a task and a cancel scope per write."""

import heapq
import math
from collections.abc import Callable
from typing import NoReturn

import trio


class Timers:
    """Runs callbacks at their deadlines.

    It sleeps on a trio cancel scope. A simulated clock can subclass it to run the callbacks more cheaply.
    """

    def __init__(self) -> None:
        self.now: Callable[[], float] = trio.current_time
        self._deadlines = [math.inf]  # a heap
        self._callbacks_by_deadline: dict[float, list[Callable[[float], None]]] = {}
        self._sleep_scope = trio.CancelScope()

    def call_at(self, deadline: float, callback: Callable[[float], None]) -> None:
        """Call `callback(now)` at `deadline`. Callbacks with equal deadlines run in registration order."""
        if deadline in self._callbacks_by_deadline:
            self._callbacks_by_deadline[deadline].append(callback)
            return
        self._callbacks_by_deadline[deadline] = [callback]
        heapq.heappush(self._deadlines, deadline)
        if deadline == self._deadlines[0]:
            self._schedule_wakeup(deadline)

    async def run(self) -> NoReturn:
        while True:
            await self._wait_for_next_deadline()
            self._run_due_callbacks(self.now())

    def _run_due_callbacks(self, now: float) -> None:
        while self._deadlines[0] <= now:
            for callback in self._callbacks_by_deadline.pop(heapq.heappop(self._deadlines)):
                callback(now)

    async def _wait_for_next_deadline(self) -> None:
        with trio.CancelScope(deadline=self._deadlines[0]) as self._sleep_scope:
            await trio.sleep_forever()

    def _schedule_wakeup(self, deadline: float) -> None:
        self._sleep_scope.deadline = deadline
