"""Checks that a history has every event that its node dispatched, by reading all of it at the end of a run."""

import math
from collections.abc import Iterator

from feedmesh.sim.checks.durability import HISTORY_PATH, get_probe_calls
from feedmesh.sim.checks.results import CheckContext, CheckFailure, Finding, MissingEvidence, describe_event
from feedmesh.sim.checks.served import ServedBus, WrongResponseError, is_checkable
from feedmesh.sim.trace.views import Call
from feedmesh.sim.trace.views.selection import QueryFilter


def check_history_complete(context: CheckContext) -> Iterator[Finding]:
    view = context.view
    for machine in view.machines.values():
        boot = machine.boots[-1]
        if not boot.has_history:
            continue
        calls = [
            call
            for (node, path), call in reversed(get_probe_calls(view).items())
            if node == machine.node and path.startswith(HISTORY_PATH)
        ]
        if not calls or not all(call.succeeded and is_checkable(call) for call in calls):
            yield MissingEvidence(boot, "its history could not be read")
            continue
        try:
            _verify_history(ServedBus(view, boot), calls)
        except WrongResponseError as error:
            yield CheckFailure(
                boot, calls[-1].opened.t, f"its history {error}", (error.entry, calls[0].opened)
            )


def _verify_history(served: ServedBus, calls: list[Call]) -> None:
    """Verify the consecutive pages of `calls`, which start at the oldest stored event."""
    machine, boot, selector = served.machine, served.boot, QueryFilter({}, served.boot.name)
    pages = [call.parse_response_body() for call in calls]
    assert calls[-1].response_sent
    t = calls[-1].response_sent.t + served.tolerance_s
    has_gap = any(page.get("gap") for page in pages)
    next_index = 0
    for fields in (*(fields for page in pages for fields in page.get("events", ())), None):
        if fields is None:
            end = served.count_entries_before(calls[0].opened.t)
        else:
            end = served.verify_event(fields, selector, next_index).index
        for entry in machine.bus[next_index:end]:
            if machine.is_stored(entry, boot, t):
                raise WrongResponseError(f"lacks {describe_event(entry)}, which it had dispatched", entry)
            if next_index and not has_gap:
                raise WrongResponseError(f"lacks {describe_event(entry)}, and reports no gap", entry)
        next_index = end + 1
    may_have_lost = boot.resumes_from or machine.get_unexpired_from_index(t)
    if has_gap and not may_have_lost and not served.has_upstream_gap(selector, 0, math.inf):
        raise WrongResponseError("reports a gap, although no event was lost")
