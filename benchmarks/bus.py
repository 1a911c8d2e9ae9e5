"""Publishing in process, through to the ring, on a real node."""

import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from tempfile import TemporaryDirectory

import msgspec
import trio

import feedmesh
from benchmarks.harness import Measurement, measure_min_seconds
from benchmarks.load import build_drafts

_DRAFTS = build_drafts(1000)
_BATCH_COUNT = 150


def collect_measurements() -> Iterator[Measurement]:
    baseline = 1000 * _BATCH_COUNT / measure_min_seconds(_run_baseline)
    baseline_label = "a struct with an id, added to a deque"
    # The targets are for the bus and the ring alone. The history adds encoding, compression and a flush.
    for size, has_history, original in (
        (1000, False, 636_000),
        (100_000, False, 10_000),
        (1_000_000, False, None),
        (1000, True, 636_000),
        (100_000, True, 10_000),
    ):
        for method, publish_batch, target in (
            ("publish", _publish_individually, 300_000),
            ("publish_many", _publish_batch, 700_000),
        ):
            label = f"`{method}`, ring of {size:,}" + ("" if has_history else ", `history: false`")
            rate = trio.run(_measure_rate, {"ringSize": size, "history": has_history}, publish_batch)
            yield Measurement(
                label, rate, "events/s", None if has_history else target, baseline, baseline_label, original
            )


async def _measure_rate(
    events: dict[str, int], publish_batch: Callable[[feedmesh.Node], Awaitable[None]]
) -> float:
    with TemporaryDirectory() as directory:
        config = {"node": {"bind": "127.0.0.1:0", "dataDir": directory}, "events": events}
        async with feedmesh.open_node(config) as node:

            async def measure_seconds(batch_count: int) -> float:
                start_time = time.perf_counter()
                for _ in range(batch_count):
                    await publish_batch(node)
                await node.bus.flush()
                return time.perf_counter() - start_time

            # Only a full ring has to evict.
            for _ in range(events["ringSize"] // 1000):
                await _publish_batch(node)
            await node.bus.flush()
            return 1000 * _BATCH_COUNT / min([await measure_seconds(_BATCH_COUNT) for _ in range(3)])


async def _publish_individually(node: feedmesh.Node) -> None:
    for draft in _DRAFTS:
        node.bus.publish(kind="status", type="status", summary=draft["summary"])
    await node.bus.flush()


async def _publish_batch(node: feedmesh.Node) -> None:
    await node.bus.publish_many(_DRAFTS)


def _run_baseline() -> None:
    event = msgspec.defstruct("Event", ["id", "summary"], gc=False)
    ring: deque[object] = deque(maxlen=1000)
    for _ in range(_BATCH_COUNT):
        for number, draft in enumerate(_DRAFTS):
            ring.append(event(f"id-{number}", draft["summary"]))
