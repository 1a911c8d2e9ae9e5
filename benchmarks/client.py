"""`feedmesh.connect()` against a node in another process: publishing and following, under trio and asyncio."""

import time
from collections.abc import Awaitable, Callable, Iterator

import anyio
import msgspec
import trio
import trio_websocket

import feedmesh
from benchmarks.harness import Measurement, run_node, run_server

_SUMMARY = "x" * 60  # with the envelope's other fields, about 250 bytes
_TASK_COUNT = 1000


Workload = Callable[[feedmesh.Client, int], Awaitable[None]]


def collect_measurements() -> Iterator[Measurement]:
    with run_server("-m", "benchmarks.baseline_server") as baseline:
        pipelined = max(trio.run(_measure_baseline_rate, baseline.url, 5000, True) for _ in range(3))
        sequential = max(trio.run(_measure_baseline_rate, baseline.url, 1000, False) for _ in range(3))
    for event_loop in ("trio", "asyncio"):
        yield from _measure_client(event_loop, pipelined, sequential)


def _measure_client(event_loop: str, pipelined: float, sequential: float) -> Iterator[Measurement]:
    """`pipelined` and `sequential` are the rates of the baseline server."""
    baseline_label = "a minimal WebSocket server, one message per event"
    with run_node("a") as a:

        def measure_best_rate(workload: Workload, count: int) -> float:
            return max(anyio.run(_measure_rate, a.url, workload, count, backend=event_loop) for _ in range(2))

        for count in (30_000, 300_000):
            label = f"Acknowledged publishes under {event_loop}, one `enqueue` each, {count:,} of them"
            yield Measurement(
                label,
                measure_best_rate(_enqueue_events, count),
                "events/s",
                50_000,
                pipelined,
                baseline_label,
                12_900,
            )
        label = f"... one `publish` each, from {_TASK_COUNT:,} tasks, under {event_loop}"
        yield Measurement(
            label,
            measure_best_rate(_publish_concurrently, 50_000),
            "events/s",
            None,
            pipelined,
            baseline_label,
            12_900,
        )
        label = f"... one `publish` each, sequentially, under {event_loop}"
        yield Measurement(
            label,
            measure_best_rate(_publish_sequentially, 500),
            "events/s",
            None,
            sequential,
            baseline_label,
        )
    with run_node("a", events={"ringSize": 100_000}) as a:
        trio.run(_measure_rate, a.url, _enqueue_events, 100_000)
        yield Measurement(
            f"`follow` under {event_loop}, catching up on 100,000 events",
            measure_best_rate(_follow_events, 100_000),
            "events/s",
        )


async def _measure_rate(url: str, workload: Workload, count: int) -> float:
    async with feedmesh.connect(url) as client:
        start_time = time.perf_counter()
        await workload(client, count)
        return count / (time.perf_counter() - start_time)


async def _enqueue_events(client: feedmesh.Client, count: int) -> None:
    for _ in range(count):
        await client.enqueue("status", "status", _SUMMARY)
    await client.flush()


async def _publish_sequentially(client: feedmesh.Client, count: int) -> None:
    for _ in range(count):
        await client.publish("status", "status", _SUMMARY)


async def _publish_concurrently(client: feedmesh.Client, count: int) -> None:
    async with anyio.create_task_group() as task_group:
        for _ in range(_TASK_COUNT):
            task_group.start_soon(_publish_sequentially, client, count // _TASK_COUNT)


async def _follow_events(client: feedmesh.Client, count: int) -> None:
    async for _ in client.follow(cursor="start"):
        count -= 1
        if not count:
            return


async def _measure_baseline_rate(url: str, count: int, pipelined: bool) -> float:
    message = msgspec.json.encode({"publish": [feedmesh.Draft("status", "status", _SUMMARY)]}).decode()

    async def send_messages(times: int) -> None:
        for _ in range(times):
            await socket.send_message(message)

    async with (
        trio_websocket.open_websocket_url(url.replace("http", "ws")) as socket,
        trio.open_nursery() as tasks,
    ):
        start_time = time.perf_counter()
        tasks.start_soon(send_messages, count if pipelined else 0)
        for _ in range(count):
            await send_messages(0 if pipelined else 1)
            await socket.get_message()
        seconds = time.perf_counter() - start_time
    return count / seconds
