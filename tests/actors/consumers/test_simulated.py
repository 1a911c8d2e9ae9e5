"""An app's consumer under simulated restarts and crashes."""

import random

import pytest

import feedmesh
from tests.actors.consumers.test_embedded import HISTORY, build_counter_app


def simulate_steps(steps, app, seed=0):
    scenario = {"nodes": ["a", "b"], "defaults": {"events": HISTORY}, "steps": steps}
    result = feedmesh.simulate(scenario, apps={"a": app}, seed=seed)
    result.raise_for_failure()
    return result


def check_counted_once(result, expected_count):
    votes = [event.summary for event in result.events("b", kind="vote", from_="b")]
    assert len(votes) == expected_count
    assert result.get_consumer_state("a", "c") == {"seen": votes}
    totals = [int(event.summary) for event in result.events("b", kind="result")]
    assert totals == list(range(1, expected_count + 1))


def build_votes_step(count):
    return {"publish": {"node": "b", "kind": "vote", "count": count}}


def test_app_that_opens_late_gets_the_catch_up():
    steps = [{"stop": "a"}, build_votes_step(20), {"start": "a"}]
    check_counted_once(simulate_steps(steps, build_counter_app(startup_delay_s=0.05)), 20)


@pytest.mark.parametrize("verb", ["restart", "crash"])
def test_slow_loop_handles_every_event_across_a_restart(verb):
    steps = [build_votes_step(10), {"wait": "5s"}, {verb: "a"}]
    check_counted_once(simulate_steps(steps, build_counter_app(delay_s=2)), 10)


@pytest.mark.parametrize("seed", range(6))
def test_crashes_during_slow_commits_repeat_and_lose_nothing(seed):
    rng, steps = random.Random(seed), [{"diskFault": {"node": "a", "latency": "100ms"}}]
    for _ in range(4):
        steps += [build_votes_step(8), {"wait": f"{rng.randrange(1, 900)}ms"}, {"crash": "a"}, {"start": "a"}]
    check_counted_once(simulate_steps(steps, build_counter_app(delay_s=0.02), seed), 32)


def test_result_names_the_consumers_when_one_is_unknown():
    with pytest.raises(ValueError, match="no consumer 'x'; it has: c"):
        simulate_steps([], build_counter_app()).get_consumer_state("a", "x")


def test_step_that_refers_to_a_rejected_publish_is_skipped():
    steps = [
        {"diskFault": {"node": "a", "ioError": True}},
        {"publish": {"node": "a", "as": "rejected"}},
        {"request": {"node": "a", "path": "/events/recent?since={rejected}"}},
    ]
    assert simulate_steps(steps, build_counter_app()).get_consumer_state("a", "c") == {"seen": []}
