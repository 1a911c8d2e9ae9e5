"""Kills a publishing node and its follower with SIGKILL, under load, and counts lost and repeated events.

In each round a client publishes numbered events to `a`, which `b` follows and counts in a consumer. One node is
killed at a random instant, the other up to 50 ms later, and both start again. At the end both histories are read.
"""

import http.client
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from itertools import count, pairwise
from pathlib import Path
from typing import Any

from benchmarks.harness import Measurement
from benchmarks.load import KeepAliveClient, request_json
from feedmesh.sim.real.machine import reserve_port

SLOW = True
_ROUND_COUNT = 100
_BATCH_SIZE = 50
_TIMEOUT_S = 60

_APP = """
async def app(node):
    async with node.open_consumer("counter", kind="load") as consumer:
        async for event in consumer:
            consumer.state["count"] = consumer.state.get("count", 0) + 1
            consumer.publish("result", "counted", event.summary, data={"count": consumer.state["count"]})
"""


@dataclass(frozen=True)
class CrashOutcome:
    """What the two histories have after the last round."""

    acknowledged_count: int
    fault_counts: dict[str, int]  # by description; each should be 0


class _Node:
    """A `feedmesh serve` process that keeps its port and its data across restarts."""

    def __init__(self, stack: ExitStack, directory: Path, name: str, *options: str) -> None:
        address = f"127.0.0.1:{reserve_port(stack)}"
        self.url = f"http://{address}"
        self._argv = [sys.executable, "-m", "feedmesh", "serve", "--name", name, "--bind", address, *options]
        self._directory = directory
        self._process: subprocess.Popen[bytes] | None = None
        stack.callback(self.kill)

    def start(self) -> None:
        with (self._directory / "log").open("ab") as log:
            self._process = subprocess.Popen(
                self._argv, cwd=self._directory, stdout=subprocess.PIPE, stderr=log, start_new_session=True
            )

    def wait_until_listening(self) -> None:
        assert self._process
        assert self._process.stdout
        if b"listening" not in self._process.stdout.readline():
            raise RuntimeError(f"a node did not start: {(self._directory / 'log').read_text()[-2000:]}")

    def kill(self) -> None:
        """Kill the node together with its database processes."""
        if process := self._process:
            self._process = None
            with process, suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

    def read_history(self, query: str) -> tuple[list[dict[str, Any]], int]:
        """Return the stored events that match `query`, and the number of responses that reported a gap."""
        events: list[dict[str, Any]] = []
        gap_count, since = 0, ""
        while True:
            page = request_json(self.url, f"/events/history?limit=10000&{query}{since}")
            gap_count += page.get("gap", False)
            if not page["events"]:
                return events, gap_count
            events += page["events"]
            since = f"&since={page['next']}"


def _publish_until_killed(url: str, numbers: Iterator[int]) -> list[int]:
    """Publish batches until a request fails, and return the acknowledged numbers. Nothing is sent twice."""
    acknowledged: list[int] = []
    with suppress(OSError, http.client.HTTPException), closing(KeepAliveClient(url)) as call:
        while True:
            batch = [next(numbers) for _ in range(_BATCH_SIZE)]
            drafts = [{"kind": "load", "type": "load", "summary": str(number)} for number in batch]
            json.loads(call("/events/publish", json.dumps({"events": drafts}).encode()))["ids"]
            acknowledged += batch
    return acknowledged


def _wait_for_result(node: _Node, summary: str) -> None:
    deadline = time.monotonic() + _TIMEOUT_S
    while time.monotonic() < deadline:
        events = request_json(node.url, "/events/recent?kind=result&limit=1")["events"]
        if events and events[0]["summary"] == summary:
            return
        time.sleep(0.05)


def run_crash_rounds(round_count: int, seed: int = 1) -> CrashOutcome:
    """Kill each of the two nodes `round_count` times."""
    rng, numbers, acknowledged = random.Random(seed), count(1), list[int]()
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(1) as pool, ExitStack() as stack:
        directory = Path(name)
        (directory / "counter.py").write_text(_APP)
        (directory / "feedmesh.yaml").write_text("mesh: {feed: {backoffMin: 0.02, backoffMax: 0.05}}")
        publisher = _Node(stack, directory, "a")
        follower = _Node(stack, directory, "b", "--peer", f"a={publisher.url}", "--app", "counter.py")
        nodes = [publisher, follower]

        def start_nodes() -> None:
            for node in nodes:
                node.start()
            for node in nodes:
                node.wait_until_listening()

        for _ in range(round_count):
            start_nodes()
            load = pool.submit(_publish_until_killed, publisher.url, numbers)
            time.sleep(rng.uniform(0.1, 0.5))
            rng.shuffle(nodes)
            nodes[0].kill()
            time.sleep(rng.uniform(0, 0.05))
            nodes[1].kill()
            acknowledged += load.result()
        start_nodes()
        last = str(next(numbers))
        request_json(publisher.url, "/events/publish", {"kind": "load", "type": "load", "summary": last})
        _wait_for_result(follower, last)
        return CrashOutcome(len(acknowledged), _count_faults(publisher, follower, acknowledged))


def _count_faults(publisher: _Node, follower: _Node, acknowledged: list[int]) -> dict[str, int]:
    faults: Counter[str] = Counter()
    expected = set(acknowledged)
    for label, node, kind in (
        ("the publisher's history", publisher, "load"),
        ("the follower's history", follower, "load"),
        ("the consumer's publishes", follower, "result"),
    ):
        events, gap_count = node.read_history(f"kind={kind}")
        numbers = [int(event["summary"]) for event in events]
        faults[f"Lost from {label}"] = len(expected.difference(numbers))
        faults[f"Repeated or out of order in {label}"] = sum(a >= b for a, b in pairwise(numbers))
        faults["Gaps"] += gap_count
        expected.update(numbers)  # An event that was stored but not acknowledged must arrive too.
    faults["Wrong counts in the consumer's state"] = sum(
        event["data"]["count"] != number for number, event in enumerate(events, 1)
    )
    return dict(faults)


def collect_measurements() -> Iterator[Measurement]:
    outcome = run_crash_rounds(_ROUND_COUNT)
    label = f"Acknowledged while each node was killed {_ROUND_COUNT} times"
    yield Measurement(label, outcome.acknowledged_count, "events")
    for label, fault_count in outcome.fault_counts.items():
        yield Measurement(label, fault_count, "events", target=0)
