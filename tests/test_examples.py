"""Each directory of `examples/` has an app with a bug that the fuzzer finds, and its correct version."""

from itertools import islice
from pathlib import Path

import pytest

from feedmesh.actors.host.app_file import load_app_file
from feedmesh.sim.fuzz.search import draw_examples
from feedmesh.sim.fuzz.target import FuzzTarget
from feedmesh.sim.scenario import load_scenario

EXAMPLES = Path(__file__).parents[1] / "examples"

pytestmark = pytest.mark.parametrize("directory", sorted(EXAMPLES.iterdir()), ids=lambda path: path.name)


@pytest.fixture(autouse=True)
def _restore_sys_path(monkeypatch, directory):
    monkeypatch.syspath_prepend(directory)


def load_target(path):
    return FuzzTarget(app_file=load_app_file(path))


def test_shrunk_failure_fails_only_the_buggy_version(directory):
    scenario = load_scenario(directory / "failure.yaml")
    assert len(scenario.steps) <= 6
    [error] = load_target(directory / "buggy.py").run_example(scenario).errors
    assert isinstance(error.cause, AssertionError)
    load_target(directory / "correct.py").run_example(scenario).raise_for_failure()


def test_search_finds_the_bug(directory):
    target = load_target(directory / "buggy.py")
    assert any(target.run_example(it).errors for it in islice(draw_examples("3/0", target), 100))


def test_correct_version_passes_generated_examples(directory):
    target = load_target(directory / "correct.py")
    for scenario in islice(draw_examples("examples", target), 8):
        target.run_example(scenario).raise_for_failure()
