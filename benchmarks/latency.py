"""The latency of single events from one node's bus to another's, in two processes.

Run as a program, this module is the publisher. Both processes read the same system-wide monotonic clock.
"""

import signal
import sys
import time
from collections.abc import Iterator
from statistics import quantiles
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import trio

import feedmesh
from benchmarks.harness import Measurement, run_server

_EVENT_COUNT = 2000
_PUBLISH_INTERVAL_S = 0.002


def collect_measurements() -> Iterator[Measurement]:
    with run_server("-m", __name__, "node") as publisher:
        percentiles = quantiles(trio.run(_measure_feed_delays, publisher.url), n=100)
    with run_server("-m", __name__, "baseline") as publisher:
        baseline = quantiles(trio.run(_measure_baseline_delays, publisher.url), n=100)
    for name, index, target in ("median", 49, None), ("p99", 98, 5):
        yield Measurement(
            f"Bus to bus, {name}",
            1000 * percentiles[index],
            "ms",
            target,
            1000 * baseline[index],
            "a trio TCP stream",
        )


async def _measure_feed_delays(url: str) -> list[float]:
    delays: list[float] = []
    with TemporaryDirectory() as directory:
        config = {
            "node": {"name": "b", "bind": "127.0.0.1:0", "dataDir": directory},
            "mesh": {"peers": [{"name": "a", "url": url}]},
        }
        async with feedmesh.open_node(config, log=lambda line: None) as node:
            async for event in node.bus.stream(kind="status"):
                delays.append(time.monotonic() - float(event.summary))
                if len(delays) == _EVENT_COUNT:
                    break
    return delays


async def _run_publisher() -> None:
    with TemporaryDirectory() as directory, trio.open_signal_receiver(signal.SIGTERM) as signals:
        async with feedmesh.open_node(
            {"node": {"name": "a", "bind": "127.0.0.1:0", "dataDir": directory}}
        ) as node:
            print("listening on", node.url, flush=True)
            await trio.sleep(1)  # Let the follower connect first, so that no delay includes catch-up.
            for _ in range(_EVENT_COUNT):
                node.bus.publish(kind="status", type="status", summary=str(time.monotonic()))
                await trio.sleep(_PUBLISH_INTERVAL_S)
            await anext(signals)


async def _measure_baseline_delays(url: str) -> list[float]:
    async with await trio.open_tcp_stream("127.0.0.1", urlsplit(url).port or 0) as stream:
        return [time.monotonic() - float(sent) async for chunk in stream for sent in chunk.split()]


async def _run_baseline_sender() -> None:
    [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
    print(f"listening on tcp://127.0.0.1:{listener.socket.getsockname()[1]}", flush=True)
    async with await listener.accept() as stream:
        for _ in range(_EVENT_COUNT):
            await stream.send_all(b"%f " % time.monotonic())
            await trio.sleep(_PUBLISH_INTERVAL_S)


if __name__ == "__main__":
    trio.run(_run_publisher if sys.argv[1] == "node" else _run_baseline_sender)
