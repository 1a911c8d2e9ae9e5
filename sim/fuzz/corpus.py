"""A directory of interesting examples, which later campaigns run before they generate new ones.

An example is interesting if it fails, or if it reaches a pair of coverage points that no stored example
reaches. Each file is named by its content, so that the directories of parallel jobs merge by copying.
"""

import hashlib
import random
import re
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from itertools import combinations_with_replacement
from pathlib import Path

from feedmesh.sim.fuzz.target import FuzzTarget
from feedmesh.sim.scenario import Scenario, dump_scenario, load_scenario

type CoveragePairs = set[tuple[str, str]]

_WORKLOAD_COMMENT = "# workload step indexes:"


def get_coverage_pairs(coverage_points: Iterable[str]) -> CoveragePairs:
    return set(combinations_with_replacement(sorted(set(coverage_points)), 2))


class Corpus:
    """The files in `directory` that belong to one subject, or to an app."""

    def __init__(self, directory: Path, target: FuzzTarget) -> None:
        self.directory = directory
        # An example for one subject can fail on another with no bug, so each ignores the others' files.
        self._prefix = "app" if target.app_file else "port" if target.port else target.subject

    def list_files(self, seed: int) -> list[Path]:
        """Return the past failures, and then the other files in an order that `seed` determines."""
        failures, others = (
            sorted(self.directory.glob(f"{self._prefix}-{category}-*.yaml"))
            for category in ("failure", "coverage")
        )
        random.Random(seed).shuffle(others)
        return [*failures, *others]

    def add_example(self, scenario: Scenario, *, is_failure: bool) -> None:
        """Write `scenario` atomically, since another campaign may be reading. Raises `OSError`."""
        indexes = [str(index) for index, step in enumerate(scenario.steps) if step in scenario.workload_steps]
        comment = f"{_WORKLOAD_COMMENT} {' '.join(indexes)}\n" if indexes else ""
        content = (comment + dump_scenario(scenario)).encode()
        category, digest = "failure" if is_failure else "coverage", hashlib.sha256(content).hexdigest()[:12]
        self.directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.directory) as temporary_directory:
            temporary_path = Path(temporary_directory, "example")
            temporary_path.write_bytes(content)
            temporary_path.replace(self.directory / f"{self._prefix}-{category}-{digest}.yaml")


def load_example(path: Path) -> Scenario:
    """Load a file that `Corpus.add_example` wrote. Raises `ScenarioError`."""
    scenario = load_scenario(path)
    assert scenario.source
    match = re.match(rf"{_WORKLOAD_COMMENT}([ 0-9]*)", scenario.source.text)
    indexes = match[1].split() if match else []
    workload_steps = tuple(step for index, step in enumerate(scenario.steps) if str(index) in indexes)
    return replace(scenario, workload_steps=workload_steps, source=None)
