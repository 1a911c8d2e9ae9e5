"""The time that the fuzzer takes to find known bugs: those of AgentX's follower, and the tests' mutants."""

import statistics
import time
from collections.abc import Iterator
from importlib import import_module

from benchmarks.harness import Measurement
from feedmesh.sim.fuzz.campaign import Campaign, CampaignConfig
from feedmesh.sim.fuzz.search import generate_examples, get_violated_guarantees
from feedmesh.sim.fuzz.target import FuzzTarget
from feedmesh.sim.run import simulate

SLOW = True

_SEED = 1
# A search that finds nothing within this time is reported with this time.
_SEARCH_TIMEOUT_S = 60


def collect_measurements() -> Iterator[Measurement]:
    yield from _measure_agentx_search()
    yield from _measure_mutant_search()


def _measure_agentx_search() -> Iterator[Measurement]:
    for guarantee in ("no-silent-loss", "no-false-gap", "down-is-said"):
        campaign = Campaign(
            CampaignConfig(_SEED, FuzzTarget("agentx-0.55"), time_s=_SEARCH_TIMEOUT_S, only=[guarantee])
        )
        failure = campaign.run().failures[guarantee]
        yield Measurement(
            f"find and shrink {guarantee} in agentx-0.55, one core", campaign.elapsed_s, "s", 30
        )
        yield Measurement(f"length of that {guarantee} scenario", len(failure.scenario.steps), "steps", 8)


def _measure_mutant_search() -> Iterator[Measurement]:
    times = []
    # The mutants are defined in the tests, which prove that each is detected.
    for name, mutant in import_module("tests.sim.fuzz.mutants").MUTANTS.items():
        start_time = time.perf_counter()
        with mutant.apply_patches():
            for scenario in generate_examples(f"{_SEED}/{name}"):
                if (
                    mutant.guarantee in get_violated_guarantees(simulate(scenario))
                    or time.perf_counter() - start_time > _SEARCH_TIMEOUT_S
                ):
                    break
        times.append(time.perf_counter() - start_time)
        yield Measurement(f"find the mutant `{name}` ({mutant.guarantee})", times[-1], "s", _SEARCH_TIMEOUT_S)
    yield Measurement(f"median of the {len(times)} mutants", statistics.median(times), "s", 10)
