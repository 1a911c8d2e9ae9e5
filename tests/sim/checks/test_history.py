"""Tests of the checkers on nodes with a history, each on a trace that a faulty node would produce."""

import json

import pytest
from msgspec.structs import replace

from feedmesh.sim.fuzz.sweep import iter_sweep_results
from feedmesh.sim.scenario.load import parse_scenario
from feedmesh.sim.trace import records
from tests.sim.checks.trace_mutation import MutatedTrace

CRASHES = """
    defaults: {events: {history: true, ringSize: 2}}
    nodes:
      a: {consumers: {counter: {kind: status}}}
      b: {peers: []}
    steps:
      - publish: {node: b, summary: first}
      - wait: 0.1s
      - crash: a
      - publish: {node: b, summary: stored}
      - publish: {node: b, count: 3, summary: filler}
      - restart: {node: b, crash: true}
      - publish: {node: b, summary: last}
      - start: a
"""
UPSTREAM_GAP = """
    nodes: {a: , b: {peers: [], events: {ringSize: 2}}}
    steps:
      - startReader: {node: a, kind: vote}
      - cut: {from: a, to: b, mode: reset}
      - publish: {node: b, kind: vote, count: 5}
"""


def rewrite_history(trace, node, rewrite):
    """Apply `rewrite` to the first page of the history that was read from `node` at the end of the run."""
    index = trace.find_call_record(records.Wrote, "/events/history", 0, target=node)
    page = json.loads(trace.records[index].data)
    rewrite(page)
    trace.update_record(index, data=json.dumps(page).encode())


@pytest.mark.parametrize(
    ("rewrite", "message"),
    [
        (lambda page: page["events"].pop(0), "which it had dispatched"),
        (lambda page: page["events"].pop(), "which it had dispatched"),
        (lambda page: page["events"].append(page["events"][1]), "repeats"),
        (lambda page: page["events"][1].update(summary="changed"), "a different summary"),
        (lambda page: page.update(gap=True), "although no event was lost"),
    ],
)
def test_wrong_history_violates_history_complete(rewrite, message):
    trace = MutatedTrace(CRASHES)
    rewrite_history(trace, "b", rewrite)
    assert trace.violated == {("history-complete", "b")}
    assert message in trace.get_violation_message("history-complete")


def test_repeat_after_crash_violates_once():
    trace = MutatedTrace(CRASHES)
    first, stored = (trace.find_event("a", f"b status {summary}") for summary in ("first", "stored"))
    trace.records.insert(stored, replace(trace.records[first], t=trace.get_time(stored)))
    assert ("once", "a") in trace.violated


def test_gap_for_restart_of_peer_violates_no_false_gap():
    trace = MutatedTrace(CRASHES)
    t = trace.get_time(trace.find_event("a", "b status last"))
    trace.add_event("a", t, "feed:gap", "peer b gap: it restarted", data={"peer": "b", "reason": "restarted"})
    assert ("no-false-gap", "a") in trace.violated


def test_missing_event_of_earlier_boot_violates_full_catch_up():
    trace = MutatedTrace(CRASHES)
    trace.remove_records(trace.find_event("a", "b status stored"))
    assert "retained in b's history" in trace.get_violation_message("full-catch-up")


@pytest.mark.parametrize(
    ("input_summary", "count", "message"),
    [("first", 2, "repeats"), ("filler", 2, "omits"), ("stored", 1, "the count 1 after 1 events")],
)
def test_wrong_effect_violates_consumer_once(input_summary, count, message):
    trace = MutatedTrace(CRASHES)
    [event] = trace.records[trace.find_event("a", f"b status {input_summary}")].events
    output = trace.find_event("a", "counter has counted 2")
    trace.update_event(output, ref=event.id, data={"consumer": "counter", "count": count})
    assert message in trace.get_violation_message("consumer-once")


def test_consumer_that_stops_early_violates_consumer_once():
    trace = MutatedTrace(CRASHES)
    trace.remove_records(trace.find_event("a", "counter has counted 6"))
    assert "omits b's status 'last'" in trace.get_violation_message("consumer-once")


def test_stream_without_upstream_gap_violates_gap_reaches_readers():
    trace = MutatedTrace(UPSTREAM_GAP)
    for index in trace.find_records(records.Wrote):
        frames = trace.records[index].data.split(b"\n\n")
        trace.update_record(index, data=b"\n\n".join(it for it in frames if b'"upstream"' not in it))
    assert trace.violated == {("gap-reaches-readers", "a")}


def test_crash_at_every_commit_and_packet_loses_and_repeats_nothing():
    text = b"""
        defaults: {events: {history: true}}
        nodes: {a: {consumers: {counter: }}, b: {peers: []}}
        steps: [publish: {node: b, count: 2}, wait: 0.1s, publish: b]
    """
    results = list(iter_sweep_results(parse_scenario(text, "sweep")))
    assert len(results) > 20
    for result in results:
        result.raise_for_failure()
        assert len(result.events("a", type="consumed")) == len(result.events("b", kind="status"))
