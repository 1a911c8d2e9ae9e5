"""Tests of the bundled scenarios."""

import pytest

from feedmesh.sim.run import simulate
from feedmesh.sim.scenario import dump_scenario, load_scenario, substitute_subject, walk_steps
from feedmesh.sim.scenario.library import STARTER, list_bundled, list_scenario_files
from feedmesh.sim.scenario.load import parse_scenario
from feedmesh.sim.scenario.steps import VERBS

SCENARIOS = {name: load_scenario(path) for name, path in list_bundled().items()}
FAULT_SCENARIOS = [name for name in SCENARIOS if name.startswith("fault-")]


@pytest.mark.parametrize("name", SCENARIOS)
def test_bundled_scenario_has_description_round_trips_and_passes(name):
    scenario = SCENARIOS[name]
    assert scenario.about
    assert parse_scenario(dump_scenario(scenario).encode(), name) == scenario
    for seed in (scenario.seed, 2):
        simulate(scenario, seed=seed).raise_for_failure()


def test_starter_scenario_passes():
    simulate(STARTER).raise_for_failure()


def test_bundled_names_are_unique_and_every_step_type_is_used():
    assert len(list_scenario_files(list_bundled()["catch-up"].parents[1])) == len(SCENARIOS)
    assert {step.verb for scenario in SCENARIOS.values() for _, step in walk_steps(scenario.steps)} == set(
        VERBS
    )


def test_each_of_ten_agentx_faults_has_a_scenario():
    assert [int(name.split("-")[1]) for name in FAULT_SCENARIOS] == list(range(1, 11))


@pytest.mark.parametrize("name", FAULT_SCENARIOS)
def test_fault_scenario_fails_when_agentx_model_replaces_feedmesh(name):
    scenario = SCENARIOS[name]
    result = simulate(substitute_subject(scenario, "agentx-0.55"))
    assert {failure.node for failure in result.failed_expectations} == {"feedmesh"}
    violated = {violation.guarantee for violation in result.violations if violation.node == "feedmesh"}
    assert violated >= set(scenario.violates["agentx"])
