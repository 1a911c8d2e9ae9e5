"""Simulated time. It advances only when every task is blocked, directly to the next deadline or timer."""

import math
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial

import trio
from trio._core import _run as scheduler
from trio._core._mock_clock import MockClock  # not from `trio.testing`, which imports pytest

from feedmesh.transport.memory.timers import Timers
from feedmesh.transport.wait_queue import WaitQueue


class SimulatedClock(Timers):
    """Drives both trio's clock and the timers of the in-memory network.

    Nearly every time advance has a network timer due. Running the callbacks inside `_advance_time` saves a
    trio deadline and an event loop iteration each time. The `Timers.run` task handles only the timers that are
    already due when they are scheduled.
    """

    def __init__(self) -> None:
        super().__init__()
        self._now = 0.0
        self.now = partial(getattr, self, "_now")  # faster than a Python function, and called very often
        self.before_advance: Callable[[], None] | None = None  # must not raise
        self._timer_task_waiters = WaitQueue()
        self._all_blocked_waiters = WaitQueue()
        self._run_scope = trio.CancelScope()
        self._timer_error: Exception | None = None
        self.trio_clock = MockClock(autojump_threshold=0)
        # An unpatched `MockClock` also reads the real clock on every `current_time` call.
        vars(self.trio_clock).update(current_time=self.now, _autojump=self._advance_time)

    def sleep(self, seconds: float) -> Awaitable[None]:
        """Like `trio.sleep`, without the overhead of a cancel scope and a `Cancelled` exception."""
        waiter = WaitQueue()
        self.call_at(self._now + seconds, lambda _: waiter.wake_all())
        return waiter.wait()

    def skip_time(self, seconds: float) -> None:
        """Advance although tasks are runnable. This is only for ending a run that has stalled."""
        self._now += seconds

    def wait_all_tasks_blocked(self) -> Awaitable[None]:
        """A faster equivalent of `trio.testing.wait_all_tasks_blocked`."""
        return self._all_blocked_waiters.wait()

    @contextmanager
    def propagate_timer_errors(self) -> Iterator[None]:
        """If a timer callback raises, cancel the body of the `with` block and re-raise the exception here.

        `_advance_time` runs outside any task. trio would treat an exception there as an internal error, and
        abandon every task.
        """
        with self._run_scope:
            yield
        if self._timer_error:
            raise self._timer_error

    def _advance_time(self) -> None:
        runner = scheduler.GLOBAL_RUN_CONTEXT.runner
        self._all_blocked_waiters.wake_all()
        while not runner.runq:
            deadline, timer_deadline = runner.deadlines.next_deadline(), self._deadlines[0]
            next_time = timer_deadline if timer_deadline < deadline else deadline
            if next_time == math.inf:
                return
            if next_time > self._now:
                if self.before_advance:
                    self.before_advance()
                self._now = float(next_time)  # a deadline may be an int
            try:
                self._run_due_callbacks(self._now)
            except Exception as error:
                self._timer_error = self._timer_error or error
                self._run_scope.cancel()
            if deadline <= self._now:
                runner.deadlines.expire(self._now)

    async def _wait_for_next_deadline(self) -> None:
        if self._deadlines[0] > self._now:
            await self._timer_task_waiters.wait()
        else:
            await trio.lowlevel.checkpoint()

    def _schedule_wakeup(self, deadline: float) -> None:
        if deadline <= self._now:
            self._timer_task_waiters.wake_all()
