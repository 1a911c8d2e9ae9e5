"""A result states everything that a pass does not prove, and every run ends."""

import pytest
from msgspec.structs import replace as replace_fields

from feedmesh.sim.checks import check_trace
from feedmesh.sim.report.summary import build_summary_json
from feedmesh.sim.report.terminal import format_result
from feedmesh.sim.scenario import ScenarioError
from tests.sim.scenario_helpers import load_yaml, run_passing, run_yaml

SILENT_LOSS = """
    nodes: {a: {version: agentx-0.55}, b: {version: agentx-0.55, peers: []}}
    judge: [a]
    violates: [no-silent-loss]
    steps:
      - wait: 2s
      - cut: {from: a, to: b, mode: reset}
      - publish: {node: b, count: 300}
"""


def test_exception_in_subscriber_fails_run_once():
    def count_vote(event):
        raise KeyError("votes")

    async def app(node):
        node.bus.subscribe(count_vote)

    result = run_yaml("{nodes: [a, b], steps: [publish: {node: b, count: 3}]}", apps={"a": app})
    [error] = result.errors
    assert (result.passed, error.node) == (False, "a")
    assert "count_vote raised KeyError('votes')" in error.message


def test_pass_lists_unchecked_nodes_and_unlisted_violations():
    result = run_passing(SILENT_LOSS)
    text = format_result(result)
    assert "not judged: any guarantee on b" in text
    assert "also violated: full-catch-up on a" in text
    assert "also violated: no-silent-loss" not in text
    assert "full-catch-up" in [it["guarantee"] for it in build_summary_json(result)["otherViolations"]]


def test_loss_within_timing_tolerance_of_first_contact_is_reported_as_unchecked():
    start_record, *other_records = run_passing(SILENT_LOSS).trace
    result = check_trace([replace_fields(start_record, slack_s=10), *other_records])
    assert "no-silent-loss" in [skipped.guarantee for skipped in result.skipped_checks]


@pytest.mark.parametrize(
    "text",
    [
        "steps: [wait: 36500d]",
        "steps: [repeat: {times: 1000, steps: [wait: 1d]}]",
        "steps: [restart: {node: a, down: 36500d}]",
        "steps: [publish: {node: a, count: 1000, every: 1d, background: true}]",
        "steps: [expect: {node: a, kind: vote, count: 0, for: 36500d}]",
        "steps: [expect: {node: a, kind: vote, within: 36500d}]",
        "network: {latency: 36500d}",
        "defaults: {mesh: {feed: {idleTimeout: 3650d}}}",
    ],
)
def test_overlong_scenario_is_rejected_at_load_time(text):
    with pytest.raises(ScenarioError, match="the limit for this mesh is"):
        load_yaml(f"nodes: [a, b]\n{text}")


def test_unbounded_wait_ends_at_trace_limit(monkeypatch):
    monkeypatch.setattr("feedmesh.sim.run.MAX_TRACE_RECORDS", 1000)
    with pytest.raises(ScenarioError, match="the limits are 1,000 trace records"):
        run_yaml("{nodes: [a, b], steps: [expect: {node: a, kind: vote, within: 100d}]}")
