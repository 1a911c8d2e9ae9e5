"""Checks that acknowledged writes survive a restart, and that audit batches are stored atomically.

A trace shows stored data only if it is read back, so each run ends with the requests from `build_probes`.
"""

import math
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple
from urllib.parse import unquote

from feedmesh.sim.checks.results import CheckContext, CheckFailure, Finding, MissingEvidence
from feedmesh.sim.trace import Trace
from feedmesh.sim.trace.event_data import get_event_data
from feedmesh.sim.trace.markers import STEP_MARKER_PATTERN
from feedmesh.sim.trace.records import Answered, Booted, Handled, Opened, Wrote
from feedmesh.sim.trace.views import Boot, BusEntry, Call, Machine, TraceView

# The maximum number of rows in one response.
_MAX_PAGE_SIZE = 1000
_TASK_TRACES_PATH = f"/traces?limit={_MAX_PAGE_SIZE}"
HISTORY_PATH = "/events/history?limit=10000"
_AUDIT_PATH = "/api/events"
_PROBE_RECORD_TYPES = frozenset({Booted, Opened, Handled, Answered, Wrote})
_FINAL_REMINDER_TYPES = ("reminder:dispatched", "reminder:skipped")


class Probe(NamedTuple):
    """A GET request that reads stored data back at the end of a run."""

    node: str
    path: str  # with its query
    api_key: bool = False  # send the API key instead of the mesh token
    is_paged: bool = False  # repeat it with each response's `next` as `since`, until no events are left


def build_probes(trace: Trace) -> list[Probe]:
    """Return the requests to send after the mesh has converged."""
    # Only boots and POST requests are needed, which are much faster to index than the whole trace.
    relevant: list[Any] = [record for record in trace if type(record) in _PROBE_RECORD_TYPES]
    post_call_ids = {record.call for record in relevant if type(record) is Opened and record.method == "POST"}
    view = TraceView(
        [record for record in relevant if type(record) is Booted or record.call in post_call_ids]
    )
    has_agents = any(
        boot.booted.settings.agents for machine in view.machines.values() for boot in machine.boots
    )
    task_trace_probes = [Probe(node, _TASK_TRACES_PATH) for node in view.machines if has_agents]
    return [
        *task_trace_probes,
        *(
            Probe(node, HISTORY_PATH, is_paged=True)
            for node, it in view.machines.items()
            if it.boots[-1].has_history
        ),
        *dict.fromkeys(filter(None, (_find_probe(call) for call, _ in _iter_writes_before_restart(view)))),
    ]


def _iter_writes_before_restart(view: TraceView) -> Iterator[tuple[Call, Boot]]:
    """Yield each POST that was handled by a process other than its node's last, with that process."""
    for call in view.calls.values():
        boot = call.server
        if call.opened.method == "POST" and boot and boot is not view.machines[boot.node].boots[-1]:
            yield call, boot


def _find_probe(write: Call) -> Probe | None:
    node, path = write.opened.target, write.opened.path
    if path.startswith(_AUDIT_PATH) and (marker := _find_step_marker(_parse_audit_events(write))):
        return Probe(node, f"{_AUDIT_PATH}?taskId={marker}&limit={_MAX_PAGE_SIZE}", api_key=True)
    if path.startswith("/workflows/") and (run_id := write.parse_response_body().get("runId")):
        return Probe(node, f"/runs/{run_id}")
    return None


def _parse_audit_events(write: Call) -> list[dict[str, Any]]:
    """Return the events in the request body, or an empty list if it is neither an event nor a batch."""
    request = write.parse_request_body()
    events = request.get("events", [request])
    return events if isinstance(events, list) and all(isinstance(event, dict) for event in events) else []


def _find_step_marker(events: list[dict[str, Any]]) -> str | None:
    task_ids = {str(event.get("taskId")) for event in events}
    return marker if len(task_ids) == 1 and STEP_MARKER_PATTERN.fullmatch(marker := task_ids.pop()) else None


def get_probe_calls(view: TraceView) -> dict[tuple[str, str], Call]:
    """Return the probe requests in the trace, by node and path."""
    reads = {}
    for call in reversed(view.calls.values()):
        if view.settled_time is None or (opened := call.opened).t < view.settled_time:
            break
        if opened.source == opened.target:
            reads[opened.target, f"{opened.path}?{opened.query}".rstrip("?")] = call
    return reads


def get_task_traces(view: TraceView) -> dict[str, list[dict[str, Any]]]:
    """Return the final `/traces` list of each node for which that probe succeeded."""
    responses = {
        node: call.parse_response_body()
        for (node, path), call in get_probe_calls(view).items()
        if path == _TASK_TRACES_PATH
    }
    return {node: response["traces"] for node, response in responses.items() if "traces" in response}


def check_durable(context: CheckContext) -> Iterator[Finding]:
    view = context.view
    reads, task_traces = get_probe_calls(view), get_task_traces(view)
    finished_counts = Counter(
        (node, task_trace.get("chatId"))
        for node, node_traces in task_traces.items()
        for task_trace in node_traces
        if task_trace.get("status") == "ok"
    )
    published = view.published.values()
    fired = {
        (own_entry.boot.node, own_entry.event.ref)
        for own_entry in published
        if own_entry.event.type in _FINAL_REMINDER_TYPES
    }
    # A workflow run may advance during the probes, so only `ok` events from before the probes are counted.
    ok_step_counts = Counter(
        own_entry.event.ref
        for own_entry in published
        if own_entry.event.type == "ok"
        and own_entry.t < view.end
        and not _is_rolled_back(view, own_entry.boot, own_entry.t)
    )
    fired |= {
        (call.opened.target, unquote(call.opened.path.split("/")[2]))
        for call in view.calls.values()
        if call.opened.path.startswith("/reminders/") and call.opened.path.endswith("/cancel")
    }
    forwarded = _get_forwarded_tasks(view)
    counted_tasks: set[tuple[str, object]] = set()
    for call, boot in _iter_writes_before_restart(view):
        node, path = boot.node, call.opened.path
        if not call.succeeded or _is_write_rolled_back(view, call):
            continue
        if path.startswith("/workflows/") and (probe := _find_probe(call)):
            yield from _check_workflow_run(
                call, reads.get((node, probe.path)), ok_step_counts[call.parse_response_body()["runId"]]
            )
        elif path == "/task" and "content" in call.parse_response_body() and (chat_id := call.find_chat_id()):
            # A request that repeats an idempotency key gets the result of the same task.
            task_id = call.parse_response_body().get("taskId") or call.opened.call
            finished_counts[node, chat_id] -= (node, task_id) not in counted_tasks
            counted_tasks.add((node, task_id))
            if node not in task_traces or len(task_traces[node]) >= _MAX_PAGE_SIZE:
                yield MissingEvidence(boot, "its task traces could not be read completely")
            elif finished_counts[node, chat_id] < 0 and (node, chat_id) not in forwarded:
                yield _build_data_loss_failure(call, "the trace of a completed task")
        elif path == "/reminders" and (node, call.parse_request_body().get("id")) not in fired:
            if _was_due(call, view.machines[node], view):
                yield _build_data_loss_failure(call, "an accepted reminder")
            else:
                yield MissingEvidence(boot, "a reminder was not yet due at the end of the run")
    yield from _check_repeated_steps(view)
    yield from _check_audit_log(view, reads)


def _is_rolled_back(view: TraceView, boot: Boot, t: float, until: float = math.inf) -> bool:
    return view.machines[boot.node].storage.is_rolled_back(t, until)


def _is_write_rolled_back(view: TraceView, write: Call) -> bool:
    return bool(
        write.server and write.response_sent and _is_rolled_back(view, write.server, write.response_sent.t)
    )


def _check_workflow_run(write: Call, read: Call | None, ok_step_count: int) -> Iterator[Finding]:
    assert write.server
    if read is None or read.status not in (200, 404):
        yield MissingEvidence(write.server, "a workflow run could not be read back")
    elif read.status == 404:
        yield _build_data_loss_failure(write, "a started workflow run")
    elif (
        sum(step.get("status") == "ok" for step in read.parse_response_body().get("steps", ()))
        < ok_step_count
    ):
        yield _build_data_loss_failure(write, "a workflow step that was reported as finished")


def _check_audit_log(view: TraceView, reads: dict[tuple[str, str], Call]) -> Iterator[Finding]:
    writes = [
        (call, boot)
        for call, boot in _iter_writes_before_restart(view)
        if call.opened.path.startswith(_AUDIT_PATH)
    ]
    write_counts = Counter(
        _find_probe(call)
        for call in (view.calls.values() if writes else ())
        if call.opened.method == "POST" and call.opened.path.startswith(_AUDIT_PATH)
    )
    for write, boot in writes:
        probe = _find_probe(write)
        later_boots = view.machines[boot.node].boots[boot.number :]
        if not probe or write_counts[probe] > 1:
            if write.succeeded:
                yield MissingEvidence(boot, "an audit write had no unique step marker in taskId")
        # The node may have changed to a version without an audit log.
        elif not (read := reads.get((boot.node, probe.path))) or read.status != 200:
            yield MissingEvidence(boot, "its audit log could not be read back")
        elif any(settings.audit.retention_s for later in later_boots for _, settings in later.periods):
            yield MissingEvidence(boot, "audit.retention is set, so its audit events may have been pruned")
        elif message := _find_batch_error(
            write, read, may_be_absent=not write.succeeded or _is_write_rolled_back(view, write)
        ):
            yield CheckFailure(boot, boot.end, message, (write.opened, write.response_sent, boot.stopped))


def _find_batch_error(write: Call, read: Call, *, may_be_absent: bool) -> str | None:
    """Compare the batch that `write` sent with what `read` returned, and describe any violation.

    Each event must be stored exactly once. With `may_be_absent`, the batch may be missing, but only entirely.
    """
    sent, persisted = (
        Counter(str(event.get("numericValue")) for event in events)
        for events in (_parse_audit_events(write), read.parse_response_body().get("events", ()))
    )
    if extra := (persisted - sent).total():
        return f"its audit log contains {extra} more of a batch's events than were sent"
    if persisted != sent and not may_be_absent:
        return "acknowledged audit events did not survive a restart"
    if persisted != sent and persisted:
        return f"its audit log contains only {persisted.total()} of the {sent.total()} events of a batch"
    return None


def _get_forwarded_tasks(view: TraceView) -> set[tuple[str, str | None]]:
    """Return the `(node, chat id)` of each forwarded task. The forwarding node stores no task trace."""
    tasks = (call for call in view.calls.values() if call.opened.path == "/task")
    return {
        (call.opened.source, call.find_chat_id())
        for call in tasks
        if call.opened.source != call.opened.target
    }


def _was_due(call: Call, machine: Machine, view: TraceView) -> bool:
    try:
        due = datetime.fromisoformat(call.parse_request_body()["due"]).timestamp()
    except KeyError, TypeError, ValueError:
        return False
    return view.settling_time is not None and due < view.epoch_s + view.settling_time + sum(
        skew.by_s for skew in machine.skews
    )


def _check_repeated_steps(view: TraceView) -> Iterator[Finding]:
    """A workflow run's `ok` event marks a step as finished, so it must not be repeated after a restart."""
    first: dict[tuple[str, object], BusEntry] = {}  # by run and step
    for own_entry in view.published.values():
        if own_entry.event.kind == "run" and own_entry.event.type == "ok" and own_entry.event.ref:
            key = own_entry.event.ref, get_event_data(own_entry.event).get("step")
            earlier = first.setdefault(key, own_entry)
            if _is_rolled_back(view, earlier.boot, earlier.t, own_entry.t):
                first[key] = own_entry
            elif earlier.boot is not own_entry.boot:
                message = "a finished workflow step was run again after a restart"
                yield CheckFailure(
                    earlier.boot, own_entry.t, message, (earlier, earlier.boot.stopped, own_entry)
                )


def _build_data_loss_failure(call: Call, description: str) -> CheckFailure:
    assert call.server
    evidence = (call.opened, call.response_sent, call.server.stopped)
    return CheckFailure(call.server, call.server.end, f"{description} did not survive a restart", evidence)
