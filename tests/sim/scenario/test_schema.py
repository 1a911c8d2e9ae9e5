"""Tests of the JSON Schema of the scenario format."""

import pytest
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML

from feedmesh.sim.scenario.library import STARTER, list_bundled
from feedmesh.sim.scenario.schema import build_scenario_schema

VALIDATOR = Draft202012Validator(build_scenario_schema())


def test_schema_is_valid_and_accepts_every_bundled_scenario():
    Draft202012Validator.check_schema(VALIDATOR.schema)
    for path in (STARTER, *list_bundled().values()):
        VALIDATOR.validate(YAML(typ="safe").load(path))


@pytest.mark.parametrize(
    "invalid_fields",
    [
        {"steps": [{"pubish": "a"}]},
        {"steps": [{"publish": {"node": "a", "cuont": 1}}]},
        {"steps": [{"wait": "1:30"}]},
        {"steps": [{"wait": 1, "heal": "all"}]},
        {"steps": [{"repeat": {"times": 2, "steps": [{"cut": {"from": "a"}}]}}]},
        {"nodes": {"a": {"version": "agentx-1"}}},
        {"defaults": {"events": {"ringSize": 0}}},
        {"violates": ["nothing"]},
    ],
)
def test_schema_rejects_invalid_scenarios(invalid_fields):
    valid_scenario = {"nodes": ["a"], "steps": []}
    assert VALIDATOR.is_valid(valid_scenario)
    assert not VALIDATOR.is_valid(valid_scenario | invalid_fields)
