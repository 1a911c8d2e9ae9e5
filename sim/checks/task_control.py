"""Checks that a task runs once, and does not start after its cancellation or its deadline."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from urllib.parse import unquote

from feedmesh.sim.checks.results import CheckContext, CheckFailure, Finding
from feedmesh.sim.checks.roots import Chat, find_chat
from feedmesh.sim.trace.event_data import get_event_data
from feedmesh.sim.trace.views import BusEntry, Call, TraceView

# Timestamps and deadlines are rounded to a millisecond.
_ROUNDING_S = 0.002


def _list_task_starts(view: TraceView) -> list[tuple[BusEntry, Chat]]:
    """Return the `task:started` events of all feedmesh processes, in each machine's order."""
    return [
        (entry, chat)
        for machine in view.machines.values()
        for entry in machine.own_entries
        if entry.event.type == "task:started"
        and entry.boot.version == "feedmesh"
        and (chat := find_chat(entry))
    ]


def _find_parent(view: TraceView, entry: BusEntry | None) -> BusEntry | None:
    return view.published.get(entry.event.parent_id or "") if entry else None


def check_task_once(context: CheckContext) -> Iterator[Finding]:
    """Tasks are identified by their causes, not by the idempotency keys under test."""
    view = context.view
    groups: dict[tuple[object, ...], list[BusEntry]] = defaultdict(list)
    for task, chat in _list_task_starts(view):
        parent = _find_parent(view, task)
        forward = parent if parent and parent.event.type == "forward" else None
        cause = _find_parent(view, forward) if forward else parent
        if cause is None or not _has_kept_data(view, cause):
            continue
        if cause.event.type == "message:matched":
            key: tuple[object, ...] = (cause.boot.node, cause.boot.name, chat, cause.event.ref)
            limit, description = 1, f"the message {cause.event.ref}"
        elif forward and (cause.event.kind, cause.event.type) == ("run", "created"):
            key = (task.boot, cause, task.event.agent_id)
            limit, description = _count_peer_steps(cause, forward), f"a step of {cause.boot.node}'s run"
        else:
            continue
        groups[key].append(task)
        if len(groups[key]) > limit > 0 and _has_kept_data(view, task):
            message = f"it started a second task for {description}"
            yield CheckFailure(task.boot, task.t, message, (cause, *groups[key]))


def _has_kept_data(view: TraceView, entry: BusEntry) -> bool:
    """Return whether the machine of `entry` always ran feedmesh, and never had its data replaced."""
    machine = view.machines[entry.boot.node]
    return not machine.storage.rollbacks and all(boot.version == "feedmesh" for boot in machine.boots)


def _count_peer_steps(created: BusEntry, forward: BusEntry) -> int:
    """Return how many of the run's steps could have caused `forward`, by any settings of its process."""
    name, peer = (
        get_event_data(created.event).get("workflowId", ""),
        get_event_data(forward.event).get("peer"),
    )
    return max(
        (
            sum(step.agent == forward.event.agent_id and step.peer in (peer, None) for step in workflow.steps)
            for _, settings in created.boot.periods
            if (workflow := settings.workflows.get(name))
        ),
        default=0,
    )


def check_no_late_start(context: CheckContext) -> Iterator[Finding]:
    view = context.view
    if not (starts := _list_task_starts(view)):
        return
    cancellations: dict[tuple[str, str], Call] = {}  # the first for each node and id of a task or a run
    deadlines: dict[tuple[str, object], Call] = {}  # the last for each node and `forward` event id
    for call in view.calls.values():
        if call.opened.method != "POST" or call.handled is None:
            continue
        match call.opened.path.split("/"):
            case ["", "tasks" | "runs", item_id, "cancel"] if call.succeeded:
                if not call.parse_request_body().get("peer"):
                    cancellations.setdefault((call.opened.target, unquote(item_id)), call)
            case ["", "task"] if call.status != 412:
                if isinstance((request := call.parse_request_body()).get("deadline"), int):
                    deadlines[call.opened.target, request.get("parentEventId")] = call
    run_ends = {
        (entry.boot.node, entry.event.ref): entry
        for entry in view.published.values()
        if entry.event.kind == "run" and entry.event.type in ("failed", "canceled")
    }
    for task, chat in starts:
        node, run_id = task.boot.node, chat.id if chat.channel == "workflow" else ""
        if view.machines[node].storage.rollbacks:
            continue
        for item_id in (task.event.ref or "", run_id):
            if (cancellation := cancellations.get((node, item_id))) and _is_after_request(
                view, task, cancellation
            ):
                message = "it started a task after its cancellation had arrived"
                yield CheckFailure(task.boot, task.t, message, (cancellation.opened, task))
        if (end := run_ends.get((node, run_id))) and end.index < task.index:
            yield CheckFailure(task.boot, task.t, "it started a task after its run had ended", (end, task))
        if request_call := deadlines.get((node, task.event.parent_id or "")):
            late_s = _get_wall_time(task) - request_call.parse_request_body()["deadline"] / 1000
            if late_s > _ROUNDING_S + view.tolerance_s:
                message = f"it started a task {late_s:.1f} s after its deadline"
                yield CheckFailure(task.boot, task.t, message, (request_call.opened, task))


def _get_wall_time(entry: BusEntry) -> float:
    return datetime.fromisoformat(entry.event.at).timestamp()


def _is_after_request(view: TraceView, entry: BusEntry, call: Call) -> bool:
    """Return whether `entry` was created after `call` was handled. It may be dispatched a commit later."""
    assert call.handled
    handled_time = call.handled.t + _ROUNDING_S + view.tolerance_s
    skew_s = sum(skew.by_s for skew in view.machines[entry.boot.node].skews if skew.t <= entry.t)
    return entry.t > handled_time and _get_wall_time(entry) > view.epoch_s + skew_s + handled_time
