"""Checks that an event has the same fields everywhere as in its publish request, and that none is invented."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

import msgspec

from feedmesh.sim.checks.results import CheckContext, CheckFailure, Finding, MissingEvidence, describe_event
from feedmesh.sim.trace.views import BusEntry, Call, TraceView

_MAX_SUMMARY_CHARS = 280
_COPIED_FIELDS = ("kind", "type", "agentId", "ref", "data")
_TIMESTAMP_RESOLUTION_S = 0.002


def find_changed_fields(original: Mapping[str, Any], copy: Mapping[str, Any]) -> str:
    """Return the names of the fields that differ between two JSON envelopes, separated by commas."""
    return ", ".join(name for name in {**original, **copy} if original.get(name) != copy.get(name))


def check_same_content(context: CheckContext) -> Iterator[Finding]:
    view = context.view
    for machine in view.machines.values():
        for entry in machine.bus:
            origin = view.published.get(entry.event.id)
            if origin is None:
                yield from _check_unpublished_event(view, entry)
            elif origin is not entry and origin.event != entry.event:
                yield from _check_copy(origin, entry)
    for call in view.calls.values():
        if call.opened.path == "/events/publish" and call.succeeded:
            yield from _check_publish_request(view, call)


def _check_copy(origin: BusEntry, entry: BusEntry) -> Iterator[Finding]:
    original = msgspec.to_builtins(origin.event)
    if entry.boot.version != "feedmesh" and entry.event.data is None:
        original.pop("data", None)  # AgentX drops it.
    if changed := find_changed_fields(original, msgspec.to_builtins(entry.event)):
        message = f"{describe_event(origin)} arrived with a different {changed}"
        yield CheckFailure(entry.boot, entry.t, message, (origin, entry))


def _check_unpublished_event(view: TraceView, entry: BusEntry) -> Iterator[Finding]:
    event = entry.event
    publishers = [
        boot for machine in view.machines.values() for boot in machine.boots if boot.name == event.node
    ]
    if not all(boot.booted.witnessed for boot in publishers):
        yield MissingEvidence(entry.boot, f"the bus of {event.node} was only partly recorded")
    # A follower cannot detect a valid frame that is injected in the peer's own name.
    elif not any(
        event.id in injected.frame and injected.link == (entry.boot.node, boot.node)
        for injected in view.injections
        for boot in publishers
    ):
        message = f"its bus has {describe_event(entry)}, which no node published"
        yield CheckFailure(entry.boot, entry.t, message, (entry,))


def _check_publish_request(view: TraceView, call: Call) -> Iterator[Finding]:
    boot, response = call.server, call.response_sent
    if not (
        boot and response and boot.booted.witnessed and boot.version == "feedmesh" and call.written_chunks
    ):
        return
    body = call.parse_request_body()
    drafts, ids = body.get("events", [body]), call.parse_response_body().get("ids")
    if not body or ids is None:
        return  # The trace has a compressed request or a truncated response.
    entries = [entry for entry in map(view.published.get, ids) if entry]
    if len(entries) != len(drafts):
        message = f"it acknowledged {len(drafts)} event(s), but published {len(entries)}"
        yield CheckFailure(boot, response.t, message, (call.opened, response))
        return
    for draft, entry in zip(drafts, entries, strict=True):
        if changed := _find_changed_draft_field(draft, entry):
            message = f"it published {describe_event(entry)} with a different {changed} than requested"
            yield CheckFailure(boot, entry.t, message, (call.opened, entry))
    if entries and not _is_timestamp_plausible(view, call, entries[-1]):
        message = f"it published {describe_event(entries[-1])} with an `at` that is not its clock's time"
        yield CheckFailure(boot, entries[-1].t, message, (call.opened, entries[-1]))


def _find_changed_draft_field(draft: Mapping[str, Any], entry: BusEntry) -> str | None:
    event = entry.event
    values = (event.kind, event.type, event.agent_id, event.ref, event.data)
    for name, value in zip(_COPIED_FIELDS, values, strict=True):
        if draft.get(name) != value:
            return name
    for name, id_ in ("rootId", event.root_id), ("parentId", event.parent_id):
        if draft.get(name) not in (None, id_):
            return name
    summary = " ".join(draft["summary"].split())
    if len(summary) > _MAX_SUMMARY_CHARS:
        summary = summary[: _MAX_SUMMARY_CHARS - 1] + "…"
    return None if summary == event.summary else "summary"


def _is_timestamp_plausible(view: TraceView, call: Call, entry: BusEntry) -> bool:
    """Return whether `at` is between the request and the dispatch. Real clocks are not in the trace."""
    skews = view.machines[entry.boot.node].skews
    if view.tolerance_s or any(call.opened.t <= skew.t <= entry.t for skew in skews):
        return True
    offset_s = view.epoch_s + sum(skew.by_s for skew in skews if skew.t < entry.t)
    try:
        t = datetime.fromisoformat(entry.event.at).timestamp() - offset_s
    except ValueError:
        return False
    return call.opened.t - _TIMESTAMP_RESOLUTION_S <= t <= entry.t + _TIMESTAMP_RESOLUTION_S
