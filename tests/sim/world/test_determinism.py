"""Tests that a run depends only on its scenario and seed, and leaves no state behind."""

import os
import random
import subprocess
import sys

import pytest
import trio
from trio._core import _run as scheduler

from feedmesh.actors.store.store import build_statement
from feedmesh.sim.run import simulate
from feedmesh.sim.world.determinism import run_seeded

# Together these cover every fault kind, all four versions, agents, workflows and wakes.
SCENARIO_NAMES = [
    "storm",
    "bad-line",
    "rolling-upgrade",
    "run-across-a-crash",
    "agents-wake-each-other",
    "audit-log",
]


def test_same_scenario_and_seed_give_same_trace_in_any_process():
    script = f"import feedmesh; print(*(feedmesh.simulate(name).trace_hash for name in {SCENARIO_NAMES}))"
    without_hypothesis = "; import sys; assert 'hypothesis' not in sys.modules"
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": seed}, stdout=subprocess.PIPE
        )
        for seed, code in (("1", script + without_hypothesis), ("2", "import hypothesis; " + script))
    ]
    expected_hashes = [simulate(name).trace_hash for name in reversed(SCENARIO_NAMES)][::-1]
    for process in processes:
        assert process.communicate()[0].decode().split() == expected_hashes
        assert process.returncode == 0


def test_different_seeds_give_different_schedules():
    def get_schedule(seed):
        trace = simulate({"nodes": 3, "network": {"latency": "5ms"}, "steps": []}, seed=seed).trace
        return tuple((record.t, type(record), getattr(record, "node", None)) for record in trace)

    assert len({get_schedule(seed) for seed in range(5)}) == 5


def test_table_created_by_app_does_not_leak_into_next_run():
    commit_errors = []

    async def app(node):
        commit_errors.extend(await node.runtime.database.commit([[build_statement("CREATE TABLE mine (x)")]]))

    for _ in range(2):
        simulate({"nodes": {"a": {}}, "steps": []}, apps={"a": app})
    assert commit_errors == [None, None]


async def get_task_order(_clock):
    order = []

    async def record_number(number):
        order.append(number)

    async with trio.open_nursery() as nursery:
        for number in range(20):
            nursery.start_soon(record_number, number)
    return tuple(order)


def test_trio_private_api_still_seeds_the_scheduler():
    assert run_seeded(get_task_order, 1) == run_seeded(get_task_order, 1)
    # By default trio only reverses a batch of tasks, which would give at most two orders.
    assert len({run_seeded(get_task_order, seed) for seed in range(5)}) == 5


def test_run_restores_global_state_of_trio_and_random():
    def get_global_state():
        return scheduler._ALLOW_DETERMINISTIC_SCHEDULING, scheduler._r.getstate(), random.getstate()

    before = get_global_state()
    simulate("catch-up")
    assert get_global_state() == before


async def test_simulate_raises_when_called_inside_trio():
    with pytest.raises(RuntimeError, match="cannot be called inside trio"):
        simulate("catch-up")
