"""`feedmesh sim explore`: its output, its exit status, and its errors for a follower file."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from feedmesh.cli import main

pytestmark = pytest.mark.usefixtures("empty_directory")

SMALL_BOUNDS = ["--events", "1", "--filtered-events", "0", "--faults", "0"]

GAP_DROPPING_FOLLOWER = """\
from feedmesh.actors import feed

def apply_input(state, follower_input):
    print("a debugging line")
    state, effects = feed.apply_input(state, follower_input)
    return state, [effect for effect in effects if not isinstance(effect, feed.EmitGap)]
"""


def run_explore(*arguments, source=None):
    if source is not None:
        Path("mine.py").write_text(source)
        arguments += ("--follower", "mine.py")
    return CliRunner().invoke(main, ["sim", "explore", *SMALL_BOUNDS, *arguments], catch_exceptions=False)


def test_higher_bound_adds_states_and_a_pass_writes_nothing():
    small, large = (json.loads(run_explore("--json", "--events", count).stdout) for count in "01")
    assert list(large) == ["stateCount", "complete", "wallSeconds", "violations", "files"]
    assert (large["complete"], large["violations"], large["files"]) == (True, [], [])
    assert large["stateCount"] > small["stateCount"]
    assert list(Path().iterdir()) == []


def test_state_limit_is_reported():
    result = run_explore("--max-states", "10")
    assert (result.exit_code, "incomplete: --max-states was reached" in result.stdout) == (1, True)


def test_violation_is_printed_and_written_with_its_shortest_sequence():
    result = run_explore(source=GAP_DROPPING_FOLLOWER)
    assert result.exit_code == 1
    assert "the peer evicts e0" in result.stdout
    assert "violates no-silent-loss: " in result.stdout
    output = json.loads(run_explore("--json", source=GAP_DROPPING_FOLLOWER).stdout)
    assert output["files"] == ["explore-failures/no-silent-loss.json"]
    violation = json.loads(Path(output["files"][0]).read_text())
    assert output["violations"] == [violation]
    assert [step["input"]["type"] for step in violation["steps"] if step["input"]] == [
        "FollowerStarted", "PositionCommitted", "StreamOpened", "FramesReceived", "NameGranted",
        "PositionCommitted", "FramesReceived",
    ]  # fmt: skip


def test_follower_can_have_its_own_state_type():
    source = """\
from feedmesh.actors import feed
initial_state = ("mine", feed.FollowerState())
def apply_input(state, follower_input):
    inner, effects = feed.apply_input(state[1], follower_input)
    return ("mine", inner), effects
"""
    assert "(complete within the bounds), no violation" in run_explore(source=source).stdout


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("return 1 / 0", "mine.py:3: `apply_input` raised ZeroDivisionError: division by zero"),
        ("raise SystemExit(0)", "mine.py:3: `apply_input` raised SystemExit"),
        ("pass", "must return `(state, effects)`, got None"),
        ("return state, ['read']", "'read', which is not a `feed.Effect`"),
        ("return {}, [feed.ReadFrames()]", "must return a hashable state"),
        ("return state, []", "the last effect must start an operation"),
        ("return state, [feed.ReadFrames()]", "no stream is open"),
        ("return state, [feed.DeliverEvents(('e0',))]", "a field of DeliverEvents"),
        ("return state, [feed.OpenStream(None)]", "a field of OpenStream"),
    ],
)
def test_broken_contract_is_a_violation_with_its_input(body, expected):
    result = run_explore(source=f"from feedmesh.actors import feed\ndef apply_input(state, _):\n    {body}\n")
    assert result.exit_code == 1
    assert "1  FollowerStarted" in result.stdout
    assert expected in result.stdout


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("def apply_input(:", "mine.py:1: SyntaxError"),
        ("\nimport missing_module", "mine.py:2: the file raised ModuleNotFoundError"),
        ("", "must define `def apply_input(state, follower_input)`"),
        ("async def apply_input(a, b): ...", "without `async`"),
        ("def apply_input(a): ...", "exactly two required parameters"),
        ("initial_state = []\ndef apply_input(a, b): ...", "`initial_state` must be hashable"),
    ],
)
def test_invalid_follower_file_is_refused(source, expected):
    result = run_explore(source=source)
    assert result.exit_code == 2
    assert expected in result.stderr


def test_missing_follower_file_is_refused():
    result = run_explore("--follower", "absent.py")
    assert (result.exit_code, result.stderr) == (2, "Error: absent.py: No such file or directory\n")
