"""Runs and fuzzes the JavaScript port in `port/`, and checks the verdicts on a machine that is too slow."""

import json
import os
import random
import shutil
import signal
from dataclasses import replace
from pathlib import Path

import pytest
import trio
from click.testing import CliRunner

from feedmesh.cli import main
from feedmesh.sim.fuzz.port import Port
from feedmesh.sim.real import run
from feedmesh.sim.real.features import Feature
from feedmesh.sim.real.plan import apply_subject_file
from feedmesh.sim.run import simulate
from feedmesh.sim.scenario import load_scenario, steps
from tests.dependencies import require_dependency

PORT_PATH = Path(__file__).with_name("port") / "main.mjs"


def write_subject(directory, *arguments, node_options=()):
    node_js = require_dependency(shutil.which("node"), "Node.js on PATH")
    command = [node_js, *node_options, str(PORT_PATH), "{config}", *arguments]
    (path := directory / "port.yaml").write_text(json.dumps({"command": command}))
    return path


def invoke_sim(*arguments):
    return CliRunner().invoke(main, ["sim", *map(str, arguments)], catch_exceptions=False)


def test_lessons_run_in_parallel_with_the_detected_features(tmp_path):
    subject = write_subject(tmp_path)
    assert Port.load(subject).features == {Feature.RESUME, Feature.PUBLISH, Feature.TASKS}
    names = ["forward-over-three-nodes", "after-a-gap", "restore-from-backup", "agentx-unreadable-frames"]
    result = invoke_sim("run", "--real", "--allow-commands", "--subject", subject, "--json", *names)
    summaries = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(Path(it["file"]).stem, it["passed"]) for it in summaries] == [(name, True) for name in names]
    assert list(summaries[1]["uncheckedSteps"]) == ["the command does not serve /traces"]


def test_generated_boundary_example_detects_an_off_by_one_in_the_gap_rule(tmp_path):
    port = Port.load(write_subject(tmp_path, "1"))
    rng = random.Random(1)

    def loses_exactly_one_event(scenario):
        *_, outage, burst = steps.Heal(), steps.Heal(), *scenario.steps
        return (
            isinstance(outage, steps.Cut)
            and isinstance(burst, steps.Publish)
            and {spec.version for spec in scenario.nodes.values()} == {"feedmesh"}
            and list(scenario.nodes) == ["a", "b"]
            and burst.count == scenario.nodes[burst.node].settings["events"]["ringSize"] + 1
        )

    scenario = next(
        filter(loses_exactly_one_event, (port.generate_example(rng.randrange, ("cut",)) for _ in range(50)))
    )
    if (result := port.run_once(scenario)).inconclusive_reason:
        result = port.run_until_conclusive(scenario)
    assert result.inconclusive_reason is None
    assert "no-silent-loss" in [violation.guarantee for violation in result.violations]


def test_stalled_process_makes_the_run_inconclusive(tmp_path):
    stall = "setInterval(() => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 700), 900)"
    subject = write_subject(tmp_path, node_options=["--import", f"data:text/javascript,{stall}"])
    scenario = apply_subject_file(load_scenario({"nodes": ["a"], "steps": [{"wait": "5m"}]}), subject)
    result = run.run_attempt(scenario, frozenset(), speed=10)
    assert not result.passed
    assert "s of real time" in result.inconclusive_reason


def test_node_exit_fails_a_delayed_run(tmp_path, monkeypatch):
    async def kill_node_and_report_lag(world, *_):
        while not world.errors:
            if pid := world.find_pid("a"):
                os.kill(pid, signal.SIGKILL)
            await trio.sleep(0.1)
        return "the runner was delayed"

    monkeypatch.setattr(run, "wait_for_lag", kill_node_and_report_lag)
    scenario = apply_subject_file(load_scenario({"nodes": ["a"]}), write_subject(tmp_path))
    result = run.run_attempt(scenario, frozenset(), speed=10)
    assert result.inconclusive_reason is None
    assert "exited unexpectedly" in result.errors[0].message


@pytest.mark.parametrize(
    ("attempts", "exit_code", "output"),
    [
        (["lag", "pass"], 0, "PASS"),
        (["failed step", "pass"], 0, "PASS"),
        (["failed step", "lag", "failed step"], 1, "FAIL"),
        (["violation", "violation"], 1, "FAIL"),
        (["violation", "pass"], 3, "in one attempt only"),
        (["violation", "lag", "lag", "lag"], 3, "one attempt had"),
        (["lag"] * 4, 3, "NOT CHECKED"),
    ],
)
def test_verdict_needs_attempts_without_lag(monkeypatch, attempts, exit_code, output):
    passed, violated = simulate({"nodes": ["a"]}), simulate("fault-08-follower-restart")
    results = {
        "pass": passed,
        "lag": replace(passed, inconclusive_reason="the runner was delayed"),
        "failed step": simulate({"nodes": ["a"], "steps": [{"expect": {"node": "a", "kind": "none"}}]}),
        "violation": replace(violated, executed_scenario=replace(violated.executed_scenario, violates=())),
    }
    remaining = list(attempts)
    monkeypatch.setattr(run, "run_attempt", lambda *_: results[remaining.pop(0)])
    result = invoke_sim("run", "--real", "--speed", "10", "--no-timeline", "catch-up")
    assert (result.exit_code, remaining) == (exit_code, [])
    assert output in result.stdout


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ([], "add --allow-commands"),
        (["--allow-commands", "--fault", "skew"], "--fault skew is not supported"),
        (["--allow-commands"], "cannot run no-such-program"),
    ],
)
def test_fuzz_rejects_invalid_port_arguments(tmp_path, arguments, error):
    (subject := tmp_path / "port.yaml").write_text("command: [no-such-program]")
    result = invoke_sim("fuzz", "--subject", subject, *arguments)
    assert result.exit_code == 2
    assert error in result.stderr
