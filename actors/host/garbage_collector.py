"""Keeps the pauses of Python's garbage collector short, however many streams and runs a node has.

A full collection examines every object, which takes about 50 ms for 100,000 of them, or 700 open streams. So
collections run before many objects have accumulated, and numerous survivors are *frozen*: later collections skip
them. Reference counting still frees a frozen object, unless it is part of a cycle. Such garbage shows as memory
that the node's load does not explain, and only then does a collection examine everything again.
"""

import gc
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import inf

import trio

# Python collects young objects when more were allocated than freed. Tasks that wake and wait again replace
# theirs, which never triggers that.
_YOUNG_INTERVAL_S = 0.05
# After this many young objects have survived, all that are not frozen are collected.
MAX_NEW_SURVIVORS = 15_000
# If that takes longer, its survivors are frozen.
MAX_UNFROZEN_DURATION_S = 0.003

# Unexplained memory may grow by this much, or by a quarter if that is more, before everything is examined.
MAX_UNEXPLAINED_BYTES = 16 * 1024 * 1024
# It must also last this long, since a catch-up or a signal has many objects for a moment.
MIN_UNEXPLAINED_S = 20
_BLOCK_BYTES = 80  # the average size of what `sys.getallocatedblocks` counts


class _Collector(trio.abc.Instrument):
    """Runs collections between iterations of the event loop, so that an idle node needs no timer."""

    def __init__(self, estimate_load_bytes: Callable[[], int]) -> None:
        self._estimate_load_bytes = estimate_load_bytes
        self._survivor_count = 0
        self._next_young_time = 0.0
        self._suspect_since = inf
        self._startup_bytes = self._baseline_bytes = self._measure_unexplained_bytes()

    def count_survivors(self, phase: str, details: dict[str, int]) -> None:
        if phase == "stop":
            self._survivor_count += details["candidates"] - details["collected"]

    def before_io_wait(self, timeout: float) -> None:
        if self._survivor_count >= MAX_NEW_SURVIVORS:
            self._collect_and_freeze()
        elif (now := time.monotonic()) >= self._next_young_time:
            self._next_young_time = now + _YOUNG_INTERVAL_S
            gc.collect(0)

    def _collect_and_freeze(self) -> None:
        growth_bytes, now = self._measure_unexplained_bytes() - self._baseline_bytes, time.monotonic()
        is_suspect = growth_bytes > max(MAX_UNEXPLAINED_BYTES, self._baseline_bytes // 4)
        self._suspect_since = min(self._suspect_since, now) if is_suspect else inf
        may_have_frozen_garbage = now >= self._suspect_since + MIN_UNEXPLAINED_S
        if may_have_frozen_garbage:
            self._suspect_since = inf
            gc.unfreeze()
        start_time = time.thread_time()
        gc.collect()
        if time.thread_time() - start_time >= MAX_UNFROZEN_DURATION_S:
            gc.freeze()
        if may_have_frozen_garbage:
            self._baseline_bytes = max(self._startup_bytes, self._measure_unexplained_bytes())
        self._survivor_count = 0

    def _measure_unexplained_bytes(self) -> int:
        return sys.getallocatedblocks() * _BLOCK_BYTES - self._estimate_load_bytes()


@contextmanager
def limit_collection_pauses(estimate_load_bytes: Callable[[], int]) -> Iterator[None]:
    """This affects the whole process. `estimate_load_bytes` returns the memory of the node's current load."""
    gc.freeze()  # Imported objects are never freed.
    collector = _Collector(estimate_load_bytes)
    gc.callbacks.append(collector.count_survivors)
    trio.lowlevel.add_instrument(collector)
    try:
        yield
    finally:
        trio.lowlevel.remove_instrument(collector)
        gc.callbacks.remove(collector.count_survivors)
