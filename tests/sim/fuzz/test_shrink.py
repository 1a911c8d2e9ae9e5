"""The order of the shrinker's candidates, and which of them count as the original failure."""

from feedmesh.sim.fuzz.search import ERROR, is_failure_reproduced
from feedmesh.sim.fuzz.shrink import shrink_scenario
from feedmesh.sim.run import simulate
from feedmesh.sim.scenario import load_scenario


def test_data_and_large_counts_are_removed_by_the_first_two_runs():
    burst = {"publish": {"node": "a", "count": 1000, "data": {"text": "x" * 16_000}}}
    candidates = []

    def reproduces_failure(candidate):
        candidates.append(candidate)
        return len(candidate.steps) == 3

    shrink_scenario(load_scenario({"nodes": ["a"], "steps": [burst] * 3}), reproduces_failure, lambda: True)
    assert [(step.count, step.data) for step in candidates[1].steps] == [(21, None)] * 3


def test_original_error_does_not_count_after_a_new_error():
    def is_reproduced(*step_list):
        candidate = load_scenario({"nodes": ["a"], "steps": list(step_list)})
        return is_failure_reproduced(simulate, ERROR, {"cannot publish: a is not running"}, candidate)

    assert is_reproduced({"stop": "a"}, {"publish": "a"}, {"announce": "a"})
    assert not is_reproduced({"stop": "a"}, {"announce": "a"}, {"publish": "a"})
