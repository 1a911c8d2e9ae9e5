"""The scenario format.

types.py, steps.py  the `Scenario` type and the step types
node_limits.py      the `limits` key
extra_fault.py      the `extraFault` key
load.py             parses YAML or a dict into a `Scenario`
references.py       validates the names and limits of a whole scenario
limits.py           the limits on the length of a run
dump.py             serializes a `Scenario` to YAML
scalars.py          parses and serializes latencies and signed durations
setup.py            builds the settings that each node boots with
subject.py          substitutes another version for feedmesh
library.py          finds the bundled scenarios
schema.py           generates the JSON Schema of the format, for editors
"""

from feedmesh.sim.scenario.dump import dump_scenario, ensure_source
from feedmesh.sim.scenario.load import load_scenario
from feedmesh.sim.scenario.subject import substitute_subject
from feedmesh.sim.scenario.types import (
    FEEDMESH,
    NodeSpec,
    Scenario,
    ScenarioError,
    Source,
    StepPosition,
    map_steps,
    walk_steps,
)

__all__ = [
    "FEEDMESH",
    "NodeSpec",
    "Scenario",
    "ScenarioError",
    "Source",
    "StepPosition",
    "dump_scenario",
    "ensure_source",
    "load_scenario",
    "map_steps",
    "substitute_subject",
    "walk_steps",
]
