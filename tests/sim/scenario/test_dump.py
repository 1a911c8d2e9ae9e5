"""Tests of serializing a scenario to YAML."""

from hypothesis import given
from hypothesis import strategies as st

from feedmesh.actors.settings import Seconds
from feedmesh.sim.scenario import NodeSpec, Scenario, dump_scenario, ensure_source, steps
from feedmesh.sim.scenario.load import parse_scenario
from tests.sim.scenario_helpers import load_yaml

COMPACT_YAML = """\
name: short
seed: 7
defaults: {events: {ringSize: 10}}
network: {latency: 5ms..20ms}
nodes:
  a:
  b: {version: agentx-0.55, agents: {coder: {takes: 2s}}}
violates: {b: [once]}
steps:
  - partition: [[a], [b]]
  - wait: 1m30s
  - repeat:
      times: 2
      steps:
        - skew: {node: a, by: -1h, as: back}
        - crash: b
  - heal: all
  - heal: {from: a}
  - expect: {node: a, type: "feed:*", count: 0, for: 250ms}
"""


def test_dump_uses_compact_yaml():
    assert dump_scenario(load_yaml(COMPACT_YAML)) == COMPACT_YAML


def test_scenario_built_in_python_gets_source_with_step_line_numbers():
    loaded = load_yaml(COMPACT_YAML)
    built = ensure_source(Scenario(**vars(loaded) | {"source": None}))
    assert (built.source.text, built.source.lines) == (COMPACT_YAML, loaded.source.lines)


edge_case_text = st.text() | st.sampled_from(
    ["no", "1e3", "007", "1:30", "a: b", "~", "#", "*a", "5s", "-", "x " * 80]
)


@given(text=edge_case_text, seconds=st.floats(0, 1e6), number=st.integers() | st.floats(-1e30, 1e30))
def test_any_text_and_number_round_trip(text, seconds, number):
    request = steps.Request(node="a", path="/", body={"text": text, text: [number, None, True]})
    step_list = (steps.Publish(node="a", summary=text, every_s=Seconds(seconds)), request)
    scenario = Scenario(about=text.strip(), nodes={"a": NodeSpec()}, steps=step_list)
    assert parse_scenario(dump_scenario(scenario).encode(), "test.yaml") == scenario
