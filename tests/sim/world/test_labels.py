"""Tests of step labels, and of the `root`, `parent` and `after` filters that refer to them."""

import pytest

from tests.sim.scenario_helpers import run_passing, run_yaml


def build_scenario_text(*steps):
    return (
        "defaults: {agents: {c: }, workflows: {w: {steps: [userTask: x]}}}\nnodes: [a, b]\nsteps:\n"
        + "".join(f"- {step}\n" for step in steps)
    )


@pytest.mark.parametrize(
    "slow_step",
    [
        "restart: {node: b, down: 10s",
        "upgrade: {node: b, down: 10s",
        "wait: {duration: 10s",
        "repeat: {times: 2, steps: [wait: 5s]",
        "publish: {node: b, count: 2, every: 10s",
        "expect: {node: a, type: never, count: 0, for: 10s",
    ],
)
def test_after_a_background_step_counts_from_when_it_takes_effect(slow_step):
    result = run_yaml(
        build_scenario_text(
            f"{slow_step}, as: slow, background: true}}",
            "publish: {node: a, type: early}",
            "expect: {node: a, type: early, after: slow, within: 1s}",
            "expect: {node: a, type: early, after: slow, count: 0, for: 20s}",
            "publish: {node: a, type: late}",
            "expect: {node: a, type: late, after: slow, count: 1}",
        )
    )
    assert [(it.position, it.actual) for it in result.failed_expectations] == [
        ((2,), "the step `slow` had not taken effect")
    ]


@pytest.mark.parametrize("key", ["root", "parent", "after"])
@pytest.mark.parametrize("empty_expectation", ["count: 0", "count: 0, for: 5s", "sequence: []"])
def test_expecting_no_events_fails_when_label_is_unresolved(key, empty_expectation):
    unexecuted_step = "repeat: {times: 0, steps: [publish: {node: a, as: p}]}"
    [failure] = run_yaml(
        build_scenario_text(unexecuted_step, f"expect: {{node: a, {key}: p, {empty_expectation}}}")
    ).failed_expectations
    assert failure.actual.startswith(("the step `p` had", "after 5s the step `p` had"))


def test_a_label_on_all_nodes_names_the_event_of_each():
    run_passing(
        build_scenario_text(
            "announce: {node: all, as: p}",
            "expect: {node: all, from: a, root: p, count: 1, within: 1s}",
            "expect: {node: all, root: p, count: 2, within: 1s}",
            "send: {node: all, agent: c, as: task}",
            "expect: {node: all, root: task, type: task:completed, count: 2, within: 5s}",
        )
    )


def test_label_on_all_nodes_resolves_run_event_and_time_per_node():
    run_passing(
        build_scenario_text(
            "run: {node: all, workflow: w, as: r}",
            "submit: {node: all, run: r}",
            "expect: {node: all, root: r, type: submitted, count: 2, within: 1s}",
            "publish: {node: all, type: last, as: p}",
            'request: {node: all, path: "/events/recent?origin=local&root={p}", answer: {events: [type: last]}}',
            "expect: {node: a, from: b, type: last, after: p, within: 1s}",
            "expect: {node: b, from: a, type: last, after: p, within: 1s}",
        )
    )
