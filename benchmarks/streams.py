"""Many readers of one node: the rate of fan-out, and the cost of the most streams that a caller may open."""

import selectors
import socket
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psutil

from benchmarks import instrumented_node
from benchmarks.event_loop import TARGET_MS
from benchmarks.harness import Measurement, measure_min_seconds, run_node, run_server
from benchmarks.load import TIMEOUT_S, build_drafts, publish_events, request_json
from benchmarks.overload import MEMORY_TARGET_MB, measure_megabytes
from benchmarks.stream_sockets import open_idle_streams, open_readers
from feedmesh.actors.host.file_limits import raise_open_file_limit
from feedmesh.actors.readers import MAX_STREAMS

_STREAM_PATH = "/events?format=envelope&kind=status"
_EVENT_LINE = b"event: envelope"

_HEARTBEAT_S = 2


def collect_measurements() -> Iterator[Measurement]:
    raise_open_file_limit()
    with run_server("-m", "benchmarks.baseline_server") as baseline_server:
        seconds = measure_min_seconds(
            lambda: _drain_readers(open_readers(baseline_server.url, "/frames/20", 100), 20_000)
        )
    baseline = 100 * 20_000 / seconds, "quart-trio sending pre-encoded bytes to 100"
    for readers, count, original in (100, 20_000, 281_000), (1000, 5000, None):
        rate = _measure_fan_out(readers, count)
        yield Measurement(
            f"Fan-out to {readers:,} readers", rate, "deliveries/s", 1_000_000, *baseline, original
        )
    yield from _measure_idle_streams()


def _measure_idle_streams() -> Iterator[Measurement]:
    with (
        run_node("a", (instrumented_node.__file__,), mesh={"feed": {"heartbeat": _HEARTBEAT_S}}) as a,
        ExitStack() as stack,
    ):
        process = psutil.Process(a.pid)
        empty_mb = measure_megabytes(process)
        instrumented_node.pop_longest_step(a)  # start-up
        sockets = open_idle_streams(a.url, _STREAM_PATH, MAX_STREAMS, stack)
        label = f"{len(sockets):,} idle streams"
        time.sleep(2 * _HEARTBEAT_S)
        request_json(a.url, "/health")
        megabytes = measure_megabytes(process)
        yield Measurement(f"{label}: memory", megabytes, "MB", MEMORY_TARGET_MB, empty_mb, "with none")
        start_time = time.perf_counter()
        request_json(a.url, "/events/publish", {"events": build_drafts(10)})
        _drain_readers(sockets, 10)
        yield Measurement(f"{label}: a publish of 10 events to all", time.perf_counter() - start_time, "s")
        request_json(a.url, "/health")
        step_ms, _ = instrumented_node.pop_longest_step(a)
        yield Measurement(f"{label}: the longest step, heartbeats included", step_ms, "ms", TARGET_MS)


def _measure_fan_out(readers: int, count: int) -> float:
    def measure_once() -> float:
        with run_node("a") as a, ThreadPoolExecutor(1) as pool:
            sockets = open_readers(a.url, _STREAM_PATH, readers)
            for reader in sockets:
                reader.recv(1, socket.MSG_PEEK)
            start_time = time.perf_counter()
            publishing = pool.submit(publish_events, a.url, count)
            _drain_readers(sockets, count)
            publishing.result()
            return readers * count / (time.perf_counter() - start_time)

    return max(measure_once() for _ in range(2))


def _drain_readers(readers: list[socket.socket], expected_count: int) -> None:
    """Read from each socket in `readers`, and close it after `expected_count` events."""
    with selectors.DefaultSelector() as selector:
        for reader in readers:
            selector.register(reader, selectors.EVENT_READ, [reader, 0, b""])
        while selector.get_map():
            ready = selector.select(TIMEOUT_S)
            if not ready:
                raise TimeoutError(
                    f"no data for {TIMEOUT_S} s before every reader had {expected_count} events"
                )
            for key, _ in ready:
                reader, event_count, tail = key.data
                if not (chunk := reader.recv(1 << 20)):
                    raise RuntimeError(
                        f"a reader was disconnected after {event_count} of {expected_count} events"
                    )
                overlap = len(_EVENT_LINE) - 1  # for an event line that is split between two chunks
                event_count += chunk.count(_EVENT_LINE) + (tail + chunk[:overlap]).count(_EVENT_LINE)
                key.data[1:] = event_count, (tail + chunk[-overlap:])[-overlap:]
                if event_count >= expected_count:
                    selector.unregister(reader)
                    reader.close()
