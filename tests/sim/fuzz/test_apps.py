"""Tests of `--app`, `--corpus` and `--junit` on the simulator's commands, and of shrinking an app's failure."""

import json
import pickle
import shlex
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner
from hypothesis import strategies as st

import feedmesh
from feedmesh.actors.host.app_file import AppFile, load_app_file
from feedmesh.cli import main
from feedmesh.sim.fuzz.search import ERROR, draw_examples, shrink_failure
from feedmesh.sim.fuzz.target import FuzzTarget
from feedmesh.sim.scenario.dump import format_step
from feedmesh.sim.world import watchdog

pytestmark = pytest.mark.usefixtures("empty_directory")

LIMIT_APP = """
from hypothesis import strategies as st

workload_strategy = st.integers(0, 1000).map(
    lambda amount: {"publish": {"node": "c", "kind": "order", "data": {"amount": amount}}}
)

async def app(node):
    async for event in node.bus.stream(kind="order"):
        assert event.data["amount"] < 100, "\\x1b<too much>"
"""


def invoke_with_app(source, *arguments):
    Path("my_app.py").write_text(source)
    return CliRunner().invoke(main, ["sim", *arguments, "--app", "my_app.py"])


def fuzz_app(source, *arguments):
    return invoke_with_app(source, "fuzz", "--jobs", "1", "--seed", "1", *arguments)


def test_failure_is_shrunk_replayed_stored_in_the_corpus_and_reported_as_junit():
    result = fuzz_app(LIMIT_APP, "--examples", "8", "--corpus", "corpus", "--junit", "out/junit.xml")
    assert result.exit_code == 1
    assert "steps:\n  - publish: {node: c, kind: order, data: {amount: 100}}\n\n" in result.stdout
    assert 'File "my_app.py", line 10, in app' in result.stdout
    [command] = [line for line in result.stdout.splitlines() if line.startswith("replay: ")]
    replayed = CliRunner().invoke(main, shlex.split(command)[2:])
    assert (replayed.exit_code, "too much" in replayed.stdout) == (1, True)
    [failure] = ElementTree.parse("out/junit.xml").findall("testsuite/testcase/failure")
    assert command in failure.text

    without_workload = LIMIT_APP.replace("workload_strategy", "_unused")
    report = json.loads(fuzz_app(without_workload, "--examples", "1", "--corpus", "corpus", "--json").stdout)
    assert (report["corpusExamples"], len(report["files"])) == (1, 2)


def test_app_file_can_be_passed_to_a_worker_process():
    Path("my_app.py").write_text(LIMIT_APP)
    assert pickle.loads(pickle.dumps(load_app_file(Path("my_app.py")))).app.__name__ == "app"


def test_corpus_grows_only_with_new_coverage_and_skips_an_invalid_file():
    def run_campaign():
        arguments = ["sim", "fuzz", "--jobs=1", "--seed=1", "--examples=3", "--corpus=corpus", "--json"]
        return json.loads(CliRunner().invoke(main, arguments).stdout)

    assert run_campaign()["corpusExamples"] == 0
    files = set(Path("corpus").iterdir())
    assert files
    invalid_path = Path("corpus/feedmesh-coverage-0.yaml")
    invalid_path.write_text("nodes: 0")
    report = run_campaign()
    assert (report["corpusExamples"], report["examples"]) == (len(files), len(files) + 3)
    assert str(invalid_path) in report["warnings"][0]
    assert set(Path("corpus").iterdir()) == files | {invalid_path}


def test_shrunk_scenario_still_ends_its_faults_and_keeps_the_mesh_and_base_steps():
    async def app(node):
        while True:
            node.app_state["offset_s"] = node.surroundings.now() - node.surroundings.monotonic()
            await node.surroundings.sleep(10)

    def check_invariant(snapshot):
        assert abs(snapshot.get_app_state("a")["offset_s"] - snapshot.get_app_state("b")["offset_s"]) < 1

    def load_steps(*steps):
        return feedmesh.load_scenario({"nodes": ["a", "b", "c"], "steps": list(steps)})

    skew, restoration = ({"skew": {"node": "a", "by": by}} for by in ("30s", "-30s"))
    original = load_steps({"announce": "b"}, skew, {"publish": "a"}, {"wait": "15s"}, restoration)
    target = FuzzTarget(
        app_file=AppFile(Path(), app, check_invariant=check_invariant), base=load_steps({"announce": "b"})
    )
    shrunk = shrink_failure(original, ERROR, target=target)
    assert list(shrunk.nodes) == ["a", "b", "c"]
    assert [format_step(step) for step in shrunk.steps] == [
        "announce: b",
        "skew: {node: a, by: 30s}",
        "wait: 15s",
        "skew: {node: a, by: -30s}",
    ]
    assert replace(target, app_file=AppFile(Path(), app)).run_example(shrunk).passed


def test_sweep_finds_a_failure_that_needs_a_crash():
    source = "async def app(node):\n    assert node.surroundings.monotonic() == 0, 'booted twice'\n"
    Path("plain.yaml").write_text("nodes: [a]")
    result = invoke_with_app(source, "sweep", "plain.yaml", "--time", "20s")
    assert result.exit_code == 1
    assert "booted twice" in result.stdout
    assert "--app my_app.py" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "check", "exit_code"),
    [
        (["run", "quiet-peer"], "pass", 0),
        (["fuzz", "--jobs=1", "--examples=1"], "pass", 0),
        (["fuzz", "--jobs=1", "--examples=1"], "assert False", 1),
    ],
)
def test_seed_that_does_not_reproduce_is_reported(arguments, check, exit_code):
    source = (
        f"import random\nasync def app(node): node.bus.publish('x', 'draw', str(random.random())); {check}"
    )
    result = invoke_with_app(source, *arguments)
    assert result.exit_code == exit_code
    assert "does not reproduce" in result.output
    assert "a `draw` event" in result.output


def test_stalled_example_ends_the_campaign_and_is_written(monkeypatch):
    monkeypatch.setattr(watchdog, "MAX_ITERATIONS_PER_INSTANT", 2000)
    lower_limit_in_worker = f"import {watchdog.__name__} as it; it.MAX_ITERATIONS_PER_INSTANT = 2000"
    source = (
        f"import trio; {lower_limit_in_worker}\nasync def app(node):\n    while True: await trio.sleep(0)"
    )
    result = fuzz_app(source, "--examples=1")
    assert result.exit_code == 1
    assert "my_app.py:3: simulated time does not advance" in result.stderr
    assert feedmesh.load_scenario("fuzz-failures/stalled.yaml").steps


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def app(:", "my_app.py:1: SyntaxError"),
        ("\nimport no_such_module", "my_app.py:2: the file raised ModuleNotFoundError"),
        ("x = 1", "defines none of app, agents"),
        ("def check_invariants(snapshot): ...", "did you mean `check_invariant`?"),
        ("agents = [1]", "`agents` must map agent ids"),
        ("workload_strategy = st.just(0).map(lambda x: 1 / x)", "my_app.py:1: workload_strategy raised Zero"),
    ],
)
def test_invalid_app_file_exits_2_with_the_cause(source, message):
    prefix = "from hypothesis import strategies as st; " if "st." in source else ""
    result = fuzz_app(prefix + source, "--examples=1")
    assert result.exit_code == 2
    assert message in result.stderr


@pytest.mark.parametrize(
    ("strategy", "message"),
    [
        ({"wait": 1}, "must be a hypothesis strategy"),
        (st.just([{"wait": 1}]), "must produce one step as a dict"),
        (st.just({"crash": "z"}), "unknown node `z`"),
        (st.integers(2, 1), "workload_strategy is invalid"),
        (st.just(0).filter(bool), "workload_strategy"),
    ],
    ids=["dict", "list", "unknown node", "invalid", "unsatisfiable"],
)
def test_invalid_workload_is_rejected_with_the_cause(strategy, message):
    with pytest.raises(feedmesh.ScenarioError, match=message):
        next(draw_examples("1", FuzzTarget(app_file=AppFile(Path(), workload_strategy=strategy))))
