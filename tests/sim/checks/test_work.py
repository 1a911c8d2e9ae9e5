"""The checkers of the guarantees about tasks, workflow runs, subscriptions, the store and access."""

import json

import pytest

from feedmesh.sim.run import simulate
from feedmesh.sim.scenario.load import parse_scenario
from feedmesh.sim.trace import PRIVATE_MARKER, records
from tests.sim.checks.trace_mutation import MutatedTrace

WORK_SCENARIO = """
    nodes:
      a:
        agents: {coder: {steps: 1}}
        workflows: {release: {steps: [{userTask: Sign off}, {agent: coder, peer: b, message: Build}, {emit: go}]}}
      b: {agents: {coder: {steps: 1}}}
    steps:
      - send: {node: a, agent: coder, peer: b}
      - message: {node: a, agent: coder}
      - send: {node: a, agent: coder}
      - run: {node: a, workflow: release, as: release}
      - remind: {node: a, agent: coder, in: 30s}
      - audit: {node: a, count: 3}
      - wait: 3s
      - restart: {node: a, crash: true}
      - submit: {node: a, run: release}
      - wait: 5s
      - restart: a
      - request: {node: a, from: b, path: /events/recent, status: 401}
      - request: {node: a, from: b, path: /health}
      - wait: 1m
"""

SUBSCRIPTION_SCENARIO = """
    nodes:
      a:
        agents:
          coder: {subscriptions: [{kinds: [announce], delivery: wake, maxPerHour: 2}]}
          reader: {subscriptions: [{kinds: [status]}]}
    steps:
      - announce: {node: a, text: mine, by: coder}
      - announce: {node: a, text: first}
      - wait: 5s
      - announce: {node: a, text: second}
      - wait: 5s
      - announce: {node: a, text: third}
      - pull: {node: a, agent: reader}
      - publish: {node: a, count: 4}
      - pull: {node: a, agent: reader, limit: 2}
      - pull: {node: a, agent: reader}
      - publish: a
      - restart: a
      - pull: {node: a, agent: reader}
"""


def mutate_response(trace, path, change, nth=-1):
    """Apply `change` to the JSON response of the `nth` request for `path` on node `a`."""
    index = trace.find_call_record(records.Wrote, path, nth, target="a")
    response = json.loads(trace.records[index].data)
    change(response)
    trace.update_record(index, data=json.dumps(response).encode())


def mutate_task_traces(trace, change):
    mutate_response(trace, "/traces", lambda response: change(response["traces"]))


@pytest.mark.parametrize(
    ("node", "text"),
    [
        ("b", "b task:started started on sim"),
        ("b", "b task:step"),
        ("b", "b task:started started on workflow"),
        ("a", "a task:completed"),
        ("a", "a message:matched"),
        ("a", "a task:started started on chat"),
        ("a", "a resumed"),
        ("a", "a submitted"),
        ("a", "a emitted"),
        ("a", "a reminder:dispatched"),
        ("a", "a task:started started on reminder"),
    ],
)
def test_event_with_different_root_than_its_cause_violates_root_kept(node, text):
    trace = MutatedTrace(WORK_SCENARIO)
    trace.update_event(trace.find_event(node, text), root_id="another")
    assert trace.violated == {("root-kept", node)}


def test_wrong_root_on_all_events_of_task_is_detected_by_chat_id():
    trace = MutatedTrace(WORK_SCENARIO)
    ref = trace.records[trace.find_event("b", "b task:started")].events[0].ref
    for index in trace.find_events("b", "b task:"):
        if trace.records[index].events[0].ref == ref:
            trace.update_event(index, root_id="another")
    assert trace.violated == {("root-kept", "b")}


def test_a_forwarded_task_must_have_the_forward_as_its_parent():
    trace = MutatedTrace(WORK_SCENARIO)
    trace.update_event(trace.find_event("b", "b task:started"), parent_id=None)
    assert "not the forward" in trace.get_violation_message("root-kept")


def test_task_forwarded_by_agentx_0_50_may_have_no_parent():
    trace = MutatedTrace("""
        nodes: {a: {version: agentx-0.50}, b: {agents: {coder: {}}}}
        steps: [send: {node: a, agent: coder, peer: b}]
    """)
    assert trace.records[trace.find_event("b", "b task:started")].events[0].parent_id is None


@pytest.mark.parametrize("summary", [f"failed: {PRIVATE_MARKER} error", "x" * 281])
def test_private_or_overlong_summary_violates_nothing_private(summary):
    trace = MutatedTrace(WORK_SCENARIO)
    trace.update_event(trace.find_event("a", "a task:completed"), summary=summary)
    assert trace.violated == {("nothing-private", "a")}


def test_remote_task_in_task_traces_violates_no_relay():
    trace = MutatedTrace(WORK_SCENARIO)
    remote_task_id = trace.records[trace.find_event("a", "b task:started")].events[0].ref
    mutate_task_traces(trace, lambda traces: traces.append({"taskId": remote_task_id}))
    assert trace.violated == {("no-relay", "a")}


@pytest.mark.parametrize(
    ("text", "expected_text"),
    [("mine", "its own event"), ("first", "woken it before"), ("third", "maxPerHour of 2")],
)
def test_extra_wake_violates_wake_once(text, expected_text):
    trace = MutatedTrace(SUBSCRIPTION_SCENARIO)
    cause = trace.records[trace.find_event("a", f"announce {text}")]
    [event] = cause.events
    summary = f"started on wake {event.id}"
    trace.add_event(
        "a", cause.t + 0.001, "task:started", summary, kind="agent", agent_id="coder", root_id=event.root_id
    )
    assert expected_text in trace.get_violation_message("wake-once")


@pytest.mark.parametrize(
    ("nth", "change", "expected_text"),
    [
        (1, lambda page: page["events"].pop(0), "never received a's status 'event 1'"),
        (2, lambda page: page["events"].pop(), "never received a's status 'event 4'"),
        (2, lambda page: page["events"].append(page["events"][0]), "read a's status 'event 3' again"),
        (3, lambda page: page.pop("gap"), "never received a's status 'event 5'"),
    ],
)
def test_page_with_missing_or_duplicate_event_violates_pull_once(nth, change, expected_text):
    trace = MutatedTrace(SUBSCRIPTION_SCENARIO)
    mutate_response(trace, "/agents/reader/events", change, nth)
    assert trace.violated - {("pull-complete", "a")} == {("pull-once", "a")}
    assert expected_text in trace.get_violation_message("pull-once")


def remove_workflow_run(trace):
    run_id = trace.records[trace.find_event("a", "a paused")].events[0].ref
    trace.update_record(trace.find_call_record(records.Answered, f"/runs/{run_id}"), status=404)


def revert_workflow_step(trace):
    run_id = trace.records[trace.find_event("a", "a paused")].events[0].ref
    mutate_response(trace, f"/runs/{run_id}", lambda response: response["steps"][0].update(status="waiting"))


def repeat_workflow_step(trace):
    [ok] = trace.records[trace.find_event("a", "a ok")].events
    trace.add_event("a", 30, "ok", ok.summary, kind="run", ref=ok.ref, root_id=ok.root_id)
    # Fail the probe, so that only the events show the violation.
    trace.update_record(trace.find_call_record(records.Answered, f"/runs/{ok.ref}"), status=503)


@pytest.mark.parametrize(
    ("mutate", "expected_text"),
    [
        (
            lambda trace: mutate_response(trace, "/api/events", lambda response: response["events"].pop()),
            "audit events",
        ),
        (lambda trace: mutate_task_traces(trace, list.clear), "the trace"),
        (remove_workflow_run, "a started workflow run"),
        (revert_workflow_step, "reported as finished"),
        (repeat_workflow_step, "run again"),
        (
            lambda trace: trace.remove_records(
                *trace.find_events("a", "a reminder:"), *trace.find_events("b", "a reminder:")
            ),
            "reminder",
        ),
    ],
)
def test_loss_of_acknowledged_write_violates_durable(mutate, expected_text):
    trace = MutatedTrace(WORK_SCENARIO)
    mutate(trace)
    assert expected_text in trace.get_violation_message("durable")


def build_audit_batch_trace(numbers, *, acknowledged):
    """Write a batch of three and crash. Afterwards the log has the events with the indexes in `numbers`."""
    trace = MutatedTrace(WORK_SCENARIO)
    mutate_response(
        trace,
        "/api/events",
        lambda response: response.update(events=[response["events"][number] for number in numbers]),
    )
    if not acknowledged:
        trace.remove_records(trace.find_call_record(records.Answered, "/api/events/batch"))
    return trace


@pytest.mark.parametrize("acknowledged", [True, False])
@pytest.mark.parametrize("numbers", [[0, 1, 2, 2], [0, 0, 2], [0, 1, 2, 0, 1, 2]])
def test_audit_event_stored_twice_violates_durable(numbers, acknowledged):
    assert "than were sent" in build_audit_batch_trace(
        numbers, acknowledged=acknowledged
    ).get_violation_message("durable")


def test_partially_stored_unacknowledged_batch_violates_durable():
    assert "only 2 of the 3 events" in build_audit_batch_trace(
        [0, 1], acknowledged=False
    ).get_violation_message("durable")


def test_only_a_batch_that_was_never_acknowledged_may_be_absent():
    assert build_audit_batch_trace([], acknowledged=True).violated == {("durable", "a")}
    for numbers in [], [0, 1, 2]:
        check_result = build_audit_batch_trace(numbers, acknowledged=False).check_result
        assert (check_result.violations, check_result.skipped_checks) == ((), ())


def test_crash_during_write_occurs_before_or_after_commit_and_before_response():
    scenario = {"nodes": ["a"], "steps": [{"audit": {"node": "a", "count": 3, "crash": True}}]}
    persisted_counts = set()
    for seed in range(8):
        result = simulate(scenario, seed=seed)
        result.raise_for_failure()
        write, read = result.check_result.context.view.calls.values()
        assert write.handled
        assert not write.response_sent
        persisted_counts.add(len(read.parse_response_body()["events"]))
    assert persisted_counts == {0, 3}


@pytest.mark.parametrize(
    "steps",
    [
        "audit: a, restart: {node: a, set: {audit: {retention: 1s}}}, wait: 2h",
        "audit: a, restart: a, request: {node: a, path: /api/events, token: apiKey, body:"
        " {category: skill, event: skill.invoke, source: cli, taskId: step-1}}",
    ],
    ids=["pruned by a later boot", "marker reused"],
)
def test_durable_is_skipped_when_audit_log_is_pruned_or_marker_is_reused(steps):
    result = simulate(parse_scenario(f"{{nodes: [a], steps: [{steps}]}}".encode(), "scenario"))
    result.raise_for_failure()
    assert [skipped.guarantee for skipped in result.check_result.skipped_checks] == ["durable"]


def test_durable_is_skipped_when_probe_fails():
    trace = MutatedTrace(WORK_SCENARIO)
    trace.update_record(trace.find_call_record(records.Answered, "/api/events"), status=503)
    assert not trace.violated
    assert [(skipped.guarantee, skipped.node) for skipped in trace.check_result.skipped_checks] == [
        ("durable", "a")
    ]


def test_success_response_to_unauthenticated_client_violates_token_needed():
    trace = MutatedTrace(WORK_SCENARIO)
    trace.update_record(trace.find_call_record(records.Answered, "/events/recent"), status=200)
    assert trace.violated == {("token-needed", "a")}


def test_open_route_that_exposes_event_violates_token_needed():
    trace = MutatedTrace(WORK_SCENARIO)
    event_id = trace.records[trace.find_event("a", "a forward")].events[0].id
    trace.update_record(
        trace.find_call_record(records.Delivered, "/health"), data=json.dumps({"id": event_id}).encode()
    )
    assert trace.violated == {("token-needed", "a")}


def test_rejected_request_that_still_publishes_violates_token_needed():
    trace = MutatedTrace(
        "{nodes: [a, b], steps: [request: {node: a, from: b, path: /mesh/announce, token: mesh, body: {text: hi}}]}"
    )
    trace.update_record(trace.find_call_record(records.Handled, "/mesh/announce"), token=False)
    trace.update_record(trace.find_call_record(records.Answered, "/mesh/announce"), status=401)
    trace.remove_records(trace.find_call_record(records.Delivered, "/mesh/announce"))
    assert "published by a rejected request" in trace.get_violation_message("token-needed")
