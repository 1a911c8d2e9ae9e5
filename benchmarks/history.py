"""The history at ten million events: the time to boot and to look up, and the node's memory."""

import json
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from benchmarks.harness import Measurement, ServerProcess, measure_min_seconds, run_node
from benchmarks.load import KeepAliveClient, publish_events

SLOW = True

_EVENT_COUNT = 10_000_000
_EARLY_EVENT_COUNT = 1_000_000


def collect_measurements() -> Iterator[Measurement]:
    with TemporaryDirectory() as directory:
        node = {"name": "a", "bind": "127.0.0.1:0", "dataDir": directory}
        start_time = time.perf_counter()
        with run_node("a", node=node) as a:
            empty_boot_s = time.perf_counter() - start_time
            old_id = publish_events(a.url, _EARLY_EVENT_COUNT)
            early_megabytes = _measure_megabytes(a)
            start_time = time.perf_counter()
            publish_events(a.url, _EVENT_COUNT - _EARLY_EVENT_COUNT)
            rate = (_EVENT_COUNT - _EARLY_EVENT_COUNT) / (time.perf_counter() - start_time)
            yield Measurement("Publishing over HTTP, flushed", rate, "events/s")
            yield Measurement(
                "The node's memory", _measure_megabytes(a), "MB", None, early_megabytes, "at a million events"
            )
        size = sum(path.stat().st_size for path in Path(directory).iterdir())
        yield Measurement("The data directory", size / 1e6, "MB")
        start_time = time.perf_counter()
        with run_node("a", node=node) as a, closing(KeepAliveClient(a.url)) as call:
            yield Measurement(
                "Boot", time.perf_counter() - start_time, "s", 2, empty_boot_s, "with no events"
            )
            [old_event] = json.loads(call(f"/events/history?root={old_id}"))["events"]
            for label, query in {
                "by id": f"since={old_id}&limit=100",
                "by root": f"root={old_id}",
                "by time": f"since={old_event['at']}&limit=100",
                "that matches nothing": "kind=none",
            }.items():
                seconds = measure_min_seconds(lambda path=f"/events/history?{query}": call(path))  # type: ignore[misc]
                yield Measurement(f"A lookup {label}", 1000 * seconds, "ms", 50)


def _measure_megabytes(server: ServerProcess) -> float:
    return float(psutil.Process(server.pid).memory_info().rss / 1e6)
