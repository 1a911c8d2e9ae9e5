"""What a campaign tests: a version of the node, a port, or the user's app."""

from dataclasses import dataclass
from pathlib import Path

from hypothesis import strategies as st

from feedmesh.actors.host.app_file import AppFile
from feedmesh.sim.fuzz.strategy import scenarios
from feedmesh.sim.fuzz.workload import build_app_meshes
from feedmesh.sim.result import Result
from feedmesh.sim.run import simulate_app_file
from feedmesh.sim.scenario import Scenario
from feedmesh.sim.scenario.steps import Version
from feedmesh.sim.scenario.types import FEEDMESH
lazy from feedmesh.sim.fuzz.port import Port


@dataclass(frozen=True, slots=True)
class FuzzTarget:
    """Generates and runs the examples of one campaign. It can be pickled for a worker process."""

    subject: Version = FEEDMESH
    app_file: AppFile | None = None
    base: Scenario | None = None
    faults: tuple[str, ...] | None = None  # the permitted fault kinds; by default, as in `scenarios`
    port: Port | None = None

    @property
    def name(self) -> str:
        if self.port:
            return self.port.path.name
        return self.app_file.path.name if self.app_file else self.subject

    @property
    def app_path(self) -> Path | None:
        return self.app_file.path if self.app_file else None

    def build_strategy(self) -> st.SearchStrategy[Scenario]:
        if self.app_file is None:
            return scenarios(base=self.base, subject=self.subject, faults=self.faults)
        return st.one_of(
            [
                scenarios(base=base, faults=self.faults, workload_strategy=self.app_file.workload_strategy)
                for base in ([self.base] if self.base else build_app_meshes(self.app_file.agents))
            ]
        )

    def run_example(self, scenario: Scenario) -> Result:
        if self.port:
            return self.port.run_until_conclusive(scenario)
        return simulate_app_file(scenario, self.app_file)
