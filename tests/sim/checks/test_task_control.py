"""The checkers of `task-once` and `no-late-start`."""

import json

from feedmesh.sim.trace import records
from tests.sim.checks.trace_mutation import MutatedTrace

SCENARIO = """
    nodes:
      a: {workflows: {w: {steps: [{agent: x, peer: b, message: Deploy, timeout: 1m}]}}}
      b: {peers: [], agents: {x: {takes: 5s}}}
    steps:
      - run: {node: a, workflow: w, as: run}
      - wait: 1s
      - cancelWork: {node: a, target: run}
      - message: {node: b, agent: x, id: m}
"""


def duplicate_task_start(trace, chat):
    index = trace.find_event("b", f"task:started started on {chat}")
    event = trace.records[index].events[0]
    fields = {name: getattr(event, name) for name in ("root_id", "parent_id", "agent_id", "data")}
    trace.add_event(
        "b", trace.get_time(index), event.type, event.summary, kind="agent", ref="other", **fields
    )
    [copy_index] = trace.find_events("b", event.summary)[1:]
    trace.update_event(copy_index, at=event.at)


def test_second_task_for_step_violates_task_once():
    trace = MutatedTrace(SCENARIO)
    duplicate_task_start(trace, "workflow")
    assert "a step of a's run" in trace.get_violation_message("task-once")


def test_second_task_for_message_violates_task_once():
    trace = MutatedTrace(SCENARIO)
    duplicate_task_start(trace, "chat")
    assert "the message m" in trace.get_violation_message("task-once")


def test_start_after_cancellation_violates_no_late_start():
    trace = MutatedTrace(SCENARIO)
    index = trace.find_event("b", "task:started started on workflow")
    trace.update_event(index, at="2999-01-01T00:00:00.000Z")
    trace.delay_record(index, 3)
    assert "after its cancellation" in trace.get_violation_message("no-late-start")


def test_start_after_deadline_violates_no_late_start():
    trace = MutatedTrace(SCENARIO)
    [index] = trace.find_records(records.Opened, path="/task")
    request = json.loads(trace.records[index].body)
    trace.update_record(index, body=json.dumps(request | {"deadline": request["sentAt"] - 1000}).encode())
    assert trace.violated == {("no-late-start", "b")}
