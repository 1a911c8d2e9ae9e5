"""The clock shared by all processes of a run. It counts scenario seconds, so no setting needs scaling."""

import mmap
import struct
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager

import trio

_ORIGIN, _EPOCH, _SPEED, _SKIPPED = range(4)


class SharedClock(trio.abc.Clock):
    """Reads elapsed real time * `speed` + skipped time. Its state is in a memory-mapped file."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._fields = memoryview(mmap.mmap(descriptor, 0)).cast("d")
        self.speed = self._fields[_SPEED]
        self.epoch_s = self._fields[_EPOCH]  # Unix time at the start of the run

    def convert_monotonic_time(self, monotonic_s: float) -> float:
        """Convert a `time.monotonic()` value, taken after the last skip, to this clock's time."""
        return (monotonic_s - self._fields[_ORIGIN]) * self.speed + self._fields[_SKIPPED]

    def skip_time(self, seconds: float) -> None:
        """Advance the clock by `seconds`. A sleeping process sees the change only when it next wakes."""
        self._fields[_SKIPPED] += seconds

    def start_clock(self) -> None:
        pass

    def current_time(self) -> float:
        return self.convert_monotonic_time(time.monotonic())

    def deadline_to_sleep_time(self, deadline: float) -> float:
        return (deadline - self.current_time()) / self.speed


@contextmanager
def open_shared_clock(speed: float) -> Iterator[SharedClock]:
    with tempfile.TemporaryFile(buffering=0) as file:
        file.write(struct.pack("4d", time.monotonic(), time.time(), speed, 0))
        yield SharedClock(file.fileno())
