"""Tests of the pytest plugin, in a pytest process of its own."""

import re
import shlex
import subprocess
import sys

from click.testing import CliRunner

from feedmesh.cli import main

APP = """
async def app(node):
    async for event in node.bus.stream(kind="vote"):
        raise ValueError("cannot count")
"""
TESTS = """
import sys

def test_plugin_does_not_import_the_simulator():
    assert "feedmesh.sim.run" not in sys.modules and "feedmesh.sim.result" not in sys.modules

def test_unrelated_failure():
    assert False

def test_app():
    import feedmesh
    from hypothesis import given, settings, strategies as st
    from votes import app

    @settings(deadline=None, database=None, derandomize=True, phases=["generate"], report_multiple_bugs=False)
    @given(feedmesh.scenarios(workload_strategy=st.just({"publish": {"node": "a", "kind": "vote"}})))
    def check(scenario):
        feedmesh.simulate(scenario, app=app).raise_for_failure()

    try:
        check()
    finally:
        feedmesh.simulate("catch-up")  # a later run that passes must not replace the failed one
"""


def test_failing_simulation_prints_a_working_replay_command_and_writes_the_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)  # so that `sys.path` is restored
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # the other plugins take seconds to import
    (tmp_path / "votes.py").write_text(APP)
    (tmp_path / "test_votes.py").write_text(TESTS)
    arguments = [sys.executable, "-m", "pytest", "-p", "feedmesh.pytest_plugin"]
    output = subprocess.run(arguments, capture_output=True, text=True, check=False).stdout
    assert "2 failed, 1 passed" in output
    [command], [page] = re.findall("replay: (.*)", output), re.findall("watch: +(.*)", output)
    assert command.endswith("--app votes.py")
    assert "cannot count" in (tmp_path / page).read_text(encoding="utf-8")
    assert "cannot count" in CliRunner().invoke(main, shlex.split(command)[1:]).stdout
