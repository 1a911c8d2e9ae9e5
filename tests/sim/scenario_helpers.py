"""Helpers that load and run a scenario from inline YAML."""

import textwrap

from feedmesh.sim.run import simulate
from feedmesh.sim.scenario.load import parse_scenario


def load_yaml(text):
    return parse_scenario(textwrap.dedent(text).lstrip("\n").encode(), "test.yaml")


def run_yaml(text, **options):
    return simulate(load_yaml(text), **options)


def run_passing(text, **options):
    """Run the scenario `text`, assert that it passes, and return the result."""
    result = run_yaml(text, **options)
    result.raise_for_failure()
    return result


def get_records(result, record_type):
    return [record for record in result.trace if isinstance(record, record_type)]
