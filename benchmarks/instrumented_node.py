"""Runs the `feedmesh` command, and appends each long step of a trio task to `task_steps.log`.

A line has the step's CPU time in milliseconds, which other processes do not inflate, and the task's name.
"""

import gc
import time
from functools import partial
from pathlib import Path
from unittest.mock import patch

import trio

from benchmarks.harness import ServerProcess
from feedmesh.cli import main

STEP_LOG_FILE = "task_steps.log"
_MIN_LOGGED_MS = 1


class _StepTimer(trio.abc.Instrument):
    """Times each step: the code that a task runs between two checkpoints."""

    _start_time = _collection_start_time = 0.0

    def before_task_step(self, task: trio.lowlevel.Task) -> None:
        self._start_time = time.thread_time()

    def after_task_step(self, task: trio.lowlevel.Task) -> None:
        _log_step(self._start_time, task.name)

    def time_collection(self, phase: str, _: object) -> None:
        """The node also collects garbage between its tasks' steps."""
        if phase == "start":
            self._collection_start_time = time.thread_time()
        else:
            _log_step(self._collection_start_time, "gc")


def _log_step(start_time: float, name: str) -> None:
    if (step_ms := (time.thread_time() - start_time) * 1000) >= _MIN_LOGGED_MS:
        with Path(STEP_LOG_FILE).open("a") as file:
            print(f"{step_ms:.1f} {name}", file=file)


def pop_longest_step(node: ServerProcess) -> tuple[float, str]:
    """Return the duration in milliseconds and the task's name of the longest step since the last call."""
    assert node.directory
    with (node.directory / STEP_LOG_FILE).open("r+") as file:
        steps = [(float(line.split()[0]), line.split()[1]) for line in file]
        file.truncate(0)
    return max(steps, default=(0, ""))


if __name__ == "__main__":
    timer = _StepTimer()
    gc.callbacks.append(timer.time_collection)
    with patch("trio.run", partial(trio.run, instruments=[timer])):
        main()
