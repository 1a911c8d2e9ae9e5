"""The simulator: idle meshes, small and large runs, and loading and reporting a large scenario."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import trio
import trio.testing
from click.testing import CliRunner
from ruamel.yaml import YAML

import feedmesh
from benchmarks.harness import Measurement, measure_min_seconds
from feedmesh.cli import main

SLOW = True
_IDLE_S = 2 * 3600

# Traffic interleaved with one fault of each common kind, similar to what the fuzzer generates.
_TWENTY_STEPS: list[dict[str, Any]] = [
    *({"publish": {"node": "a", "count": 5}}, {"partition": [["a"], ["b", "c"]]}),
    *({"publish": {"node": "b", "count": 11}}, {"wait": "50s"}, {"heal": "all"}),
    *({"send": {"node": "a", "agent": "coder"}}, {"restart": "c"}, {"announce": "b"}),
    *({"cut": {"from": "a", "to": "b", "mode": "reset"}}, {"wait": "10s"}, {"publish": "c"}),
    *({"crash": "b"}, {"wait": "5s"}, {"start": "b"}, {"heal": "all"}, {"publish": "a"}),
    *({"skew": {"node": "a", "by": "1h"}}, {"wait": "15s"}, {"announce": "a"}, {"publish": "b"}),
]

# Nine minutes of steps, followed by one minute for convergence.
_TEN_MINUTE_STEPS: list[dict[str, Any]] = [
    *({"publish": {"node": "all", "count": 2}}, {"partition": {"random": 2}}, {"wait": "3m"}),
    *({"publish": "all"}, {"heal": "all"}, {"wait": "2m"}),
    *({"restart": {"node": "random", "crash": True}}, {"wait": "3m55s"}),
]


def collect_measurements() -> Iterator[Measurement]:
    idle_s = _measure_simulation_s({"nodes": 5, "steps": [{"wait": _IDLE_S - 61}]})
    baseline = _IDLE_S / measure_min_seconds(_run_baseline_heartbeats)
    yield Measurement(
        "five idle nodes", _IDLE_S / idle_s, "x real time", 10_000, baseline, "heartbeats alone, on trio"
    )

    defaults = {"events": {"ringSize": 10}, "agents": {"coder": {}}}
    small = {"nodes": ["a", "b", "c"], "defaults": defaults, "steps": _TWENTY_STEPS}
    yield Measurement(
        "three nodes and twenty steps, checked",
        1 / _measure_simulation_s(small, attempt_count=30),
        "runs/s",
        30,
    )

    for nodes, target in ((10, None), (50, 30)):
        seconds = _measure_simulation_s({"nodes": nodes, "steps": _TEN_MINUTE_STEPS}, attempt_count=1)
        yield Measurement(f"a full mesh of {nodes} for ten minutes, with faults", seconds, "s", target)

    for count in (50_000, 500_000):
        arrived = {"node": "n2", "kind": "status", "count": count, "within": 60}
        burst = {"nodes": 2, "steps": [{"publish": {"node": "n1", "count": count}}, {"expect": arrived}]}
        yield Measurement(
            f"{count:,} events to a follower, checked",
            count / _measure_simulation_s(burst, attempt_count=1),
            "events/s",
        )

    for steps in (1_000, 10_000):
        yield from _measure_large_scenario(steps)


def _measure_simulation_s(document: dict[str, Any], attempt_count: int = 3) -> float:
    scenario = feedmesh.load_scenario(document)
    return measure_min_seconds(lambda: feedmesh.simulate(scenario).raise_for_failure(), attempt_count)


def _run_baseline_heartbeats() -> None:
    """Five tasks that each wake four others every 15 seconds."""

    async def send_heartbeats(channels: list[trio.MemorySendChannel[None]]) -> None:
        while True:
            await trio.sleep(15)
            for channel in channels:
                channel.send_nowait(None)

    async def receive_heartbeats(channel: trio.MemoryReceiveChannel[None]) -> None:
        while True:
            with trio.move_on_after(45):
                await channel.receive()

    async def run_mesh() -> None:
        with trio.move_on_after(_IDLE_S):
            async with trio.open_nursery() as nursery:
                for _ in range(5):
                    pairs = [trio.open_memory_channel[None](1) for _ in range(4)]
                    nursery.start_soon(send_heartbeats, [send for send, _ in pairs])
                    for _, receive in pairs:
                        nursery.start_soon(receive_heartbeats, receive)

    trio.run(run_mesh, clock=trio.testing.MockClock(autojump_threshold=0))


def _measure_large_scenario(steps: int) -> Iterator[Measurement]:
    text = "nodes: [a, b]\nsteps:\n" + "".join(
        f"  - publish: {{node: a, as: p{n}}}\n  - expect: {{node: b, root: p{n}, count: 1, within: 1s}}\n"
        for n in range(steps // 2)
    )
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory, "large.yaml")
        file.write_text(text)

        def run_cli() -> None:
            arguments = ["sim", "run", str(file), "--timeline", "--trace", f"{directory}/trace"]
            assert CliRunner().invoke(main, arguments).exit_code == 0

        load_s = measure_min_seconds(lambda: feedmesh.load_scenario(file), attempt_count=1)
        baseline_s = measure_min_seconds(lambda: YAML(typ="safe", pure=True).load(text), attempt_count=1)
        yield Measurement(
            f"load {steps:,} steps", steps / load_s, "steps/s", None, steps / baseline_s, "ruamel.yaml"
        )
        total_s = measure_min_seconds(run_cli, attempt_count=1)
        yield Measurement(f"`sim run --timeline --trace` on {steps:,} steps", steps / total_s, "steps/s")
