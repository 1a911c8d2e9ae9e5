"""Tests of the simulated clock."""

from functools import partial

import pytest
import trio
import trio.testing
from hypothesis import given, settings
from hypothesis import strategies as st

from feedmesh.sim.world.determinism import run_seeded
from feedmesh.transport.background import open_background_nursery


def test_timer_exception_cancels_all_tasks_and_propagates_unwrapped():
    end_times = []

    async def main(clock):
        clock.call_at(1, lambda _: 1 / 0)
        try:
            await trio.sleep(5)
        finally:
            end_times.append(trio.current_time())

    with pytest.raises(ZeroDivisionError):
        run_seeded(main, 1)
    assert end_times == [1]


def test_clock_sleep_is_cancellable_and_consistent_with_trio_sleep():
    async def main(clock):
        with trio.move_on_after(2):
            await clock.sleep(3)
        times = [trio.current_time()]
        for wait in clock.sleep, trio.sleep:
            await wait(3600)
            await trio.testing.wait_all_tasks_blocked()
            await clock.wait_all_tasks_blocked()
            times.append(trio.current_time())
        return times

    assert run_seeded(main, 1) == [2, 3602, 7202]


@settings(max_examples=30, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), max_size=4))
def test_clock_sleep_ends_at_the_same_times_as_trio_sleep(delays_and_timeouts_s):
    async def get_end_times(clock, *, use_trio):
        end_times = []
        async with open_background_nursery() as nursery:
            nursery.start_soon(clock.run)
            for delay_s, timeout_s in delays_and_timeouts_s:
                with trio.move_on_after(timeout_s):
                    await (trio.sleep if use_trio else clock.sleep)(delay_s)
                end_times.append(trio.current_time())
        return end_times

    expected = run_seeded(partial(get_end_times, use_trio=True), 1)
    assert run_seeded(partial(get_end_times, use_trio=False), 1) == expected
