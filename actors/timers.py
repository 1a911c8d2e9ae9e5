"""Deadlines that stay correct when the clock jumps, or when the process or the machine is suspended.

trio's clock stops while the machine is suspended, and ignores changes to the wall clock. So a wall-clock time
cannot be converted to a trio deadline in advance: `DeadlineTimer` reads its clock again at short intervals.
"""

from bisect import bisect_left, insort
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from math import inf

import trio

from feedmesh.actors.runtime import Sleep

# The longest delay until a clock jump is detected. A timer with no deadlines does not poll.
POLL_INTERVAL_S = 15

# A timer that wakes this much too late waits this long again before it expires anything. The node can then
# read the results that arrived while it was suspended, so that work that ended in time does not time out.
RESUME_GRACE_S = 1

# A deadline this close counts as reached. The sum of a timestamp and a smaller delay would round to itself.
_RESOLUTION_S = 1e-6


class DeadlineTimer:
    """Cancels scopes at deadlines on the clock `now`, in seconds. One task serves all deadlines."""

    def __init__(self, now: Callable[[], float], sleep: Sleep) -> None:
        self._now = now
        self._sleep = sleep
        self._entries: list[tuple[float, int, trio.CancelScope]] = []  # sorted
        self._sequence_numbers = count()
        self._wakeup_time = -inf  # on trio's clock
        self._sleep_scope = trio.CancelScope()

    @contextmanager
    def move_on_at(self, deadline: float) -> Iterator[trio.CancelScope]:
        """Like `trio.move_on_at`, for a `deadline` on this timer's clock."""
        with trio.CancelScope() as scope:
            entry = deadline, next(self._sequence_numbers), scope
            delay_s = deadline - self._now()
            if delay_s <= 0:
                scope.cancel()
            elif delay_s < inf:
                insort(self._entries, entry)
                if trio.current_time() + min(delay_s, POLL_INTERVAL_S) < self._wakeup_time:
                    self._sleep_scope.cancel()
            try:
                yield scope
            finally:
                index = bisect_left(self._entries, entry)
                if self._entries[index : index + 1] == [entry]:
                    del self._entries[index]

    async def run(self) -> None:
        while True:
            start_time = self._now()
            expired_count = bisect_left(self._entries, (start_time + _RESOLUTION_S,))
            for _, _, scope in self._entries[:expired_count]:
                scope.cancel()
            del self._entries[:expired_count]
            delay_s = min(self._entries[0][0] - start_time, POLL_INTERVAL_S) if self._entries else inf
            self._wakeup_time = trio.current_time() + delay_s
            with trio.CancelScope() as self._sleep_scope:
                if delay_s == inf:
                    await trio.sleep_forever()
                await self._sleep(delay_s)
            if self._now() - start_time > delay_s + RESUME_GRACE_S:
                await self._sleep(RESUME_GRACE_S)


class NodeTimers:
    """A node's two timers: `wall` for times that are stored or sent, `monotonic` for time limits."""

    def __init__(self, now: Callable[[], float], sleep: Sleep) -> None:
        self.wall = DeadlineTimer(now, sleep)
        self.monotonic = DeadlineTimer(trio.current_time, sleep)
