"""For each mutant, a stored scenario that detects it: a shrunk fuzzer example, unless its `about` says otherwise.

`python -m tests.sim.fuzz.counterexamples` runs the fuzzer for each mutant whose file is missing or no longer
detects it. The benchmark `bug_search` measures the whole search.
"""

from dataclasses import replace
from itertools import count, islice
from pathlib import Path

from feedmesh.sim.fuzz.search import generate_examples, get_violated_guarantees
from feedmesh.sim.fuzz.shrink import shrink_scenario
from feedmesh.sim.run import simulate
from feedmesh.sim.scenario import ScenarioError, dump_scenario, load_scenario
from feedmesh.sim.scenario.load import parse_scenario
from tests.sim.fuzz.mutants import MUTANTS

DIRECTORY = Path(__file__).with_name("counterexample_files")
MAX_EXAMPLES = 3000  # about one example in 500 detects the rarest mutants
# Any change to the node changes the schedule of a seed, so a race may need other seeds.
MAX_SEEDS = 20
MAX_SHRINK_RUNS = 40  # the first runs remove nodes and halve the steps, which saves most of the time


def get_path(name):
    return DIRECTORY / f"{name.replace(' ', '-')}.yaml"


def is_detected(name, scenario):
    """Return whether `scenario` violates the guarantee of the mutant `name`, and passes without the mutant."""
    mutant = MUTANTS[name]
    with mutant.apply_patches():
        is_violated = mutant.guarantee in get_violated_guarantees(simulate(scenario))
    return is_violated and simulate(scenario).passed


def is_detected_by_stored_scenario(name):
    if not get_path(name).exists():
        return False
    scenario = load_scenario(get_path(name))
    return any(is_detected(name, replace(scenario, seed=scenario.seed + n)) for n in range(MAX_SEEDS))


def store_counterexample(name, examples):
    """Shrink the first of `examples` that detects the mutant `name`, and write its file."""

    def is_loadable_and_detected(candidate):
        try:
            return is_detected(name, parse_scenario(dump_scenario(candidate).encode(), name))
        except ScenarioError:
            return False

    example = next((it for it in examples if is_detected(name, it)), None)
    if example is None:
        raise SystemExit(f"no generated example detects the mutant `{name}`")
    run_numbers = count()
    shrunk = shrink_scenario(example, is_loadable_and_detected, lambda: next(run_numbers) < MAX_SHRINK_RUNS)
    get_path(name).write_text(dump_scenario(replace(shrunk, name=name)))


if __name__ == "__main__":
    for name in MUTANTS:
        if not is_detected_by_stored_scenario(name):
            print(f"searching for a counterexample of `{name}`", flush=True)
            store_counterexample(name, islice(generate_examples("counterexamples"), MAX_EXAMPLES))
