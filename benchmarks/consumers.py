"""An exactly-once consumer on a real node, with default settings."""

import time
from collections.abc import Iterator
from tempfile import TemporaryDirectory

import msgspec
import trio

import feedmesh
from benchmarks.harness import Measurement, measure_min_seconds
from benchmarks.load import ENVELOPE, build_drafts

_EVENT_COUNT = 500_000


def collect_measurements() -> Iterator[Measurement]:
    yield from trio.run(_measure_consumers)


async def _measure_consumers() -> list[Measurement]:
    with TemporaryDirectory() as directory:
        async with feedmesh.open_node({"node": {"bind": "127.0.0.1:0", "dataDir": directory}}) as node:
            start_time = time.perf_counter()
            async with trio.open_nursery() as nursery:
                nursery.start_soon(_publish_events, node)
                await _count_events(node, "live")
            live_rate = _EVENT_COUNT / (time.perf_counter() - start_time)
            stored_rate = await _count_events(node, "stored")
            publishing_rate = await _count_events(node, "publishing", publishes=True)
    baseline = _EVENT_COUNT / measure_min_seconds(_run_baseline), "decoding JSON lines and counting"
    return [
        Measurement("Counting stored events", stored_rate, "events/s", 100_000, *baseline),
        Measurement(
            "Counting events while the same process publishes them", live_rate, "events/s", 100_000, *baseline
        ),
        Measurement("Counting stored events, with one publish for each", publishing_rate, "events/s"),
    ]


def _run_baseline() -> None:
    document, state = (ENVELOPE + b"\n") * 1000, {"total": 0}
    decoder = msgspec.json.Decoder(feedmesh.Envelope)
    for _ in range(_EVENT_COUNT // 1000):
        for _ in decoder.decode_lines(document):
            state["total"] += 1


async def _publish_events(node: feedmesh.Node) -> None:
    drafts = build_drafts(1000)
    for _ in range(_EVENT_COUNT // len(drafts)):
        await node.bus.publish_many(drafts)


async def _count_events(node: feedmesh.Node, name: str, *, publishes: bool = False) -> float:
    """Return the rate in events per second, including the last commit."""
    start_time = time.perf_counter()
    async with node.open_consumer(name, kind="status") as consumer:
        async for event in consumer:
            if isinstance(event, feedmesh.Gap):
                raise AssertionError(f"consumer {name} got a gap: {event.reason}")
            total = consumer.state["total"] = consumer.state.get("total", 0) + 1
            if publishes:
                consumer.publish("result", "total", str(total))
            if total == _EVENT_COUNT:
                break
    return _EVENT_COUNT / (time.perf_counter() - start_time)
