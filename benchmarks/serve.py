"""The startup time and shutdown time of `feedmesh serve`, and its memory use with a full ring."""

import socket
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from urllib.parse import urlsplit

import httpx
import psutil

from benchmarks.harness import (
    FEEDMESH,
    PREVIOUS_RELEASE,
    Measurement,
    ServerProcess,
    extract_previous_release,
    measure_alternately,
    run_node,
    run_server,
)
from benchmarks.load import SUMMARY_CHARS

_BASELINE_SCRIPT = """
import functools, trio, hypercorn, hypercorn.trio, quart_trio
app, config = quart_trio.QuartTrio("baseline"), hypercorn.Config()
config.bind, config.errorlog = "127.0.0.1:0", None
async def main():
    async with trio.open_nursery() as nursery:
        print("listening on", *await nursery.start(hypercorn.trio.serve, app, config), flush=True)
trio.run(main)
"""
_BASELINE_LABEL = "an empty quart-trio app"


def collect_measurements() -> Iterator[Measurement]:
    with httpx.Client(trust_env=False, timeout=60) as http:

        def measure_startup_s(start: Callable[[], AbstractContextManager[ServerProcess]]) -> float:
            start_time = time.perf_counter()
            with start() as process:
                http.get(f"{process.url}/health")
                return time.perf_counter() - start_time

        with extract_previous_release() as source:
            startup_s, previous_s = map(
                min,
                measure_alternately(
                    6,
                    lambda: measure_startup_s(lambda: run_node("a")),
                    lambda: measure_startup_s(lambda: run_node("a", FEEDMESH, source)),
                ),
            )
        yield Measurement(
            "`serve` until the first response", startup_s, "s", previous_s, previous_s, PREVIOUS_RELEASE
        )
        yield Measurement("SIGTERM until exit, with a stalled reader", _measure_shutdown_s(http), "s", 2)

        with run_server("-c", _BASELINE_SCRIPT) as process:
            baseline_mb = psutil.Process(process.pid).memory_info().rss / 1e6
        for size, target, original in ((1000, 70, 52), (100_000, 140, 141)):
            with run_node("a", events={"ringSize": size}) as a:
                _publish_events(http, a, max(3 * size, 30_000))  # wrap the ring several times
                node_process = psutil.Process(a.pid)
                # USS, because the child processes share the interpreter's pages with the node.
                children_uss = sum(child.memory_full_info().uss for child in node_process.children())
                rss = node_process.memory_info().rss
            yield Measurement(
                f"Memory, ring of {size:,}", rss / 1e6, "MB", target, baseline_mb, _BASELINE_LABEL, original
            )
            yield Measurement("... with the database's processes", (rss + children_uss) / 1e6, "MB", target)


def _publish_events(http: httpx.Client, server: ServerProcess, count: int) -> None:
    for first in range(0, count, 500):
        summaries = (str(number).ljust(SUMMARY_CHARS, "x") for number in range(first, first + 500))
        events = [{"kind": "status", "type": "status", "summary": summary} for summary in summaries]
        http.post(f"{server.url}/events/publish", json={"events": events}).raise_for_status()


def _measure_shutdown_s(http: httpx.Client) -> float:
    with socket.socket() as stalled:
        with run_node("a") as a:
            stalled.connect(("127.0.0.1", urlsplit(a.url).port))
            stalled.sendall(b"GET /events?format=envelope HTTP/1.1\r\nhost: localhost\r\n\r\n")
            _publish_events(http, a, 40_000)  # fills the socket buffers, below the disconnect limit
            start_time = time.perf_counter()
        return time.perf_counter() - start_time
