"""`feedmesh events` reads the history, and reports incomplete results."""

import json

from click.testing import CliRunner

from feedmesh.cli import main
from tests.processes.harness import NodeProcess


def run_events(node, *args):
    return CliRunner().invoke(main, ["events", "--node", node.url, *args], catch_exceptions=False)


def test_range_and_tree_are_read_from_the_history(tmp_path):
    with NodeProcess(tmp_path, "a", events={"history": True}) as a:
        [root] = a.publish(kind="first")
        ids = a.publish(2500, kind="vote")
        listed = run_events(a, "--kind", "vote", "--since", "1h", "--until", "0s", "--json")
        assert [json.loads(line)["id"] for line in listed.stdout.splitlines()] == ids
        assert run_events(a, "--until", "1h").stdout == ""
        assert "--until must be" in run_events(a, "--until", "soon").stderr
        tree = run_events(a, "--root", root)
        assert (tree.stdout.count("\n"), tree.stderr) == (1, "")
        a.publish(rootId=root, parentId="absent")
        assert "is incomplete" in run_events(a, "--root", root).stderr


def test_tree_whose_root_event_was_evicted_is_reported(tmp_path):
    with NodeProcess(tmp_path, "a", events={"history": False, "ringSize": 5}) as a:
        [root] = a.publish()
        a.publish(5, rootId=root)
        assert "may be incomplete" in run_events(a, "--root", root).stderr
