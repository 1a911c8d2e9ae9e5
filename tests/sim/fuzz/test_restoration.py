"""Every generated fault ends before the mesh converges."""

from functools import cache

from hypothesis import given, settings

import feedmesh
from feedmesh.sim.trace import records

BASE = feedmesh.load_scenario(
    {"nodes": ["a", "b"], "steps": [{"configure": {"node": "b", "set": {"events": {"ringSize": 7}}}}]}
)


def get_final_state(result):
    state = {}
    for record in result.trace:
        if isinstance(record, records.Booted):
            state[record.node, "version"] = record.version
        if isinstance(record, records.Skewed):
            state[record.node, "offset"] = state.get((record.node, "offset"), 0) + record.by_s
    return {key: value for key, value in state.items() if value}


def run_and_read_settings(scenario):
    nodes = {}

    def make_app(name):
        async def app(node):
            nodes[name] = node

        return app

    result = feedmesh.simulate(scenario, apps={name: make_app(name) for name in scenario.nodes})
    result.raise_for_failure()
    return get_final_state(result), {name: node.settings for name, node in nodes.items()}


@cache
def get_base_settings():
    return run_and_read_settings(BASE)


@settings(max_examples=25)
@given(feedmesh.scenarios(base=BASE, faults=["configure", "rename", "upgrade", "skew"]))
def test_nodes_end_with_settings_version_and_clock_of_base_scenario(scenario):
    assert run_and_read_settings(scenario) == get_base_settings()
