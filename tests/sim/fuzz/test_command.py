"""Tests of the `feedmesh sim fuzz` command."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner

from feedmesh.cli import main
from feedmesh.sim.fuzz.coverage import COVERAGE_POINTS
from feedmesh.sim.scenario import load_scenario
from tests.sim.fuzz.mutants import MUTANTS

pytestmark = pytest.mark.usefixtures("empty_directory")


def invoke_sim(*arguments):
    return CliRunner().invoke(main, ["sim", *arguments])


def invoke_fuzz(*arguments):
    return invoke_sim("fuzz", "--jobs", "1", "--seed", "1", *arguments)


@pytest.mark.parametrize("guarantee", ["no-silent-loss", "no-false-gap", "down-is-said"])
def test_agentx_faults_are_found_as_short_scenarios_that_fail_on_replay(guarantee):
    result = invoke_fuzz(
        "--subject", "agentx-0.55", "--only", guarantee, "--seed", "3", "--examples", "500", "--json"
    )
    report = json.loads(result.stdout)
    assert result.exit_code == 1
    assert {violation["guarantee"] for violation in report["violations"]} == {guarantee}
    scenario_path, html_path = report["files"]
    assert len(load_scenario(scenario_path).steps) <= 8
    assert Path(html_path).read_text(encoding="utf-8").lower().startswith("<!doctype html>")

    replayed = invoke_sim("run", scenario_path, "--json")
    assert replayed.exit_code == 1
    assert report["violations"][0]["message"] in [
        it["message"] for it in json.loads(replayed.stdout)["violations"]
    ]


def test_failure_output_has_scenario_evidence_and_replay_command():
    with MUTANTS["reverse batches"].apply_patches():
        result = invoke_fuzz("--first", "--out", "my failures")
    [scenario_path] = Path("my failures").glob("*.yaml")
    assert result.exit_code == 1
    assert scenario_path.read_text() in result.stdout
    assert "violates in-order at" in result.stdout
    assert f"replay: feedmesh sim run '{scenario_path}'" in result.stdout


def test_passing_campaign_prints_coverage_table_and_writes_no_file():
    result = invoke_fuzz("--examples", "3")
    assert result.exit_code == 0
    assert all(name in result.stdout for name in COVERAGE_POINTS)
    assert result.stdout.splitlines()[-1].startswith("3 examples")
    assert not list(Path().iterdir())


def test_time_limit_ends_campaign_before_example_limit():
    report = json.loads(invoke_fuzz("--time", "50ms", "--examples", "1000000", "--json").stdout)
    assert 1 <= report["examples"] < 1000


@pytest.mark.parametrize(
    ("arguments", "error_message"),
    [
        (["--time", "1:30"], "1h30m"),
        (["--time", "0"], "must be greater than 0"),
        (["--only", "no-loss"], "no-silent-loss"),
        (["--subject", "agentx"], "agentx-0.55"),
        (["--out", f"{os.devnull}/failures"], "not a writable directory"),
    ],
)
def test_invalid_option_is_rejected_before_fuzzing(arguments, error_message):
    result = invoke_fuzz(*arguments)
    assert result.exit_code == 2
    assert error_message in result.stderr


def test_ctrl_c_ends_every_process_and_still_reports():
    argv = [sys.executable, "-m", "feedmesh", "sim", "fuzz", "--jobs", "2", "--time", "1h"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(argv, start_new_session=True, **pipes) as process:
        assert process.stderr.readline().startswith("fuzzing feedmesh")
        # 2 workers and the resource tracker
        while len(workers := psutil.Process(process.pid).children()) < 3:
            assert process.poll() is None
            psutil.wait_procs([psutil.Process(process.pid)], timeout=0.02)
        # Filter now: the resource tracker briefly outlives its parent, and then has no command line.
        workers = [it for it in workers if "resource_tracker" not in str(it.cmdline())]
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does
        out, err = process.communicate()
    assert process.returncode == 130
    assert "SITUATION" in out
    assert "Traceback" not in err
    assert len(workers) == 2
    assert not any(it.is_running() for it in workers)
