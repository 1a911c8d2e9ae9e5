"""The fuzzer: its example rate and profile, and how checking scales with trace length."""

import cProfile
import re
import time
from collections.abc import Iterator
from functools import partial
from itertools import islice

from benchmarks.harness import Measurement, measure_min_seconds
from feedmesh.sim.checks import check_trace
from feedmesh.sim.fuzz.campaign import Campaign, CampaignConfig
from feedmesh.sim.fuzz.search import generate_examples
from feedmesh.sim.run import simulate
from feedmesh.sim.scenario import Scenario, load_scenario

_SEED = 1

_COMPONENT_PATTERNS = {
    "trio": r"[/ ](trio|outcome)[/.]|/contextlib\.py",
    "the node and the models": "/actors/|/sim/models/",
    "the network": "/transport/",
    "the checkers": "/sim/(checks|trace)/",
    "the world and the strategy": "/sim/",
}


def collect_measurements() -> Iterator[Measurement]:
    yield from _measure_example_rates()
    yield from _measure_checkers()


def _measure_example_rates() -> Iterator[Measurement]:
    start_time = time.perf_counter()
    drawn = list(islice(generate_examples(str(_SEED)), 600))
    draw_s = (time.perf_counter() - start_time) / len(drawn)
    typical = [scenario for scenario in drawn if len(scenario.nodes) == 3 and 15 <= len(scenario.steps) <= 25]
    run_s = measure_min_seconds(lambda: [simulate(scenario) for scenario in typical], 1) / len(typical)
    empty = load_scenario({"nodes": 3, "steps": []})
    yield Measurement(
        "generate, run and check: three nodes, 15 to 25 steps",
        1 / (draw_s + run_s),
        "examples/s",
        30,
        1 / measure_min_seconds(partial(simulate, empty)),
        "three nodes, no steps",
    )
    yield from _profile_components(typical[:20])
    for jobs in (1, 2):
        campaign = Campaign(CampaignConfig(_SEED, time_s=5, jobs=jobs))
        rate = campaign.run().example_count / campaign.elapsed_s
        yield Measurement(f"`sim fuzz --jobs {jobs}`, all sizes", rate, "examples/s")


def _profile_components(typical: list[Scenario]) -> Iterator[Measurement]:
    """Yield each component's share of the run time. C functions, such as SQLite's, count for their caller."""
    with cProfile.Profile(builtins=False) as profile:
        list(islice(generate_examples(str(_SEED)), len(typical)))
        for scenario in typical:
            simulate(scenario)
    seconds = dict.fromkeys([*_COMPONENT_PATTERNS, "other"], 0.0)
    for entry in profile.getstats():
        file = getattr(entry.code, "co_filename", "")
        component = next(
            (name for name, files in _COMPONENT_PATTERNS.items() if re.search(files, file)), "other"
        )
        seconds[component] += entry.inlinetime
    for component, component_s in seconds.items():
        yield Measurement(f"... the share of {component}", 100 * component_s / sum(seconds.values()), "%")


def _measure_checkers() -> Iterator[Measurement]:
    faults = [
        *({"cut": {"from": "n1", "to": "n2", "mode": "reset"}}, {"publish": {"node": "all", "count": 12}}),
        *({"heal": "all"}, {"wait": "5s"}, {"restart": {"node": "random", "crash": True}}, {"wait": "10s"}),
        {"configure": {"node": "random", "set": {"events": {"ringSize": 10}}}},
    ]
    for times in (30, 300):
        trace = simulate({"nodes": 3, "steps": [{"repeat": {"times": times, "steps": faults}}]}).trace
        baseline_s = measure_min_seconds(partial(sorted, trace, key=lambda record: record.t))
        rate, baseline = (
            len(trace) / measure_min_seconds(partial(check_trace, trace)),
            len(trace) / baseline_s,
        )
        label = f"check {times:,} rounds of faults ({len(trace):,} records)"
        yield Measurement(label, rate, "records/s", None, baseline, "one pass over them")
