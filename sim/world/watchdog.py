"""Ends a run whose user code never lets simulated time advance, which would otherwise hang."""

import ctypes
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from traceback import StackSummary, walk_stack

import trio

from feedmesh.actors.host.user_traceback import (
    format_location,
    get_first_exception,
    get_user_frames,
    select_user_frames,
)
from feedmesh.sim.scenario import Scenario, ScenarioError
from feedmesh.sim.trace.formatting import format_timestamp
from feedmesh.sim.world.clock import SimulatedClock

# Event loop iterations at one simulated instant. A burst of a million events needs a few thousand.
MAX_ITERATIONS_PER_INSTANT = 250_000
# Real time for one step of one task, from one `await` to the next.
MAX_BLOCKING_S = 10.0
_SAMPLES_PER_LIMIT = 20
# Ends a blocking call of the main thread, so that the exception is raised. By default it is ignored.
_WAKE_SIGNAL = signal.SIGURG
_DEBUGGER_MODULES = ("bdb", "pydevd", "_pydevd_bundle", "debugpy")


class StalledError(ScenarioError):
    """Simulated time stopped advancing in a run of `scenario`."""

    scenario: Scenario


class BlockingInterrupt(BaseException):
    """Raised inside code that blocks the event loop. An `except Exception` in that code does not catch it."""


class Watchdog(trio.abc.Instrument):
    """Detects both a loop whose `await` never waits, and code that never reaches an `await`."""

    def __init__(self, scenario: Scenario, clock: SimulatedClock) -> None:
        self._scenario = scenario
        self._clock = clock
        self._iteration_count = 0
        self._has_stalled = False
        self._instant = 0.0
        self._instant_start_count = 0
        self._thread_limiter = trio.to_thread.current_default_thread_limiter()
        self.has_used_thread = False

    @contextmanager
    def watch_run(self) -> Iterator[None]:
        """Watch the current trio run during the block."""
        stopped = threading.Event()
        trio.lowlevel.add_instrument(self)
        thread = threading.Thread(
            target=self._watch_thread, args=(threading.get_ident(), stopped), daemon=True
        )
        thread.start()
        if is_main_thread := threading.current_thread() is threading.main_thread():
            previous_handler = signal.signal(_WAKE_SIGNAL, lambda *_: None)
        try:
            yield
        except* BlockingInterrupt as group:
            raise self._make_error(
                get_user_frames(get_first_exception(group)),
                f"this code ran for {MAX_BLOCKING_S:g} s of real time without an `await`. "
                "Use `await trio.sleep(seconds)`, not `time.sleep` or a busy loop",
            ) from None
        finally:
            stopped.set()
            if is_main_thread:
                signal.signal(_WAKE_SIGNAL, previous_handler)

    def before_io_wait(self, timeout: float) -> None:
        self._iteration_count += 1
        self.has_used_thread |= self._thread_limiter.borrowed_tokens > 0
        if self._has_stalled:
            self._clock.skip_time(1)  # a stopping node shields its bus from cancellation until a deadline
        elif self._clock.now() != self._instant:
            self._instant, self._instant_start_count = self._clock.now(), self._iteration_count
        elif self._iteration_count - self._instant_start_count == MAX_ITERATIONS_PER_INSTANT:
            trio.lowlevel.add_instrument(_StepSampler(self))

    def report_spinning(self, frames: StackSummary) -> None:
        def raise_error(_: float) -> None:
            raise self._make_error(
                frames,
                f"tasks ran {MAX_ITERATIONS_PER_INSTANT:,} times without waiting. A loop must sleep for more "
                "than 0 s, and a subscriber must not publish in response to its own events without end",
            )

        self._has_stalled = True
        self._clock.call_at(self._clock.now(), raise_error)

    def _make_error(self, frames: StackSummary, reason: str) -> StalledError:
        error = StalledError(
            f"{format_location(frames)}simulated time does not advance past "
            f"{format_timestamp(self._instant)}: {reason}"
        )
        error.scenario = self._scenario
        return error

    def _watch_thread(self, thread_id: int, stopped: threading.Event) -> None:
        """Count samples, not elapsed time, so that suspending the process does not look like blocking."""
        previous_count, sample_count, sample_limit = -1, 0, _SAMPLES_PER_LIMIT
        while not stopped.wait(MAX_BLOCKING_S / _SAMPLES_PER_LIMIT):
            sample_count = sample_count + 1 if self._iteration_count == previous_count else 0
            previous_count = self._iteration_count
            if sample_count >= sample_limit and _is_running_user_code(thread_id):
                ctypes.pythonapi.PyThreadState_SetAsyncExc(
                    ctypes.c_ulong(thread_id), ctypes.py_object(BlockingInterrupt)
                )
                signal.pthread_kill(thread_id, _WAKE_SIGNAL)
                sample_limit = 1  # the same app may block on the other nodes too


class _StepSampler(trio.abc.Instrument):
    """Watches the next task steps to find the user's code that is spinning, and then reports it."""

    def __init__(self, watchdog: Watchdog) -> None:
        self._watchdog = watchdog
        self._remaining_step_count = 100

    def after_task_step(self, task: trio.lowlevel.Task) -> None:
        self._remaining_step_count -= 1
        frames = select_user_frames(task.iter_await_frames())
        if frames or not self._remaining_step_count:
            trio.lowlevel.remove_instrument(self)
            self._watchdog.report_spinning(frames)


def _is_running_user_code(thread_id: int) -> bool:
    """Return whether trio's event loop in the thread has called user code, and no debugger has paused it."""
    frames = []
    for frame, line_number in walk_stack(sys._current_frames()[thread_id]):
        module = frame.f_globals.get("__name__", "")
        if module.partition(".")[0] in _DEBUGGER_MODULES:
            return False
        if frame.f_code.co_name == "unrolled_run" and module.startswith("trio."):
            break
        frames.append((frame, line_number))
    return bool(select_user_frames(frames))
