"""Checks that summaries contain no private data, and that remote clients need a token with the permission."""

from collections.abc import Iterator

from feedmesh.actors.events.envelope import MAX_SUMMARY_CHARS
from feedmesh.sim.checks.results import CheckContext, CheckFailure, Finding
from feedmesh.sim.trace import PRIVATE_MARKER
from feedmesh.sim.trace.views import Call, TraceView

# These paths serve events, or the records that events refer to.
_PROTECTED_PATHS = ("/events", "/agents/", "/traces", "/runs/", "/reminders/", "/api/")


def check_nothing_private(context: CheckContext) -> Iterator[Finding]:
    for machine in context.view.machines.values():
        for own_entry in machine.own_entries:
            summary = own_entry.event.summary
            if len(summary) > MAX_SUMMARY_CHARS:
                message = (
                    f"the summary of its {own_entry.event.type} has {len(summary)} characters, "
                    f"over the limit of {MAX_SUMMARY_CHARS}"
                )
                yield CheckFailure(own_entry.boot, own_entry.t, message, (own_entry,))
            if PRIVATE_MARKER in summary or PRIVATE_MARKER in str(own_entry.event.data):
                field = "summary" if PRIVATE_MARKER in summary else "data"
                message = f"the {field} of its {own_entry.event.type} contains private text"
                yield CheckFailure(own_entry.boot, own_entry.t, message, (own_entry,))


def check_token_needed(context: CheckContext) -> Iterator[Finding]:
    for call in context.view.calls.values():
        opened = call.opened
        if not call.server or not call.handled or call.handled.token or opened.source == opened.target:
            continue
        if call.succeeded and (opened.method == "POST" or opened.path.startswith(_PROTECTED_PATHS)):
            outcome = f"received status {call.status} for {opened.method} {opened.path}"
        elif any(event_id in context.view.published for event_id in call.get_delivered_ids()):
            outcome = f"read events from {opened.path}"
        elif _was_published(call, context.view):
            outcome = f"had its event published by a rejected request to {opened.path}"
        else:
            continue
        message = f"a client on {opened.source} {outcome} without a valid token"
        yield CheckFailure(call.server, call.handled.t, message, (opened, call.response_sent))


def _was_published(call: Call, view: TraceView) -> bool:
    texts = [call.parse_request_body().get(field) for field in ("text", "summary")]
    entries_during_call = view.machines[call.opened.target].bus[
        call.bus_length_at_request : call.bus_length_at_response
    ]
    return any(
        entry.event.summary in texts and view.published.get(entry.event.id) is entry
        for entry in entries_during_call
    )
