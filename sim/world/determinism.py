"""Runs trio with a seeded scheduler, so that the same seed always gives the same task order."""

import contextvars
import random
import threading
from collections.abc import Awaitable, Callable
from typing import Any

import trio
from trio._core import _run as scheduler

from feedmesh.sim.world.clock import SimulatedClock

# The scheduler's random number generator is global to the process.
_SCHEDULER_LOCK = threading.Lock()


class _SchedulerRandom(random.Random):
    """Shuffles the runnable tasks of each event loop iteration."""

    def shuffle(self, x: Any) -> None:
        if len(x) > 1:
            x.sort(key=lambda _: self.random())  # faster than `random.Random.shuffle`


def run_seeded[T](main: Callable[[SimulatedClock], Awaitable[T]], seed: int) -> T:
    if trio.lowlevel.in_trio_run():
        raise RuntimeError(
            "simulate() is synchronous and runs its own trio, so it cannot be called inside trio: "
            "call it from a plain `def`"
        )
    clock = SimulatedClock()

    async def run_main() -> T:
        with clock.propagate_timer_errors():
            return await main(clock)

    with _SCHEDULER_LOCK:
        # Importing hypothesis changes both values, so always set them explicitly.
        was_allowed, original_rng = scheduler._ALLOW_DETERMINISTIC_SCHEDULING, scheduler._r
        scheduler._ALLOW_DETERMINISTIC_SCHEDULING = True  # type: ignore[misc]
        scheduler._r = _SchedulerRandom(f"scheduler {seed}")
        try:
            return contextvars.Context().run(lambda: trio.run(run_main, clock=clock.trio_clock))
        finally:
            scheduler._ALLOW_DETERMINISTIC_SCHEDULING = was_allowed  # type: ignore[misc]
            scheduler._r = original_rng
