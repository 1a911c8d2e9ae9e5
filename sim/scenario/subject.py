"""Substitutes another implementation for feedmesh in a scenario, as `--subject` does."""

from dataclasses import replace

from msgspec.structs import replace as replace_fields

from feedmesh.sim.scenario.steps import ALL, RANDOM, Step, Upgrade, Version
from feedmesh.sim.scenario.types import FEEDMESH, Scenario, map_steps, walk_steps


def substitute_subject(scenario: Scenario, version: Version) -> Scenario:
    """Return `scenario` with `version` wherever it has feedmesh. The affected nodes are added to `judge`."""
    if version == FEEDMESH:
        return scenario
    upgraded = [s.node for _, s in walk_steps(scenario.steps) if isinstance(s, Upgrade) and s.to == FEEDMESH]
    checked_nodes = tuple(
        name
        for name, spec in scenario.nodes.items()
        if spec.version == FEEDMESH
        or name in (scenario.judge or ())
        or any(node in (name, ALL, RANDOM) for node in upgraded)
    )
    nodes = {
        name: replace(spec, version=version) if spec.version == FEEDMESH else spec
        for name, spec in scenario.nodes.items()
    }

    def substitute_upgrade(step: Step) -> Step:
        return replace_fields(step, to=version) if isinstance(step, Upgrade) and step.to == FEEDMESH else step

    return replace(
        scenario, nodes=nodes, steps=map_steps(scenario.steps, substitute_upgrade), judge=checked_nodes
    )
