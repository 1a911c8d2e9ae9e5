"""`feedmesh sim sweep`, and the `extraFault` that it writes."""

import json
from pathlib import Path
from unittest import mock

import pytest
from click.testing import CliRunner

from feedmesh.actors.mesh.position_store import PositionStore
from feedmesh.cli import main
from feedmesh.sim.fuzz.sweep import iter_sweep_results
from feedmesh.sim.scenario import ScenarioError
from feedmesh.sim.trace import records
from tests.sim.scenario_helpers import get_records, load_yaml, run_yaml

SCENARIO = """
nodes: {a: {}, b: {peers: [], events: {ringSize: 2}}}
steps:
  - publish: {node: b, count: 5}
  - expect: {node: a, kind: status, count: 5, within: 1s}
"""


@pytest.fixture
def run_sim(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("burst.yaml").write_text(SCENARIO)
    return lambda *arguments: CliRunner().invoke(main, ["sim", *arguments])


def test_sweep_finds_lost_first_cursor_that_plain_run_misses(run_sim):
    with mock.patch.object(PositionStore, "save_positions", mock.AsyncMock()):
        assert run_sim("run", "burst.yaml").exit_code == 0
        result = run_sim("sweep", "burst.yaml", "--json")
        report = json.loads(result.stdout)
        [violation] = [it for it in report["violations"] if it["guarantee"] == "no-silent-loss"]
        assert (result.exit_code, report["complete"]) == (1, True)
        assert "a violates no-silent-loss" in run_sim("run", violation["file"]).stdout
    assert str(Path(violation["file"]).with_suffix(".html")) in report["files"]
    assert all(Path(file).stat().st_size for file in report["files"])
    assert run_sim("run", violation["file"]).exit_code == 0


def test_each_fault_is_injected_into_unchanged_run_and_correct_node_passes():
    baseline, *results = iter_sweep_results(load_yaml(SCENARIO))
    faults = [result.executed_scenario.extra_fault for result in results]
    assert {fault.kind for fault in faults} == {"crash", "reset", "drop"}
    assert {1, 2} <= {fault.before_commit for fault in faults} & {fault.after_commit for fault in faults}
    for result in results:
        result.raise_for_failure()
        fault_record = get_records(result, records.Stopped | records.Faulted)[0]
        index = result.trace.index(fault_record)
        assert result.trace[:index] == baseline.trace[:index]


def test_crash_during_commit_of_clean_stop_ends_stop_step():
    scenario = load_yaml("{nodes: [a, b], steps: [publish: b, wait: 100ms, restart: a]}")
    for result in iter_sweep_results(scenario):
        result.raise_for_failure()


def test_time_limit_ends_sweep_as_incomplete(run_sim):
    result = run_sim("sweep", "burst.yaml", "--time", "0.000001")
    assert (result.exit_code, "incomplete" in result.stdout) == (0, True)
    assert not Path("sweep-failures").exists()


def test_scenario_that_fails_without_extra_fault_is_reported(run_sim):
    Path("burst.yaml").write_text(SCENARIO.replace("count: 5, within", "count: 6, within"))
    result = run_sim("sweep", "burst.yaml")
    assert (result.exit_code, "fails with no extra fault" in result.output) == (1, True)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("{kind: crash, node: a}", "exactly one of"),
        ("{kind: crash, node: c, at: 1s}", "`c`"),
        ("{kind: drop, node: a, at: 1s}", "needs `at`, and a `to`"),
        ("{kind: crash, node: a, afterCommit: 99}", "the steps ended before"),
    ],
)
def test_invalid_or_unreached_extra_fault_is_rejected(fault, message):
    with pytest.raises(ScenarioError, match=message):
        run_yaml(f"nodes: [a, b]\nextraFault: {fault}")
