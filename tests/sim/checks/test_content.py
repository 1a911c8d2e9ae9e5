"""The checkers of content and progress. In each scenario `a` follows `b`, and no node follows `a`."""

import json

import pytest

from feedmesh.sim.trace import records
from tests.sim.checks.test_feed import build_trace

PULL_AGENT = "agents: {coder: {subscriptions: [{kinds: [status]}]}}"


def rewrite_response(trace, path, change):
    index = trace.find_call_record(records.Wrote, path)
    page = json.loads(trace.records[index].data)
    trace.update_record(index, data=json.dumps(page | change(page)).encode())


@pytest.mark.parametrize(
    ("field", "value"),
    [("summary", "other"), ("at", "2000-01-01T00:00:00.000Z"), ("data", None), ("ref", "1")],
)
def test_changed_field_on_arrival_violates_same_content(field, value):
    trace = build_trace("publish: {node: b, data: {n: 1}}")
    trace.update_event(trace.find_event("a", "event 1"), **{field: value})
    assert trace.violated == {("same-content", "a")}
    assert trace.get_violation_message("same-content").endswith(f"a different {field}")


@pytest.mark.parametrize("change", [{"data": {"n": 2}}, {"summary": "x"}, {"at": "2000-01-01T00:00:00.000Z"}])
def test_event_that_differs_from_its_publish_request_violates_same_content(change):
    trace = build_trace("publish: {node: a, data: {n: 1}}")
    trace.update_event(trace.find_event("a", "event 1"), **change)
    assert trace.violated == {("same-content", "a")}


def test_invented_event_violates_same_content():
    trace = build_trace("publish: b")
    index = trace.find_event("a", "event 1")
    trace.duplicate_record(index, later_s=1)
    trace.update_event(index, id="invented")
    assert trace.violated == {("same-content", "a")}


@pytest.mark.parametrize(("delay_s", "violated"), [(0.9, set()), (1.1, {("live-delivery", "a")})])
def test_late_arrival_violates_live_delivery(delay_s, violated):
    trace = build_trace("publish: b")
    trace.delay_record(trace.find_event("a", "event 1"), delay_s)
    assert trace.violated == violated


def test_missing_heartbeats_violate_live_delivery_on_the_peer():
    trace = build_trace("wait: 1s")
    trace.remove_records(
        *(i for i in trace.find_records(records.Wrote) if b": ping" in trace.records[i].data)
    )
    assert trace.violated == {("live-delivery", "b")}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda page: {"events": page["events"][1:]}, "omits"),
        (lambda page: {"events": page["events"][:-1]}, "omits"),
        (lambda page: {"events": page["events"] * 2}, "repeats"),
        (lambda page: {"events": [page["events"][0] | {"summary": "x"}]}, "different summary"),
        (lambda page: {"gap": True}, "no matching event was evicted"),
    ],
)
@pytest.mark.parametrize(
    ("guarantee", "path"), [("pull-complete", "/agents/coder/events"), ("recent-complete", "/events/recent")]
)
def test_wrong_page_violates_its_guarantee(guarantee, path, change, message):
    pull = "pull: {node: a, agent: coder}"
    trace = build_trace(
        *(pull, "publish: {node: b, as: first}", "publish: {node: b, count: 2}", "wait: 1s", pull),
        'request: {node: a, path: "/events/recent?since={first}"}',
        a=PULL_AGENT,
    )
    rewrite_response(trace, path, change)
    assert message in trace.get_violation_message(guarantee)


def test_missing_wake_violates_wake_when_due_only_below_the_hourly_limit():
    agent = "agents: {coder: {subscriptions: [{kinds: [announce], delivery: wake, maxPerHour: 1}]}}"
    trace = build_trace("announce: a", "wait: 5s", "announce: a", a=agent)
    trace.remove_records(*trace.find_events("a", "task:"))
    [violation] = trace.check_result.violations
    assert violation.guarantee == "wake-when-due"
    assert violation.evidence[0].t == trace.get_time(trace.find_event("a", "announce"))


@pytest.mark.parametrize("takes", ["1ms", "1m"])
def test_skipped_matches_and_running_task_do_not_excuse_missing_wake(takes):
    subscription = "{kinds: [agent], agents: [worker], delivery: wake, maxPerHour: 2}"
    agents = f"agents: {{worker: {{steps: 3}}, coder: {{takes: {takes}, subscriptions: [{subscription}]}}}}"
    send = "send: {node: a, agent: worker}"
    trace = build_trace(send, "wait: 5s", send, a=agents)
    root_id = trace.records[trace.find_events("a", "task:started")[-1]].events[0].root_id
    trace.remove_records(
        *(
            index
            for index in trace.find_events("a", "task:")
            if (event := trace.records[index].events[0]).agent_id == "coder" and event.root_id == root_id
        )
    )
    assert trace.violated == {("wake-when-due", "a")}


def test_wake_that_is_missing_after_a_full_disk_violates_wake_when_due():
    agent = "agents: {coder: {subscriptions: [{kinds: [announce], delivery: wake}]}}"
    trace = build_trace("diskFault: {node: a, full: true}", "announce: a", "wait: 5s", a=agent)
    trace.remove_records(*trace.find_events("a", "task:"))
    assert trace.violated == {("wake-when-due", "a")}


@pytest.mark.parametrize(
    ("text", "change", "message"),
    [
        (b"event 1", lambda data: b"", "omits"),
        (b"event 2", lambda data: b"", "omits"),
        (b"event 2", lambda data: data * 2, "repeats"),
        (b"event 2", lambda data: data.partition(b"\n")[0] + b"\n\n" + data, "the same cursor"),
        (b"event 2", lambda data: data.replace(b"event 2", b"event 3"), "different summary"),
        (b"event 2", lambda data: b"event: gap\ndata: {}\n\n" + data, "no matching event was evicted"),
    ],
)
def test_wrong_stream_violates_reader_complete(text, change, message):
    trace = build_trace("startReader: a", "publish: a", "wait: 1s", "publish: a")
    call = trace.records[trace.find_records(records.Opened, source="a", target="a", path="/events")[0]].call
    for record_type in records.Wrote, records.Delivered:
        [index] = [i for i in trace.find_records(record_type, call=call) if text in trace.records[i].data]
        trace.update_record(index, data=change(trace.records[index].data))
    assert trace.violated == {("reader-complete", "a")}
    assert message in trace.get_violation_message("reader-complete")


def test_websocket_message_without_its_event_violates_reader_complete():
    trace = build_trace("startReader: {node: a, websocket: true}", "publish: a", "wait: 1s", "publish: a")
    call = trace.records[trace.find_records(records.Opened, path="/events/ws")[0]].call
    for record_type in records.Wrote, records.Delivered:
        indexes = trace.find_records(record_type, call=call)
        trace.remove_records(*[i for i in indexes if b"event 1" in trace.records[i].data])
    assert trace.violated == {("reader-complete", "a")}


def test_malformed_gap_without_an_injected_frame_violates_no_false_gap():
    trace = build_trace("injectFrame: {from: a, to: b, frame: malformed}")
    trace.remove_records(*trace.find_records(records.Injected))
    assert trace.violated == {("no-false-gap", "a")}
