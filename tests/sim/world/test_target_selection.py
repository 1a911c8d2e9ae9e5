"""Tests of how steps resolve `all`, `random` and peer names."""

import pytest

from feedmesh.sim.scenario import ScenarioError
from feedmesh.sim.trace import records
from tests.sim.scenario_helpers import get_records, load_yaml, run_passing, run_yaml

MESH = "defaults: {agents: {coder: }}\nnodes: [a, b, c]\nsteps:\n"


def get_forwards(result):
    return sorted((it.node, it.summary[-1]) for it in result.events("a", type="forward"))


def test_a_send_to_all_peers_reaches_each_and_its_label_names_every_forward():
    result = run_passing(f"""{MESH}\
- send: {{node: a, peer: all, agent: coder, as: s}}
- expect: {{node: a, root: s, type: task:completed, count: 2, within: 5s}}""")
    assert get_forwards(result) == [("a", "b"), ("a", "c")]


def test_send_to_all_peers_fails_without_peers():
    [error] = run_yaml(
        "{nodes: {a: {agents: {coder: }}}, steps: [send: {node: a, peer: all, agent: coder}]}"
    ).errors
    assert "cannot send" in error.message


def test_all_and_random_senders_exclude_the_target_peer():
    assert get_forwards(run_passing(MESH + "- send: {node: all, peer: b, agent: coder}")) == [
        ("a", "b"),
        ("c", "b"),
    ]
    result = run_passing(MESH + "- repeat: {times: 12, steps: [send: {node: random, peer: b, agent: coder}]}")
    assert set(get_forwards(result)) == {("a", "b"), ("c", "b")}


def test_a_request_from_all_comes_from_each_other_machine():
    result = run_passing(MESH + "- request: {node: a, from: all, path: /agents/coder/events, status: 401}")
    requests = [it for it in get_records(result, records.Opened) if it.path == "/agents/coder/events"]
    assert sorted(it.source for it in requests if it.source != it.target) == ["b", "c"]


@pytest.mark.parametrize(("key", "candidates"), [("from", "abc"), ("peer", "bc")])
def test_an_expectation_draws_a_random_node_and_names_it(key, candidates):
    result = run_yaml(
        MESH + f"- repeat: {{times: 20, steps: [expect: {{node: a, {key}: random, count: 0}}]}}"
    )
    assert {it.expected for it in result.failed_expectations} == {
        f"no event on a matching {{{key}: {name}}}" for name in candidates
    }


@pytest.mark.parametrize("longer_name", ["db:2", "db 2", "db  2", "x on db"])
def test_peer_filter_does_not_match_substring_of_another_name(longer_name):
    result = run_yaml(f"""
        defaults: {{agents: {{coder: }}}}
        nodes: [a, db, "{longer_name}"]
        steps:
          - send: {{node: a, peer: "{longer_name}", agent: coder}}
          - stop: "{longer_name}"
          - expect: {{node: a, from: a, type: "feed:down", peer: "{longer_name}", within: 60s}}
          - expect: {{node: a, from: a, type: forward, peer: "{longer_name}"}}
          - expect: {{node: a, from: a, type: "f*", peer: db, count: 0}}
    """)
    assert not result.failed_expectations


def test_node_names_differing_only_in_whitespace_are_rejected():
    with pytest.raises(ScenarioError, match="differ only in whitespace"):
        load_yaml('nodes: ["b c", "b  c"]')
