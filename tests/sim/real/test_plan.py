"""Which scenarios `--real` rejects, and how a scenario is adapted to a command node. No process starts."""

import pytest
from click.testing import CliRunner

from feedmesh.cli import main
from feedmesh.sim.real.adapt import (
    compute_constant_speed,
    convert_status_to_announce,
    extend_timeouts,
    scale_retry_after,
)
from feedmesh.sim.real.features import Feature
from feedmesh.sim.real.optional_steps import PROTOCOL_SCENARIOS, find_optional_steps
from feedmesh.sim.real.plan import apply_subject_file, find_unsupported_reason, get_command_nodes
from feedmesh.sim.real.run import run_real
from feedmesh.sim.scenario import ScenarioError, load_scenario
from feedmesh.sim.scenario.library import list_bundled

COMMAND_NODE = {"command": ["their-node", "{config}"]}


@pytest.fixture(autouse=True)
def _forbid_open_world(monkeypatch):
    monkeypatch.setattr(
        "feedmesh.sim.real.run.open_world", lambda *_, **__: pytest.fail("open_world must not be called")
    )
    monkeypatch.setattr("feedmesh.sim.real.features._probe_command", lambda _: frozenset())


def test_unsupported_step_is_rejected_with_file_and_line_before_any_scenario_starts(tmp_path):
    file = tmp_path / "late.yaml"
    step = "startReader: {node: a, websocket: true}"
    file.write_text(f"nodes: [a]\nsteps:\n  - repeat:\n      times: 2\n      steps:\n        - {step}")
    result = CliRunner().invoke(main, ["sim", "run", "--real", "catch-up", str(file)])
    assert result.exit_code == 2
    assert f"{file}:6: `startReader` is not supported with --real" in result.stderr


def test_bundled_scenarios_without_limits_support_real_processes():
    paths = [path for path in list_bundled().values() if path.parent.name != "limits"]
    assert [path.stem for path in paths if find_unsupported_reason(load_scenario(path))] == []


def test_command_node_requires_allow_commands():
    scenario = load_scenario({"nodes": {"a": COMMAND_NODE}})
    with pytest.raises(ScenarioError, match=r"would run `their-node \{config\}`; add --allow-commands"):
        run_real(scenario)
    assert find_unsupported_reason(scenario, allow_commands=True) is None


@pytest.mark.parametrize(
    ("node", "steps", "reason"),
    [
        ({"agents": {"coder": {}}}, [{"send": {"node": "a", "agent": "coder"}}], "`send` is not supported"),
        ({"agents": {"coder": {"steps": 1}}}, [], "does not serve /events/publish"),
        ({"agents": {"coder": {"subscriptions": [{}]}}}, [], "does not serve /agents/"),
        ({"events": {"history": True}}, [], "does not serve /events/history"),
        ({}, [{"request": {"node": "a", "path": "/events/history", "as": "page"}}], "/events/history"),
        ({}, [{"skew": {"node": "a", "by": "1h"}}], "cannot set a command node's clock"),
        ({}, [{"publish": {"node": "all", "type": "detail"}}], "`publish` is not supported"),
        ({}, [{"announce": "a"}, {"expect": {"node": "a", "kind": "status"}}], "`expect` is not supported"),
    ],
)
def test_unsupported_steps_and_settings_are_rejected_for_command_node(node, steps, reason):
    assert reason in find_unsupported_reason(
        load_scenario({"nodes": {"a": COMMAND_NODE | node}, "steps": steps}), allow_commands=True
    )
    assert find_unsupported_reason(load_scenario({"nodes": {"a": node}, "steps": steps})) is None


@pytest.fixture
def subject_path(tmp_path):
    (path := tmp_path / "port.yaml").write_text("command: [port]")
    return path


def test_feed_and_forwarding_lessons_need_only_publish_and_tasks_unless_a_disk_fails(subject_path):
    features = frozenset({Feature.PUBLISH, Feature.TASKS})
    reasons = [
        find_unsupported_reason(
            apply_subject_file(load_scenario(path), subject_path), allow_commands=True, features=features
        )
        for name, path in list_bundled().items()
        if path.parent.name in ("feed", "agentx", "versions") or name.startswith("forward-")
    ]
    assert [reason for reason in reasons if reason and "`diskFault`" not in reason] == []


def test_retry_after_is_converted_to_real_seconds_for_a_command_node():
    proxies = [
        {"proxy": {"from": a, "to": b, "status": 503, "headers": {"retry-after": "10"}}}
        for a, b in ("ab", "ba")
    ]
    scenario = scale_retry_after(load_scenario({"nodes": {"a": COMMAND_NODE, "b": {}}, "steps": proxies}), 5)
    assert [step.headers["retry-after"] for step in scenario.steps] == ["2", "10"]


def test_scenario_that_depends_on_task_duration_is_rejected_for_echo_agents():
    steps = [
        {"send": {"node": "a", "agent": "coder"}},
        {"expect": {"node": "a", "type": "task:completed", "count": 0, "for": "5s"}},
    ]
    scenario = load_scenario(
        {"nodes": {"a": COMMAND_NODE | {"agents": {"coder": {"takes": "10s"}}}}, "steps": steps}
    )
    assert "only echo agents" in find_unsupported_reason(
        scenario, allow_commands=True, features=frozenset(Feature)
    )


def test_only_diagnostics_in_bundled_scenarios_are_optional(subject_path, tmp_path):
    bundled = apply_subject_file(load_scenario("rejected-cursor"), subject_path)
    [(index,)] = find_optional_steps(bundled, frozenset({Feature.RESUME}))
    assert bundled.steps[index].path == "/metrics"
    (copy := tmp_path / "copy.yaml").write_text(bundled.source.text)
    assert not find_optional_steps(apply_subject_file(load_scenario(copy), subject_path), frozenset())


def test_assertions_of_an_unlisted_bundled_scenario_are_optional_only_for_a_port(subject_path):
    assert list_bundled().keys() >= PROTOCOL_SCENARIOS
    scenario = load_scenario("probe-on-feed-up")
    assert not find_optional_steps(scenario, frozenset())
    [(position, reason)] = find_optional_steps(
        apply_subject_file(scenario, subject_path), frozenset()
    ).items()
    assert scenario.steps[position[0]].type == "recovered"
    assert "than the protocol requires" in reason


@pytest.mark.parametrize(("name", "is_optional"), [("catch-up", True), ("agentx-peer", False)])
def test_port_that_cannot_resume_is_bound_only_by_scenarios_with_agentx_peers(
    subject_path, name, is_optional
):
    scenario = apply_subject_file(load_scenario(name), subject_path)
    assert bool(find_optional_steps(scenario, frozenset())) == is_optional


def test_node_with_both_command_and_model_version_is_rejected():
    scenario = load_scenario({"nodes": {"a": COMMAND_NODE | {"version": "agentx-0.55"}}})
    assert "both a `command` and a model's `version`" in find_unsupported_reason(
        scenario, allow_commands=True
    )


def test_too_many_nodes_are_rejected():
    assert "at most 20 nodes" in find_unsupported_reason(load_scenario({"nodes": 21}))


def test_subject_replaces_feedmesh_nodes_and_scenario_settings_take_precedence(tmp_path):
    file = tmp_path / "port.yaml"
    file.write_text('command: [port, "{config}"]\nevents: {ringSize: 7}')
    old = {"version": "agentx-0.54"}
    nodes = {"a": {}, "b": {"events": {"ringSize": 3}}, "later": old, "never": old}
    scenario = apply_subject_file(
        load_scenario({"nodes": nodes, "steps": [{"upgrade": {"node": "later"}}]}), file
    )
    assert [node for node, spec in scenario.nodes.items() if spec.command] == ["a", "b", "later"]
    assert [scenario.nodes[node].settings["events"]["ringSize"] for node in "ab"] == [7, 3]


@pytest.mark.parametrize(("nodes", "expected"), [(["a", "b"], ["b"]), (["a"], ["a"])])
def test_subject_replaces_a_skewed_node_only_if_there_is_no_other(subject_path, nodes, expected):
    scenario = load_scenario({"nodes": nodes, "steps": [{"skew": {"node": "a", "by": "1h"}}]})
    assert get_command_nodes(apply_subject_file(scenario, subject_path)) == expected


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("", "a subject needs a command"),
        ("comand: [port]", "port.yaml:1.*command"),
        ("command: port {config}", "port.yaml:1.*list"),
        ("command: [port]\nevents: {ringSise: 1}", "port.yaml:2.*ringSize"),
        ("command: [port]\nversion: agentx-0.55", "port.yaml:2.*only in the scenario"),
    ],
)
def test_invalid_subject_file_error_names_the_problem(tmp_path, text, error):
    (tmp_path / "port.yaml").write_text(text)
    with pytest.raises(ScenarioError, match=error):
        apply_subject_file(load_scenario({"nodes": ["a"]}), tmp_path / "port.yaml")


def test_status_events_become_announcements_and_only_within_is_extended():
    expects = [{"expect": {"node": "a", "kind": "status", limit: 1}} for limit in ("within", "for")]
    scenario = load_scenario(
        {"nodes": ["a"], "steps": [{"publish": "a"}, {"repeat": {"times": 1, "steps": expects}}]}
    )
    publish, repeat = extend_timeouts(convert_status_to_announce(scenario), 5).steps
    assert (publish.kind, publish.type) == ("announce", "announce")
    assert [(s.kind, s.within_s, s.for_s) for s in repeat.steps] == [
        ("announce", 6, None),
        ("announce", None, 1),
    ]


def test_constant_speed_is_reduced_for_subsecond_intervals():
    flapping = {"nodes": ["a", "b"], "steps": [{"proxy": {"from": "a", "to": "b", "closeAfter": "50ms"}}]}
    sources = ("catch-up", "agentx-peer", flapping)
    assert [compute_constant_speed(load_scenario(source)) for source in sources] == [10, 2.5, 1]
