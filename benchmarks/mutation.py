"""Mutation testing: the share of small changes to the node that make a simulation fail.

The runs are the bundled scenarios and the first 200 examples of `sim fuzz --seed 1`. One pass with no mutant
records the lines that each run executes. Each mutant then gets a forked process, which tries the runs that
execute its line, most specific first. A mutant on a line that no run executes is a survivor.

`python -m benchmarks.mutation [--sample N] [--seed N] [FILE]...` prints the result for each mutant.
"""

import argparse
import multiprocessing
import random
import signal
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import count, islice
from pathlib import Path
from types import CodeType

from benchmarks.harness import Measurement
from benchmarks.mutation_operators import Mutant, is_same_file, list_mutants
from feedmesh.sim.fuzz.campaign import BATCH_SIZE
from feedmesh.sim.fuzz.search import generate_examples
from feedmesh.sim.run import simulate
from feedmesh.sim.scenario import Scenario, load_scenario
from feedmesh.sim.scenario.library import list_bundled

SLOW = True
EXAMPLE_COUNT = 200
TARGET_PERCENT = 80

# A run that takes this many times its normal CPU time, plus one second, is in an infinite loop.
_TIMEOUT_FACTOR = 5

_ACTORS_DIRECTORY = Path(__file__).resolve().parents[1] / "actors"
_FILE_PATTERNS = {
    "the feed": ("feed/*.py", "mesh/*follower.py", "mesh/feed_driver.py", "mesh/position_store.py"),
    "the ring": ("ring.py", "events/window.py", "events/evictions.py"),
    "readers": ("readers.py", "work/subscriptions.py"),
    "wakes": ("work/wakes.py",),
    "workflows": ("work/workflows.py", "work/runs.py"),
}


@dataclass(frozen=True, slots=True)
class ProfiledRun:
    scenario: Scenario
    cpu_s: float
    executed_lines: set[tuple[Path, int]]


def collect_measurements() -> Iterator[Measurement]:
    runs = profile_runs(list_scenarios(EXAMPLE_COUNT), _list_files(*_FILE_PATTERNS))
    all_results: list[bool] = []
    for area in _FILE_PATTERNS:
        results = [is_detected(mutant, runs) for path in _list_files(area) for mutant in list_mutants(path)]
        all_results += results
        yield _measure_share(f"in {area}", results)
    yield _measure_share("in all", all_results)


def _measure_share(label: str, results: Sequence[bool]) -> Measurement:
    survivor_percent = 100 * results.count(False) / len(results)
    return Measurement(
        f"survivors of {len(results)} mutants {label}", survivor_percent, "%", 100 - TARGET_PERCENT
    )


def _list_files(*areas: str) -> list[Path]:
    patterns = (pattern for area in areas for pattern in _FILE_PATTERNS[area])
    return [path for pattern in patterns for path in sorted(_ACTORS_DIRECTORY.glob(pattern))]


def list_scenarios(example_count: int) -> list[Scenario]:
    examples = (it for batch in count() for it in islice(generate_examples(f"1/{batch}"), BATCH_SIZE))
    return [*map(load_scenario, list_bundled().values()), *islice(examples, example_count)]


def profile_runs(scenarios: Sequence[Scenario], paths: Sequence[Path]) -> list[ProfiledRun]:
    """Run `scenarios` with no mutant, and record the lines of `paths` that each executes."""
    monitoring, runs = sys.monitoring, []

    @cache
    def find_path(code: CodeType) -> Path | None:
        return next((path for path in paths if is_same_file(code, path)), None)

    def monitor_lines(code: CodeType, _offset: int) -> object:
        if find_path(code):
            monitoring.set_local_events(monitoring.COVERAGE_ID, code, monitoring.events.LINE)
        return monitoring.DISABLE

    def record_line(code: CodeType, line: int) -> object:
        if path := find_path(code):
            executed_lines.add((path, line))
        return monitoring.DISABLE

    monitoring.use_tool_id(monitoring.COVERAGE_ID, "mutation")
    monitoring.register_callback(monitoring.COVERAGE_ID, monitoring.events.PY_START, monitor_lines)
    monitoring.register_callback(monitoring.COVERAGE_ID, monitoring.events.LINE, record_line)
    monitoring.set_events(monitoring.COVERAGE_ID, monitoring.events.PY_START)
    try:
        for scenario in scenarios:
            executed_lines: set[tuple[Path, int]] = set()
            monitoring.restart_events()
            start_time = time.process_time()
            simulate(scenario).raise_for_failure()
            runs.append(ProfiledRun(scenario, time.process_time() - start_time, executed_lines))
    finally:
        monitoring.free_tool_id(monitoring.COVERAGE_ID)
    return runs


def is_detected(mutant: Mutant, runs: Sequence[ProfiledRun]) -> bool:
    """Return whether one of `runs` fails, raises or hangs with `mutant`."""
    lines = {(mutant.path, it) for it in range(mutant.original.lineno, (mutant.original.end_lineno or 0) + 1)}
    relevant_runs = [run for run in runs if not lines.isdisjoint(run.executed_lines)]
    _sort_by_specificity(relevant_runs, mutant)
    process = multiprocessing.get_context("fork").Process(target=_run_mutant, args=(mutant, relevant_runs))
    process.start()
    process.join()
    if process.exitcode == _EXIT_NOT_INSTALLED:
        raise RuntimeError(f"cannot install the mutant {mutant}")
    return process.exitcode != 0


def _sort_by_specificity(runs: list[ProfiledRun], mutant: Mutant) -> None:
    """Put first the fast runs that execute rare lines of the mutant's file, since those test that file."""
    run_counts = Counter(line for run in runs for line in run.executed_lines if line[0] == mutant.path)
    runs.sort(
        key=lambda run: -sum(1 / run_counts[it] for it in run_counts.keys() & run.executed_lines) / run.cpu_s
    )


# The exit status of a `multiprocessing` process with an uncaught exception.
_EXIT_NOT_INSTALLED = 1
_EXIT_DETECTED = 2


def _run_mutant(mutant: Mutant, runs: Sequence[ProfiledRun]) -> None:
    mutant.install()
    for run in runs:
        signal.setitimer(signal.ITIMER_PROF, _TIMEOUT_FACTOR * run.cpu_s + 1)  # SIGPROF ends the process
        try:
            passed = simulate(run.scenario).passed
        except BaseException:
            passed = False
        if not passed:
            sys.exit(_EXIT_DETECTED)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.mutation")
    parser.add_argument("files", nargs="*", type=Path, help="default: the feed, ring, readers and workflows")
    parser.add_argument("--sample", type=int, help="test only this many mutants, chosen at random")
    parser.add_argument("--seed", type=int, default=1, help="the seed of the sample")
    parser.add_argument("--examples", type=int, default=EXAMPLE_COUNT, help="the number of fuzzed runs")
    options = parser.parse_args()
    paths = [file.resolve() for file in options.files] or _list_files(*_FILE_PATTERNS)
    mutants = [mutant for path in paths for mutant in list_mutants(path)]
    if options.sample:
        mutants = random.Random(options.seed).sample(mutants, min(options.sample, len(mutants)))
    runs = profile_runs(list_scenarios(options.examples), paths)
    detected_count = 0
    for mutant in mutants:
        was_detected = is_detected(mutant, runs)
        detected_count += was_detected
        print("detected" if was_detected else "SURVIVED", mutant, flush=True)
    print(f"{detected_count} of {len(mutants)} mutants detected")


if __name__ == "__main__":
    main()
