"""Tests of the checkers of digests, wake messages, WebSockets and remote consumers, on mutated traces."""

import json

import pytest

from feedmesh.sim.trace import records
from tests.sim.checks.trace_mutation import MutatedTrace

UPSTREAM_GAP = """
    nodes:
      a:
        events: {ringSize: 18}
        agents:
          reporter: {builtin: echo, subscriptions: [{kinds: [vote], delivery: digest}]}
          watcher: {subscriptions: [{kinds: [deploy], nodes: [b], delivery: wake}]}
      b: {peers: [], events: {ringSize: 1}}
    steps:
      - startReader: {node: a, kind: vote, websocket: true}
      - publish: {node: a, kind: vote, summary: old}
      - send: {node: a, agent: reporter}
      - wait: 1s
      - publish: {node: a, kind: vote, count: 20}
      - cut: {from: a, to: b, mode: reset}
      - publish: {node: b, kind: vote, count: 2, summary: remote}
      - heal: all
      - wait: 10s
      - send: {node: a, agent: reporter}
"""
REMOTE_CONSUMER = """
    nodes: {a: {events: {history: true}}}
    steps:
      - publish: {node: a, summary: stored}
      - startReader: {node: a, consumer: mailer}
      - wait: 1s
      - publish: a
      - wait: 1s
      - restart: {node: a, crash: true}
"""


def rewrite_digest(trace, rewrite):
    """Replace the lines of the last digest, without its heading, by `rewrite(lines)`."""
    index = trace.find_call_record(records.Wrote, "/task")
    response = json.loads(trace.records[index].data)
    heading, *lines, blank_line, message = response["content"].splitlines()
    response["content"] = "\n".join([heading, *rewrite(lines), blank_line, message])
    trace.update_record(index, data=json.dumps(response).encode())


def replace_in_responses(trace, old, new):
    for index in (*trace.find_records(records.Wrote), *trace.find_records(records.Delivered)):
        trace.update_record(index, data=trace.records[index].data.replace(old, new))


@pytest.mark.parametrize(
    ("rewrite", "message"),
    [
        (lambda lines: lines[:7] + lines[8:], "omits"),
        (lambda lines: [lines[1], lines[0], *lines[2:]], "not a new match in order"),
        (lambda lines: [lines[0] + " changed", *lines[1:]], "not a new match in order"),
        (lambda lines: [it for it in lines if "more before" not in it], "lists 10 of 10 matches"),
        (lambda lines: [it for it in lines if "gap:" not in it], "reports no gap"),
        (lambda lines: [*lines, "- gap: some are missing, because this node restarted"], "reports a restart"),
        (lambda lines: [*lines, lines[-2].replace("peer b", "peer c")], "has no cause"),
    ],
)
def test_wrong_digest_violates_reader_complete(rewrite, message):
    trace = MutatedTrace(UPSTREAM_GAP)
    rewrite_digest(trace, rewrite)
    assert trace.violated == {("reader-complete", "a")}
    assert message in trace.get_violation_message("reader-complete")


def test_digest_without_upstream_gap_violates_gap_reaches_readers():
    trace = MutatedTrace(UPSTREAM_GAP)
    rewrite_digest(trace, lambda lines: [it for it in lines if "peer b" not in it])
    assert trace.violated == {("gap-reaches-readers", "a")}


def test_websocket_without_upstream_gap_violates_gap_reaches_readers():
    trace = MutatedTrace(UPSTREAM_GAP)
    replace_in_responses(trace, b'"gap":"upstream"', b'"other":"upstream"')
    assert trace.violated == {("gap-reaches-readers", "a")}


def test_wake_without_upstream_gap_violates_gap_reaches_readers():
    trace = MutatedTrace(UPSTREAM_GAP)
    index = trace.find_call_record(records.Wrote, "/traces", target="a")
    trace.update_record(index, data=trace.records[index].data.replace(b"missed events of peer b", b""))
    assert trace.violated == {("gap-reaches-readers", "a")}


def test_remote_consumer_with_another_cursor_after_crash_violates_consumer_once():
    trace = MutatedTrace(REMOTE_CONSUMER)
    created = trace.records[trace.find_call_record(records.Wrote, "/consumers/mailer", 0, method="PUT")]
    trace.update_record(
        trace.find_call_record(records.Wrote, "/consumers/mailer", method="GET"), data=created.data
    )
    assert trace.violated == {("consumer-once", "a")}


def test_remote_consumer_that_is_missing_after_crash_violates_consumer_once():
    trace = MutatedTrace(REMOTE_CONSUMER)
    trace.update_record(
        trace.find_call_record(records.Answered, "/consumers/mailer", method="GET"), status=404
    )
    trace.update_record(trace.find_call_record(records.Wrote, "/consumers/mailer", method="GET"), data=b"{}")
    assert "has no cursor" in trace.get_violation_message("consumer-once")


def test_new_remote_consumer_that_misses_stored_event_violates_reader_complete():
    trace = MutatedTrace(REMOTE_CONSUMER)
    for index in trace.find_records(records.Wrote):
        frames = trace.records[index].data.split(b"\n\n")
        if len(frames) > 1:
            trace.update_record(index, data=b"\n\n".join(it for it in frames if b'"stored"' not in it))
    assert "omits a's status 'stored'" in trace.get_violation_message("reader-complete")
