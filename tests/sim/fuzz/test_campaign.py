"""Tests of fuzzing campaigns, coverage points and shrinking."""

from itertools import islice
from unittest import mock

from feedmesh.sim.fuzz.campaign import Campaign, CampaignConfig
from feedmesh.sim.fuzz.coverage import COVERAGE_POINTS, get_reached_coverage_points
from feedmesh.sim.fuzz.search import ERROR, generate_examples, get_violated_guarantees, shrink_failure
from feedmesh.sim.fuzz.target import FuzzTarget
from feedmesh.sim.run import simulate
from feedmesh.sim.scenario import dump_scenario, load_scenario
from tests.sim.fuzz.mutants import MUTANTS

# These examples reach every coverage point, so they run first. After a change to the generator, the test needs
# hundreds of the others instead. With `pytest -s` it prints the indexes to put here.
COVERING_INDEXES = (53, 63, 75, 103, 113, 158, 166, 179, 189, 241, 245, 252, 262, 273, 283, 307)


def iter_examples_with_covering_ones_first():
    first_examples = list(islice(generate_examples("situations"), max(COVERING_INDEXES) + 1))
    yield from ((index, first_examples[index]) for index in COVERING_INDEXES)
    yield from enumerate(islice(generate_examples("situations"), 600))


def test_feedmesh_passes_examples_that_reach_every_coverage_point():
    unreached = set(COVERAGE_POINTS)
    for index, scenario in iter_examples_with_covering_ones_first():
        result = simulate(scenario)
        assert result.passed, dump_scenario(scenario)
        if new_points := unreached.intersection(get_reached_coverage_points(result.check_result.context)):
            print(index, end=", ")
            unreached -= new_points
        if not unreached:
            break
    assert not unreached


def test_fault_free_run_reaches_no_coverage_point():
    result = simulate({"nodes": ["a", "b"], "steps": [{"publish": "all"}, {"wait": "2m"}]})
    assert get_reached_coverage_points(result.check_result.context) == []


def test_shrinking_leaves_only_what_the_failure_needs():
    node_settings = {"events": {"ringSize": 5}, "agents": {"coder": {}}}
    original = load_scenario(
        {
            "seed": 7,
            "nodes": {"a": node_settings, "b": node_settings, "c": {"version": "agentx-0.55"}},
            "steps": [
                {"send": {"node": "a", "agent": "coder", "peer": "b"}},
                {"skew": {"node": "c", "by": "1h"}},
                {"wait": 3.7},
                {"cut": {"from": "a", "to": "b", "mode": "reset"}},
                {"announce": "c"},
                {"publish": {"node": "b", "count": 41, "summary": "many"}},
                {"heal": "all"},
                {"wait": 12},
            ],
        }
    )
    with MUTANTS["drop gap"].apply_patches():
        minimized = shrink_failure(original, "no-silent-loss")
        assert "no-silent-loss" in get_violated_guarantees(simulate(minimized))
    assert list(minimized.nodes) == ["a", "b"]
    assert "agents" not in dump_scenario(minimized)
    assert [step.verb for step in minimized.steps] == ["cut", "publish"]
    assert minimized.steps[1].count <= 6


def test_exception_in_node_is_reported_as_failure():
    with mock.patch("feedmesh.actors.readers.ReaderRegistry.send_heartbeats", side_effect=ZeroDivisionError):
        stats = Campaign(CampaignConfig(seed=1, first=True)).run()
        assert ERROR in get_violated_guarantees(simulate(stats.failures[ERROR].scenario))
    assert stats.failures[ERROR].scenario.steps == ()


def test_campaign_runs_requested_example_count():
    assert Campaign(CampaignConfig(seed=1, examples=3)).run().example_count == 3


def test_stopped_campaign_retains_its_failures():
    campaign = Campaign(CampaignConfig(seed=1, target=FuzzTarget("agentx-0.55"), only=["no-silent-loss"]))
    reported = []
    stats = campaign.run(lambda: campaign.stats.failures and campaign.stop(), reported.append)
    assert reported
    assert {failure.guarantee for failure in reported} == set(stats.failures)
    assert all(
        failure.guarantee in get_violated_guarantees(simulate(failure.scenario)) for failure in reported
    )
