"""Tests of the `feedmesh.scenarios` hypothesis strategy."""

from itertools import islice

import pytest
import trio
from hypothesis import Phase, given, settings

import feedmesh
from feedmesh.sim.fuzz.faults import FAULTS
from feedmesh.sim.fuzz.preconditions import enforce_preconditions
from feedmesh.sim.fuzz.restoration import build_initial_settings
from feedmesh.sim.fuzz.search import generate_examples
from feedmesh.sim.scenario import ScenarioError, dump_scenario, steps, walk_steps
from feedmesh.sim.scenario.load import parse_scenario


def test_every_scenario_can_be_written_as_yaml_and_read_back():
    for scenario in islice(generate_examples("yaml"), 27):
        assert parse_scenario(dump_scenario(scenario).encode(), "fuzzed") == scenario


def test_same_seed_repeats_examples_and_different_seeds_do_not_overlap():
    one, again, other = ([dump_scenario(it) for it in islice(generate_examples(seed), 18)] for seed in "aab")
    assert one == again
    assert len({*one, *other}) == 36


def test_each_example_uses_few_fault_kinds_and_all_step_types_occur():
    verbs = [{step.verb for step in scenario.steps} for scenario in islice(generate_examples("swarm"), 120)]
    assert set().union(*verbs) == set(steps.VERBS) - {"expect", "repeat"}
    assert sum(len(example_verbs & set(FAULTS)) <= 4 for example_verbs in verbs) > 100


def test_non_default_subject_is_checked_and_never_upgraded():
    for scenario in islice(generate_examples("subject", "agentx-0.55"), 18):
        assert {scenario.nodes[node].version for node in scenario.judge} == {"agentx-0.55"}
        assert not any(isinstance(step, steps.Upgrade) for step in scenario.steps)


BASE = feedmesh.load_scenario(
    {
        "nodes": {"a": {"agents": {"coder": {}}}, "b": {"agents": {"tester": {}}}},
        "steps": [
            {"send": {"node": "b", "peer": "a", "agent": "coder", "message": "from the base"}},
            {"repeat": {"times": 2, "steps": [{"announce": "b"}, {"expect": {"node": "a", "count": 0}}]}},
            {"crash": "random"},
        ],
    }
)


async def coder(task):
    await trio.sleep(1)
    return task.message.upper()


async def app(node):
    node.bus.publish(kind="status", type="app", summary="app started")


@settings(max_examples=15)
@given(feedmesh.scenarios(base=BASE))
def test_user_code_runs_with_faults_interleaved_in_base_steps(scenario):
    assert scenario.nodes == BASE.nodes
    retained = [
        step for _, step in walk_steps(scenario.steps) if isinstance(step, steps.Repeat | steps.Expect)
    ]
    assert [step.verb for step in retained] == ["repeat"]
    assert scenario.steps.index(BASE.steps[0]) < scenario.steps.index(retained[0])
    result = feedmesh.simulate(scenario, agents={"a": {"coder": coder}}, apps={"a": app})
    result.raise_for_failure()
    assert result.events("a", type="app")


def test_hypothesis_finds_and_shrinks_failure_of_user_assertion():
    failing = []

    @settings(max_examples=50, phases=[Phase.generate, Phase.shrink])
    @given(feedmesh.scenarios(base=feedmesh.load_scenario({"nodes": ["a", "b"]}), faults=["crash"]))
    def assert_no_crash_step(scenario):
        if any(isinstance(step, steps.Crash) for step in scenario.steps):
            failing.append(scenario)
            raise AssertionError

    with pytest.raises(AssertionError) as raised:
        assert_no_crash_step()
    assert len(failing[-1].steps) <= 6
    assert "  - crash: a" in "\n".join(raised.value.__notes__)


@settings(max_examples=5)
@given(feedmesh.scenarios(base=feedmesh.load_scenario({"nodes": ["alone"]})))
def test_a_base_may_have_a_single_node(scenario):
    feedmesh.simulate(scenario).raise_for_failure()


def test_crash_is_dropped_while_a_slow_disk_may_delay_a_background_publish():
    slow_disk = {"diskFault": {"node": "a", "latency": "1s"}}
    publish = {"publish": {"node": "a", "count": 12, "every": "2ms", "background": True}}
    for first_step, expected_count in ((slow_disk, 3), ({"wait": "1s"}, 4)):
        step_list = [first_step, publish, {"wait": "2s"}, {"crash": "a"}]
        scenario = feedmesh.load_scenario({"nodes": ["a"], "steps": step_list})
        allowed_steps = enforce_preconditions(scenario, build_initial_settings(scenario), scenario.steps)
        assert tuple(allowed_steps) == scenario.steps[:expected_count]


def test_invalid_arguments_raise_descriptive_errors():
    with pytest.raises(ScenarioError, match="partition"):
        feedmesh.scenarios(faults=["partitoin"])
    with pytest.raises(TypeError, match=r"such as \['crash'\]"):
        feedmesh.scenarios(faults="crash")
    with pytest.raises(TypeError, match="load_scenario"):
        feedmesh.scenarios(base={"nodes": ["a"]})
