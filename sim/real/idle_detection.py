"""Advances the shared clock when every process is idle.

Most of a scenario is waiting: for a heartbeat, a backoff, or the ten-minute `oldPeerRetry`. Timers that were
simply scaled down a hundredfold would fire whenever a loaded machine delayed a process. Instead, the runner
polls every process repeatedly. If no process has run a task between two polls, no bytes are in flight either,
and the clock advances to the earliest timer.
"""

import struct
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple, Self

import trio
import trio.testing

from feedmesh.sim.real.clock import SharedClock

# The clock's speed while any process is busy. It is low so that a loaded machine can keep up.
BUSY_CLOCK_SPEED = 0.1

# The kernel may deliver a packet slightly late, so skips start small and grow while all processes stay idle.
_FIRST_SKIP_S = 0.05
_SKIP_GROWTH_FACTOR = 8
_POLL_RETRY_DELAY_S = 0.001

_IDLE_STATUS_STRUCT = struct.Struct("Qd")


class IdleStatus(NamedTuple):
    """One process's response to a poll."""

    step_count: int  # how many times its tasks have run
    next_deadline: float  # when its next timer fires

    def to_bytes(self) -> bytes:
        return _IDLE_STATUS_STRUCT.pack(*self)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls(*_IDLE_STATUS_STRUCT.unpack(data))


class TaskStepCounter(trio.abc.Instrument):
    """Counts the scheduling steps of every task except the one that created it."""

    def __init__(self) -> None:
        self._polling_task = trio.lowlevel.current_task()
        self._step_count = 0
        trio.lowlevel.add_instrument(self)

    def before_task_step(self, task: trio.lowlevel.Task) -> None:
        self._step_count += task is not self._polling_task

    async def measure_idle_status(self) -> IdleStatus:
        await trio.testing.wait_all_tasks_blocked()
        now = trio.current_time()
        return IdleStatus(self._step_count, now + trio.lowlevel.current_statistics().seconds_to_next_deadline)


# Returns the status of every node, or `None` while a node is starting or stopping.
PollIdleStatus = Callable[[], Awaitable[Sequence[IdleStatus] | None]]


class IdleTimeSkipper:
    """Polls the nodes and the runner, and advances the clock towards the next timer while all are idle."""

    def __init__(self, clock: SharedClock, poll_idle_status: PollIdleStatus) -> None:
        self._clock = clock
        self._poll_idle_status = poll_idle_status
        self._idle_waiters = trio.lowlevel.ParkingLot()

    async def wait_until_idle(self) -> None:
        """Wait until every process is idle. No time is skipped while a task waits here."""
        await self._idle_waiters.park()

    async def run(self) -> None:
        step_counter = TaskStepCounter()
        previous_counts: list[int] = []
        max_skip_s = _FIRST_SKIP_S
        while True:
            node_statuses = await self._poll_idle_status()
            if node_statuses is None:
                await trio.sleep(_POLL_RETRY_DELAY_S)
                continue
            statuses = [*node_statuses, await step_counter.measure_idle_status()]
            if previous_counts != (previous_counts := [status.step_count for status in statuses]):
                max_skip_s = _FIRST_SKIP_S
            elif self._idle_waiters:
                self._idle_waiters.unpark_all()
            else:
                idle_s = min(status.next_deadline for status in statuses) - trio.current_time()
                self._clock.skip_time(max(0, min(idle_s, max_skip_s)))
                max_skip_s *= _SKIP_GROWTH_FACTOR
