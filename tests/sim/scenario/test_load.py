"""Tests of loading and validating scenarios."""

import pytest

from feedmesh.sim.scenario import NodeSpec, ScenarioError, load_scenario, steps, substitute_subject
from feedmesh.sim.scenario.load import parse_scenario
from feedmesh.sim.scenario.setup import build_initial_setup
from tests.sim.scenario_helpers import load_yaml

CANONICAL_YAML = """\
nodes:
  "1": {agents: {coder: {takes: 90}}}
  "007": {agents: {coder: {takes: 90}}, peers: ["1"]}
steps:
  - crash: {node: "1", as: gone}
  - partition: {groups: [["1"], ["007"]], mode: drop}
"""
INFORMAL_YAML = """\
# A comment.
nodes:
  1: &same {agents: {coder: {takes: 90}}}
  007: {<<: *same, peers: [1]}  # another
steps:
- crash: 1
  as: gone
- partition: [[1], [007]]
"""


def build_setup(scenario, node):
    return build_initial_setup(scenario, node, lambda _, peer: f"http://{peer}")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_informal_yaml_in_any_encoding_loads_like_canonical_yaml(encoding, newline):
    loaded = parse_scenario(INFORMAL_YAML.replace("\n", newline).encode(encoding), "test.yaml")
    assert loaded == load_yaml(CANONICAL_YAML)
    assert loaded.source.text == INFORMAL_YAML
    assert loaded.source.lines == {(0,): 6, (1,): 8}


@pytest.mark.parametrize(
    ("step", "error_message"),
    [
        ("pubish: a", "unknown step `pubish`; did you mean `publish`?"),
        ("publish: {node: alpha, cuont: 5}", "did you mean `count`?"),
        ("publish: alhpa", "unknown node `alhpa`; did you mean `alpha`?"),
        ("partition: [[alpha], [bta]]", "did you mean `beta`?"),
        ("expect: {node: alpha, from: bet, count: 0}", "did you mean `beta`?"),
        ("expect: {node: alpha, peer: bet, count: 0}", "did you mean `beta`?"),
        ("expect: {node: alpha, root: frist}", "unknown label `frist`; did you mean `first`?"),
        ("expect: {node: alpha, root: pause}", "labels a `wait` step, which has no event"),
        ("submit: {node: alpha, run: first}", "labels a `publish` step, which has no run"),
        ("publish: {node: alpha, as: first}", "is already used by an earlier step"),
        ("{expect: {node: alpha}, expect: {node: beta}}", "`expect` is given twice"),
        ("{wait: 1s, heal: all}", "a step must have only one verb"),
        ("{publish: {node: alpha}, count: 5}", "`count` belongs inside `publish`"),
        ("wait: 1:30", "write seconds (90), or 250ms, 10s, 5m, 1h30m"),
        ("wait: -5", "between 0 and"),
        ("heal", "a step is a verb and its arguments"),
        ("heal: All", "expected `all`, or {from: ..., to: ...}, got 'All'"),
        ("cut: alpha", "such as {from: ..., to: ...}"),
        ("cut: {from: alpha, to: alpha}", "two different nodes"),
        ("cut: {from: alpha, to: beta, mode: rest}", "did you mean `reset`?"),
        ("partition: [[alpha], [alpha, beta]]", "listed twice in `groups`"),
        ("partition: [alpha, beta]", "each group must be a list of nodes"),
        ("request: {node: alpha, path: health}", "`path` must start with `/`"),
        ("partition: {random: 3}", "at most the node count (2), got 3"),
        ("degrade: {from: alpha, to: beta, latency: 2s..1s}", "must be MIN..MAX"),
        ("proxy: {from: alpha, to: beta, status: 502, buffer: 9}", "exactly one of"),
        ("expect: {node: alpha, count: 0, within: 5s}", "would pass immediately: use `for`"),
        ("expect: {node: alpha, count: 1, atLeast: 1}", "only one of"),
        ("upgrade: {node: alpha, to: agentx-0.56}", "did you mean `agentx-0.5"),
        ("configure: {node: alpha, set: {events: {ringsize: 5}}}", "did you mean `ringSize`?"),
        ("configure: {node: alpha, set: {events: {ringSize: 0}}}", "ringSize"),
        ("configure: {node: alpha, set: {peers: [bta]}}", "did you mean `beta`?"),
        ("configure: {node: alpha, set: {agents: {x: {taks: 1s}}}}", "did you mean `takes`?"),
        ("configure: {node: alpha, set: {agents: {x: {command: [true]}}}}", "agents are scripted"),
        ("restart: {node: alpha, set: {version: agentx-0.55}}", "`upgrade` changes a node's version"),
        ("repeat: {times: 2, steps: [crash: gamma]}", "unknown node `gamma`"),
    ],
)
def test_invalid_step_is_rejected_with_file_line_and_hint(step, error_message):
    start = "nodes: [alpha, beta]\nsteps:\n- publish: {node: alpha, as: first}\n- {wait: 1, as: pause}\n"
    with pytest.raises(ScenarioError, match=r"^test\.yaml:5: ") as raised:
        load_yaml(f"{start}- {step}\n")
    assert error_message in str(raised.value)


@pytest.mark.parametrize(
    ("top_level_yaml", "error_message"),
    [
        ("nodse: [a]", "did you mean `nodes`?"),
        ("nodes: 101", "1 to 100 nodes, got 101"),
        ("nodes: [a, a]", "listed twice"),
        ("nodes: [a, random]", "cannot be a node name"),
        ("nodes: {a: {verison: feedmesh}}", "did you mean `version`?"),
        ("nodes: {a: {peers: [a]}}", "cannot follow itself"),
        ("nodes: {a: agentx-0.55}", "expected a mapping"),
        ("defaults: {event: {}}\nnodes: 1", "did you mean `events`?"),
        ("seed: 99999999999999999999\nnodes: 1", "expected a whole number <="),
        ("judge: [n3]\nnodes: 2", "unknown node `n3`"),
        ("violates: [no-silent-los]\nnodes: 2", "did you mean `no-silent-loss`?"),
    ],
)
def test_invalid_top_level_key_is_rejected_with_file_line_and_hint(top_level_yaml, error_message):
    with pytest.raises(ScenarioError, match=r"^test\.yaml:2: ") as raised:
        load_yaml(f"steps: []\n{top_level_yaml}\n")
    assert error_message in str(raised.value)


@pytest.mark.parametrize(
    ("step", "error_message"),
    [
        ({"publish": {"node": "all", "count": 500_001}}, "1,000,002 events; the limit is 1,000,000"),
        (
            {"repeat": {"times": 1001, "steps": [{"publish": {"node": "n1", "count": 1000}}]}},
            "1,001,000 events",
        ),
        ({"repeat": {"times": 10**12, "steps": []}}, "steps; the limit is"),
    ],
)
def test_scenario_over_limit_is_rejected_without_unrolling(step, error_message):
    with pytest.raises(ScenarioError, match=error_message):
        load_scenario({"nodes": 2, "steps": [step]})


def test_file_over_one_mebibyte_is_rejected(tmp_path):
    (tmp_path / "big.yaml").write_text("#" * 2**20 + "\nnodes: 1\nsteps: []")
    with pytest.raises(ScenarioError, match="limit of 1 MiB"):
        load_scenario(tmp_path / "big.yaml")


def test_bundled_scenario_is_found_by_name_and_closest_name_is_suggested():
    assert load_scenario("catch-up").name == "Catch-up after a partition"
    with pytest.raises(ScenarioError, match="did you mean `catch-up`"):
        load_scenario("catchup")


def test_a_node_follows_all_the_others_unless_it_lists_its_peers():
    scenario = load_yaml(
        "{nodes: {a: , b: {peers: [c]}, c: {mesh: {peers: [{name: a, token: t}]}}}, steps: []}"
    )
    followed = {node: build_setup(scenario, node).settings.mesh.peers for node in "abc"}
    assert [(peer.name, peer.url) for peer in followed["a"]] == [("b", "http://b"), ("c", "http://c")]
    assert [peer.name for peer in followed["b"]] == ["c"]
    assert [(peer.name, peer.token) for peer in followed["c"]] == [("a", "t")]


def test_scenario_cannot_override_peer_url():
    scenario = load_yaml(
        "{nodes: {a: {mesh: {peers: [{name: b, url: 'http://x.invalid'}]}}, b: }, steps: []}"
    )
    assert build_setup(scenario, "a").settings.mesh.peers[0].url == "http://b"


def test_a_nodes_settings_merge_over_the_defaults():
    scenario = load_yaml("""
        defaults: {version: agentx-0.54, mesh: {feed: {heartbeat: 5, skipTypes: [x]}}}
        nodes: {a: {mesh: {feed: {skipTypes: [y]}}}}
        steps: []
    """)
    setup = build_setup(scenario, "a")
    feed = setup.settings.mesh.feed
    assert (setup.version, feed.heartbeat_s, feed.skip_types) == ("agentx-0.54", 5, ("y",))


def test_subject_replaces_each_feedmesh_node_and_is_checked():
    scenario = load_yaml("""
        nodes: {a: , b: {version: agentx-0.50}, c: {version: agentx-0.55}}
        steps: [upgrade: {node: b, to: feedmesh}]
    """)
    swapped = substitute_subject(scenario, "agentx-0.55")
    assert swapped.nodes["a"] == NodeSpec("agentx-0.55")
    assert swapped.steps == (steps.Upgrade(node="b", to="agentx-0.55"),)
    assert swapped.judge == ("a", "b")
