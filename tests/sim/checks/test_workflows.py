"""The checker of `run-in-order`, on traces of a correct run that are then mutated."""

import pytest

from tests.sim.checks.trace_mutation import MutatedTrace

SCENARIO = """
    nodes:
      a:
        agents: {coder: {}}
        workflows:
          release: {steps: [{agent: coder, message: Build}, {sleep: 10s}, {waitFor: go, timeout: 1m}]}
    steps:
      - run: {node: a, workflow: release}
      - wait: 20s
      - signal: {node: a, name: go}
"""


def repeat_task(trace):
    started = trace.find_event("a", "task:started")
    trace.add_event(
        "a",
        trace.get_time(started),
        "task:started",
        "",
        kind="agent",
        data=trace.records[started].events[0].data,
    )


def end_sleep_early(trace):
    for text in ("step-2 resumed", "step-2 ok"):
        trace.delay_record(trace.find_event("a", text), -5)


@pytest.mark.parametrize(
    ("mutate", "message"),
    [
        (lambda it: it.remove_records(it.find_event("a", "step-1 ok")), "for step 2, but was at step 1"),
        (lambda it: it.update_event(it.find_event("a", "step-1 ok"), type="skipped"), "has no condition"),
        (lambda it: it.update_event(it.find_event("a", "step-3 resumed"), type="timeout"), "timed out early"),
        (lambda it: it.update_event(it.find_event("a", "step-3 ok"), type="failed"), "without a cause"),
        (lambda it: it.remove_records(it.find_event("a", "signal go")), "without the signal go"),
        (end_sleep_early, "ended a sleep early"),
        (repeat_task, "ran 2 tasks"),
        (
            lambda it: it.remove_records(*it.find_events("a", "workflow release")[-3:]),
            "was still at step 3",
        ),
    ],
)
def test_wrong_run_violates_run_in_order(mutate, message):
    trace = MutatedTrace(SCENARIO)
    mutate(trace)
    assert message in trace.get_violation_message("run-in-order")
