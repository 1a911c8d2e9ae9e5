"""The output of `sim vectors` is enough to test a port of the follower in JavaScript."""

import json
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

from feedmesh.actors.feed.state import Phase
from feedmesh.cli import main

DIRECTORY = Path(__file__).parent


@pytest.fixture(scope="module")
def vectors():
    result = CliRunner().invoke(main, ["sim", "vectors"])
    assert result.exit_code == 0, result.output
    return result.stdout


def check_port(path, vectors):
    command = ["node", DIRECTORY / "check_vectors.mjs", path]
    return subprocess.run(command, input=vectors, capture_output=True, text=True, check=False)


def test_javascript_port_passes_every_vector(vectors):
    result = check_port(DIRECTORY / "follower.mjs", vectors)
    count = vectors.count("\n")
    assert (result.stderr, result.stdout) == ("", f"{count} of {count} vectors passed\n")


def test_port_with_a_wrong_next_state_fails(vectors, tmp_path):
    source = (DIRECTORY / "follower.mjs").read_text()
    (tmp_path / "port.mjs").write_text(source.replace("state.isDownOpen = !state.isDownOpen;", ""))
    result = check_port(tmp_path / "port.mjs", vectors)
    assert result.returncode == 1
    assert " fails: " in result.stderr


def test_vectors_reach_every_phase_and_each_state_follows_an_earlier_line(vectors):
    parsed = [json.loads(line) for line in vectors.splitlines()]
    known_states = {str(parsed[0]["state"])}
    for vector in parsed:
        assert str(vector["state"]) in known_states
        known_states.add(str(vector["next_state"]))
    assert {vector["state"]["attempt"]["phase"] for vector in parsed} == set(Phase)
