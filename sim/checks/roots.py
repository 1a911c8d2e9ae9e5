"""Checks that all events caused by one entry point have the same `rootId`.

An event's cause is derived without the `rootId` under test. Events that refer to the same record (a task
trace, a workflow run, a message, a reminder) have the same cause. A task's chat id identifies its cause: a
step marker, a workflow run, or the event that woke the agent. A `forward` event's cause is the chat id in the
request that it led to.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from feedmesh.sim.checks.results import CheckContext, CheckFailure, Finding, MissingEvidence, describe_event
from feedmesh.sim.trace.event_data import get_event_data
from feedmesh.sim.trace.views import BusEntry, Call, TraceView
from feedmesh.sim.trace.views.machines import get_time

VERSION_WITHOUT_ROOTS = "agentx-0.50"

_KINDS_WITH_CAUSES = frozenset({"agent", "run", "task", "signal", "message", "channel", "reminder", "mesh"})


class Chat(NamedTuple):
    channel: str
    id: str


def find_chat(entry: BusEntry) -> Chat | None:
    """Return the chat of a `task:started` event, or `None` for any other event."""
    data = get_event_data(entry.event) if entry.event.type == "task:started" else {}
    return Chat(str(data.get("channel")), str(data["chatId"])) if "chatId" in data else None


def check_root_kept(context: CheckContext) -> Iterator[Finding]:
    view = context.view
    events = sorted(
        (
            own_entry
            for own_entry in view.published.values()
            if own_entry.event.kind in _KINDS_WITH_CAUSES and own_entry.boot.version != VERSION_WITHOUT_ROOTS
        ),
        key=get_time,
    )
    run_ids = {
        own_entry.event.ref for own_entry in events if own_entry.event.kind == "run" and own_entry.event.ref
    }
    forwards = _ForwardIndex(view)
    yield from forwards.findings
    first: dict[str, BusEntry] = {}
    for own_entry in events:
        for cause in _iter_causes(own_entry, view, run_ids, forwards):
            earlier = first.get(cause) or view.published.get(cause) or first.setdefault(cause, own_entry)
            if earlier.event.root_id != own_entry.event.root_id:
                message = (
                    f"{describe_event(own_entry)} has a different rootId from {describe_event(earlier)}, "
                    "which has the same cause"
                )
                yield CheckFailure(own_entry.boot, own_entry.t, message, (earlier, own_entry))
        chat = find_chat(own_entry)
        parents = (
            forwards.by_target.get((own_entry.boot.node, chat.id))
            if chat and chat.id not in forwards.rootless_chat_ids
            else None
        )
        if parents and own_entry.event.parent_id not in parents:
            message = f"the parent of {describe_event(own_entry)} is not the forward event that caused it"
            yield CheckFailure(
                own_entry.boot, own_entry.t, message, (next(iter(parents.values())), own_entry)
            )


def _iter_causes(
    own_entry: BusEntry, view: TraceView, run_ids: set[str], forwards: _ForwardIndex
) -> Iterator[str]:
    event = own_entry.event
    if event.ref and (event.kind in ("agent", "run", "task") or event.ref in view.markers):
        yield event.ref
    if event.kind in ("task", "signal") and (run_id := str(get_event_data(event).get("runId"))) in run_ids:
        yield run_id
    chat_id = chat.id if (chat := find_chat(own_entry)) else forwards.chat_ids.get(event.id)
    is_unique = chat_id in view.markers or chat_id in run_ids or chat_id in view.published
    if chat_id and is_unique and chat_id not in forwards.rootless_chat_ids:
        yield chat_id


class _ForwardIndex:
    """The `/task` requests between nodes, each matched with its `forward` event."""

    def __init__(self, view: TraceView) -> None:
        self.chat_ids: dict[str, str] = {}  # by the id of the forward event
        # By target and chat id.
        self.by_target: dict[tuple[str, str], dict[str, BusEntry]] = defaultdict(dict)
        self.rootless_chat_ids: set[str] = set()  # chat ids forwarded without their root
        self.findings: list[Finding] = []
        forwarders = {
            own_entry.boot for own_entry in view.published.values() if own_entry.event.type == "forward"
        }
        for call in view.calls.values():
            opened = call.opened
            may_forward = call.caller in forwarders or (
                call.caller and call.caller.version == VERSION_WITHOUT_ROOTS
            )
            if may_forward and opened.path == "/task" and opened.source != opened.target:
                self._add_task_request(call, view)

    def _add_task_request(self, call: Call, view: TraceView) -> None:
        assert call.caller
        opened, request, chat_id = call.opened, call.parse_request_body(), call.find_chat_id()
        forward = view.published.get(str(request.get("parentEventId")))
        if chat_id is None:
            self.findings.append(MissingEvidence(call.caller, "a task that it forwarded has no chatId"))
        elif call.caller.version == VERSION_WITHOUT_ROOTS:
            self.rootless_chat_ids.add(chat_id)
        elif not forward or forward.event.type != "forward" or forward.boot is not call.caller:
            message = f"it sent a task to {opened.target} whose parentEventId is not its forward event"
            self.findings.append(CheckFailure(call.caller, opened.t, message, (opened,)))
        elif request.get("rootId") != forward.event.root_id:
            message = f"it sent a task to {opened.target} without the rootId of its forward event"
            self.findings.append(CheckFailure(call.caller, opened.t, message, (forward, opened)))
            self.rootless_chat_ids.add(chat_id)
        else:
            self.chat_ids[forward.event.id] = chat_id
            self.by_target[opened.target, chat_id][forward.event.id] = forward
