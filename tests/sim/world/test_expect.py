"""Tests of the `expect` step, and of the expectations of the `request` step."""

import pytest

from feedmesh.sim.result import SimulationFailed
from feedmesh.sim.trace import records
from tests.sim.scenario_helpers import get_records, run_passing, run_yaml

SCENARIO_PREFIX = """\
nodes: [a, ab]
steps:
- publish: {node: a, type: one, as: first}
- publish: {node: a, type: two, count: 2, agent: coder}
"""


@pytest.mark.parametrize(
    ("arguments", "expected", "actual"),
    [
        ("type: two, count: 1", "exactly 1 event on a matching {type: two}", "there were 2: two (x2)"),
        (
            "type: one, atLeast: 2, within: 5s",
            "at least 2 events on a matching {type: one} within 5s",
            "was 1",
        ),
        ("kind: status, sequence: [two, two, one]", "the sequence [two, two, one]", "were 3: one, two (x2)"),
        ("agent: coder, count: 0", "no event on a", "there were 2"),
        ("type: three", "at least 1 event", "there was none; a had"),
        ("root: first, type: two", "{type: two, root: first}", "there was none"),
        ("parent: first", "{parent: first}", "there was none"),
        ("after: first, type: one", "after: first", "there was none"),
        ("from: ab, kind: status", "from: ab", "there was none"),
        ("summary: event 4", "summary: event 4", "there was none"),
        ("from: ab, peer: ab", "peer: ab", "there was none"),
        ("from: a, peer: a", "peer: a", "there was none"),
        ("log: no such line", "at least 1 log line", "there was none"),
    ],
)
def test_failed_expectation_reports_expected_and_actual(arguments, expected, actual):
    result = run_yaml(f"{SCENARIO_PREFIX}- expect: {{node: a, {arguments}}}")
    [failure] = result.failed_expectations
    assert expected in failure.expected
    assert actual in failure.actual
    with pytest.raises(SimulationFailed, match=r"(?s)test\.yaml:5, at 0:0.*expected: .*happened: "):
        result.raise_for_failure()


def test_a_failed_expectation_does_not_stop_the_run():
    result = run_yaml(
        f"{SCENARIO_PREFIX}- expect: {{node: a, type: late}}\n- publish: {{node: a, type: late}}"
    )
    assert not result.passed
    assert result.events("ab", type="late")


def test_expect_checks_immediately_by_default_and_within_returns_once_satisfied():
    result = run_passing(f"""{SCENARIO_PREFIX}\
- expect: {{node: ab, type: two, count: 0}}
- expect: {{node: ab, type: two, count: 2, within: 1h}}""")
    assert get_records(result, records.Settling)[0].t < 2


def test_expect_for_fails_on_any_mismatch_and_waits_full_duration():
    result = run_yaml(f"""{SCENARIO_PREFIX}\
- publish: {{node: a, type: tick, count: 2, every: 10s, background: true}}
- expect: {{node: a, type: tick, count: 1, for: 30s}}""")
    [failure] = result.failed_expectations
    assert failure.actual.startswith("after 10s there were 2")
    assert failure.t == pytest.approx(31, abs=0.01)


def test_expect_counts_events_across_restarts_unless_after_is_set():
    run_passing(f"""{SCENARIO_PREFIX}\
- restart: {{node: a, as: back}}
- expect: {{node: a, kind: status, count: 3}}
- expect: {{node: a, kind: status, after: back, count: 0}}""")


def test_label_in_repeat_refers_to_latest_iteration():
    run_passing("""
        nodes: [a]
        steps:
          - repeat:
              times: 3
              steps:
                - publish: {node: a, count: 2, as: batch}
                - expect: {node: a, root: batch, count: 1}
          - expect: {node: a, root: batch, summary: event 6}
    """)


def test_unexpected_response_status_or_body_is_a_failed_expectation():
    result = run_yaml("""
        nodes: [a]
        steps:
          - request: {node: a, path: /nowhere}
          - request: {node: a, path: /health, status: 401}
          - request: {node: a, path: /health, answer: {node: {name: b}}}
          - request: {node: a, path: /health, answer: {crons: [1]}}
    """)
    assert [failure.actual[:18] for failure in result.failed_expectations] == [
        *("the status was 404", "the status was 200", 'the body was {"sta', 'the body was {"sta')
    ]
