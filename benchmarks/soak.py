"""A ten-minute soak test: five real nodes, 1,000 reconnecting readers, stalled readers, faults and kills.

No guarantee may be violated, and memory, task count and file descriptor count must not grow. Those are
sampled on the two nodes that never restart, since a restart would hide a leak. The test runs on loopback, in
real time. Those two nodes have a memory cap, and `overload.py` runs beside them with its misbehaving peers.
"""

import json
import re
import statistics
import sys
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import psutil
import trio

from benchmarks import overload
from benchmarks.harness import Measurement
from feedmesh.sim.findings import format_findings
from feedmesh.sim.real.signals import run_until_signal
from feedmesh.sim.real.world import RealWorld, open_world
from feedmesh.sim.result import build_result
from feedmesh.sim.scenario import Scenario, load_scenario
from feedmesh.sim.trace import Trace, records
from feedmesh.sim.world.runner import ScenarioOutcome, run_scenario
from feedmesh.transport import TransportError
from feedmesh.transport.background import open_background_nursery

SLOW = True

DURATION_S = 600
STABLE_NODES = ("n1", "n2")
RESTARTED_NODES = ("n3", "n4", "n5")
# This node also publishes many `task:step` events. Only stalled readers subscribe to those, so their backlog
# exceeds its limit.
HIGH_VOLUME_NODE = "n1"

_ROUND_S = 60
_TICKS_PER_BATCH = 20
_BULK_EVENTS_PER_BATCH = 1000
_PUBLISH_INTERVAL_S = 2
_SAMPLE_INTERVAL_S = 2


def _build_scenario(seconds: float) -> Scenario:
    rounds: list[dict[str, Any]] = []
    for number in range(max(1, round(seconds / _ROUND_S))):
        killed, stopped = (RESTARTED_NODES[(number + n) % len(RESTARTED_NODES)] for n in range(2))
        work_steps: list[dict[str, Any]] = [
            {"send": {"node": "all", "agent": "coder"}},
            {"send": {"node": "n2", "peer": "n1", "agent": "coder"}},
            {"audit": {"node": "all", "count": 5}},
            {"announce": "random"},
            {"pull": {"node": "all", "agent": "coder"}},
        ]
        # Every fourth round, cut a link for longer than the idle timeout plus the response timeout.
        long_cut = [{"cut": {"from": "n2", "to": "n1"}}] if number % 4 == 0 else []
        rounds += [
            *long_cut,
            {"wait": 10},
            *work_steps,
            {"restart": {"node": killed, "crash": True, "down": 4}},
            {"partition": {"random": 2, "mode": "reset" if number % 2 else "drop"}},
            {"wait": 15},
            *([] if long_cut else [{"heal": "all"}]),
            {"degrade": {"from": "random", "to": "all", "latency": "20ms..200ms", "breakAfter": 50_000}},
            {"wait": 10},
            {"restart": {"node": stopped, "crash": bool(number % 2), "down": 4}},
            *work_steps,
            {"wait": 13},
            {"heal": "all"},
        ]
    coder = {"steps": 3, "subscriptions": [{"kinds": ["announce"]}]}
    nodes: dict[str, Any] = {node: {} for node in (*STABLE_NODES, *RESTARTED_NODES)} | {
        HIGH_VOLUME_NODE: {"events": {"ringSize": 10 * _BULK_EVENTS_PER_BATCH}}
    }
    return load_scenario(
        {"name": "soak", "defaults": {"agents": {"coder": coder}}, "nodes": nodes, "steps": rounds}
    )


class Sample(NamedTuple):
    t: float
    memory_mb: float
    tasks: float
    descriptors: float
    readers: float
    disconnected_readers: float


@dataclass
class SoakResults:
    samples: dict[str, list[Sample]] = field(default_factory=lambda: {node: [] for node in STABLE_NODES})
    idle_samples: dict[str, list[Sample]] = field(default_factory=lambda: {node: [] for node in STABLE_NODES})
    reader_counts: Counter[str] = field(default_factory=Counter)
    trace: Trace = ()
    outcome: ScenarioOutcome = field(default_factory=ScenarioOutcome)


async def _send_request(world: RealWorld, node: str, path: str, body: object = None) -> bytes:
    method, data = ("GET", b"") if body is None else ("POST", json.dumps(body).encode())
    async with world.get_client(node).request(
        method, world.get_direct_url(node) + path, {}, data
    ) as response:
        received = b""
        while chunk := await response.receive():
            received += chunk
    if response.status != 200:
        raise TransportError(str(response.status))
    return received


def _get_port(world: RealWorld, node: str) -> str:
    return str(urlsplit(world.get_direct_url(node)).port)


async def _publish_ticks(world: RealWorld, node: str) -> None:
    """Publish ticks: `status` events with consecutive numbers. Ticks are lost only if the node restarts."""
    numbers = count(1)
    bulk_events = (
        [{"kind": "agent", "type": "task:step", "summary": "x" * 280}]
        * _BULK_EVENTS_PER_BATCH
        * (node == HIGH_VOLUME_NODE)
    )
    while True:
        summaries = (f"tick {next(numbers)} of {_get_port(world, node)}" for _ in range(_TICKS_PER_BATCH))
        ticks = [{"kind": "status", "type": "status", "summary": summary} for summary in summaries]
        with suppress(TransportError):
            await _send_request(world, node, "/events/publish", {"events": ticks + bulk_events})
        await trio.sleep(_PUBLISH_INTERVAL_S)


async def _sample_resources(world: RealWorld, samples: dict[str, list[Sample]]) -> None:
    for node in STABLE_NODES:
        process = psutil.Process(world.find_pid(node))
        text = (await _send_request(world, node, "/metrics")).decode()
        metrics = {name: float(value) for name, value in re.findall(r"(?m)^feedmesh_(\w+) (\S+)$", text)}
        tasks, readers, disconnected = (
            metrics[n] for n in ("trio_tasks", "readers", "readers_cut_off_total")
        )
        memory_mb = process.memory_info().rss / 1e6
        samples[node].append(Sample(world.now(), memory_mb, tasks, process.num_fds(), readers, disconnected))


async def _generate_load(world: RealWorld, seconds: float, soak_results: SoakResults) -> None:
    nodes = (*STABLE_NODES, *RESTARTED_NODES)
    while not all(map(world.is_running, nodes)):
        await world.wait_for_activity(nodes[0])
    for node in STABLE_NODES:
        overload.cap_memory(psutil.Process(world.find_pid(node)))
    await trio.sleep(_SAMPLE_INTERVAL_S)
    await _sample_resources(world, soak_results.idle_samples)

    async def sample_periodically() -> None:
        while True:
            await trio.sleep(_SAMPLE_INTERVAL_S)
            await _sample_resources(world, soak_results.samples)

    async with open_background_nursery() as nursery:
        nursery.start_soon(sample_periodically)
        for node in nodes:
            nursery.start_soon(_publish_ticks, world, node)
        argv = [
            sys.executable,
            "-m",
            "benchmarks.soak_readers",
            str(seconds),
            *(_get_port(world, n) for n in nodes),
        ]
        soak_results.reader_counts.update(
            json.loads((await trio.run_process(argv, capture_stdout=True)).stdout)
        )


async def _run_soak(scenario: Scenario, seconds: float) -> SoakResults:
    soak_results = SoakResults()
    async with open_world(scenario) as world:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_generate_load, world, seconds, soak_results)
            soak_results.outcome = await run_scenario(scenario, world)
        await _sample_resources(world, soak_results.idle_samples)
        soak_results.outcome.errors += world.errors
        soak_results.trace = list(world.get_trace())
    return soak_results


def _compute_median(samples: list[Sample], name: str, start: float, end: float) -> float:
    """Return the median of the field `name` between the fractions `start` and `end` of `samples`."""
    return float(
        statistics.median(
            getattr(s, name) for s in samples[int(start * len(samples)) : int(end * len(samples))]
        )
    )


def _run_overload(seconds: float) -> list[Measurement]:
    return list(overload.collect_measurements(seconds))


def collect_measurements(seconds: float = DURATION_S) -> Iterator[Measurement]:
    scenario = _build_scenario(seconds)
    with ProcessPoolExecutor(1) as executor:  # In a thread, it would compete with the soak for the GIL.
        overload_results = executor.submit(_run_overload, seconds)
        soak_results = run_until_signal(lambda: _run_soak(scenario, seconds))
    yield from overload_results.result()
    result = build_result(scenario, soak_results.trace, soak_results.outcome, 0)
    for finding in (*format_findings(result), *result.check_result.skipped_checks):
        print(finding, file=sys.stderr)
    record_counts = Counter(type(record) for record in soak_results.trace)
    event_count = sum(
        len(record.events) for record in soak_results.trace if isinstance(record, records.Carried)
    )
    yield Measurement("Link faults", record_counts[records.Faulted], "faults")
    yield Measurement("Kills and stops", record_counts[records.Stopped], "restarts")
    yield Measurement("Events dispatched and checked", event_count, "events")
    yield Measurement(
        "Guarantees violated or not checked",
        len(result.violations) + len(result.check_result.skipped_checks),
        "guarantees",
        0,
    )
    yield Measurement("Failed steps and unexpected node exits", len(result.errors), "errors", 0)
    yield Measurement("Readers' connections", soak_results.reader_counts["connections"], "connections")
    yield Measurement("Deliveries to readers", soak_results.reader_counts["deliveries"], "events")
    yield Measurement("Ticks that readers checked", soak_results.reader_counts["ticks"], "ticks")
    yield Measurement(
        "Ticks lost, repeated or out of order, with no `gap`",
        soak_results.reader_counts["sequence_errors"],
        "ticks",
        0,
    )
    yield Measurement(
        "Stalled readers disconnected",
        soak_results.samples[HIGH_VOLUME_NODE][-1].disconnected_readers,
        "readers",
    )
    for node, samples in soak_results.samples.items():
        yield Measurement(f"{node}: open streams", _compute_median(samples, "readers", 0.2, 1), "streams")
        for name, unit in (("memory_mb", "MB"), ("tasks", "tasks"), ("descriptors", "descriptors")):
            # The first three minutes fill the rings and the stalled readers' backlogs.
            early, late = _compute_median(samples, name, 0.3, 0.5), _compute_median(samples, name, 0.8, 1)
            label = f"{node}: {name.removesuffix('_mb')} in the last two minutes"
            yield Measurement(label, late, unit, early * 1.1, early, "minutes four and five")
        before, after = soak_results.idle_samples[node]
        for name in ("tasks", "descriptors"):
            # The database's readers start on first use and keep running.
            final_value, initial_value = getattr(after, name), getattr(before, name)
            yield Measurement(
                f"{node}: {name} after the readers disconnected",
                final_value,
                name,
                initial_value + 10,
                initial_value,
                "before they connected",
            )
