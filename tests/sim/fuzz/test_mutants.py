"""Tests that each mutant is detected by its stored scenario."""

import pytest

from feedmesh.sim.checks import GUARANTEES
from tests.sim.fuzz.counterexamples import DIRECTORY, get_path, is_detected_by_stored_scenario
from tests.sim.fuzz.mutants import MUTANTS

UPDATE_HINT = "run `python -m tests.sim.fuzz.counterexamples`"


def test_each_guarantee_has_a_mutant():
    assert {mutant.guarantee for mutant in MUTANTS.values()} == set(GUARANTEES)


def test_each_stored_scenario_belongs_to_a_mutant():
    assert set(DIRECTORY.iterdir()) <= set(map(get_path, MUTANTS))


@pytest.mark.parametrize("name", MUTANTS)
def test_stored_scenario_fails_with_mutant_and_passes_without_it(name):
    assert is_detected_by_stored_scenario(name), UPDATE_HINT
