"""The shrinker for slow runs, with a predicate in place of a run."""

from feedmesh.sim.fuzz.parallel_shrink import shrink_in_parallel
from feedmesh.sim.scenario import load_scenario, steps


def is_failing(scenario):
    has_cut = any(isinstance(step, steps.Cut) for step in scenario.steps)
    return has_cut and any(isinstance(step, steps.Publish) and step.count >= 6 for step in scenario.steps)


def test_failure_is_minimized_in_few_rounds():
    noise = [{"wait": "3s"}, {"announce": "c"}, {"heal": "all"}] * 2
    step_list = [
        *noise,
        {"cut": {"from": "a", "to": "b"}},
        *noise,
        {"publish": {"node": "b", "count": 50}},
        *noise,
    ]
    batch_sizes = []

    def test_candidates(candidates):
        batch_sizes.append(len(candidates))
        return list(map(is_failing, candidates))

    scenario = load_scenario({"nodes": ["a", "b", "c"], "steps": step_list})
    shrunk = shrink_in_parallel(scenario, test_candidates, lambda: True, 16)
    assert list(shrunk.nodes) == ["a", "b"]
    assert shrunk.steps == (steps.Cut(from_="a", to="b"), steps.Publish(node="b", count=6))
    assert max(batch_sizes) == 16
    assert len(batch_sizes) <= 6
