"""The mutation benchmark must report both a detected mutant and a survivor correctly."""

import subprocess
import sys
from pathlib import Path

# It forks, which is unsafe in a test process that has threads.
SCRIPT = """
from pathlib import Path
from benchmarks.mutation import is_detected, profile_runs
from benchmarks.mutation_operators import list_mutants
from feedmesh.sim.scenario import load_scenario

path = Path("actors/ring.py").resolve()
runs = profile_runs([load_scenario("catch-up")], [path])
for statement in ("self.own.extend(", "self.own.resize("):
    print([is_detected(it, runs) for it in list_mutants(path) if statement in str(it)])
"""


def test_executed_mutant_is_detected_and_unexecuted_mutant_survives():
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=Path(__file__).parents[1], text=True)
    assert output.split() == ["[True]", "[False]"]
