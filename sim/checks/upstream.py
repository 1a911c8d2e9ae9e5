"""Checks that a node's own `feed:gap` reaches each reader whose filter could have matched the lost events."""

from collections.abc import Iterator, Mapping

from feedmesh.actors.store.traces import PREVIEW_CHARS
from feedmesh.sim.checks.digests import describe_upstream_gap, iter_digest_failures
from feedmesh.sim.checks.durability import get_task_traces
from feedmesh.sim.checks.pages import iter_pull_failures, iter_recent_failures
from feedmesh.sim.checks.readers import iter_stream_failures
from feedmesh.sim.checks.results import CheckContext, CheckFailure, Finding, describe_event
from feedmesh.sim.checks.roots import find_chat
from feedmesh.sim.checks.served import HiddenGapError
from feedmesh.sim.checks.subscriptions import find_stable_subscriptions
from feedmesh.sim.trace.views import BusEntry, Machine
from feedmesh.sim.trace.views.selection import is_own_gap, may_have_lost


def check_gap_reaches_readers(context: CheckContext) -> Iterator[Finding]:
    if any(feed.gaps for feed in context.checked_feeds):
        for iter_failures in (
            iter_stream_failures,
            iter_pull_failures,
            iter_recent_failures,
            iter_digest_failures,
        ):
            yield from (it for it, error in iter_failures(context) if isinstance(error, HiddenGapError))
        for node, task_traces in get_task_traces(context.view).items():
            messages = {it.get("taskId"): str(it.get("originalMessage")) for it in task_traces}
            yield from _check_wake_messages(context.view.machines[node], messages)


def _check_wake_messages(machine: Machine, messages: Mapping[object, str]) -> Iterator[Finding]:
    """Check that each affected agent's wake message reports a gap, at the latest in the first wake after it."""
    gaps: list[BusEntry] = []
    reported: set[tuple[BusEntry, str]] = set()  # a gap, and an agent whose wake reported it
    causes = {entry.event.id: entry for entry in machine.bus} if messages else {}
    for entry in machine.own_entries:
        boot, agent = entry.boot, entry.event.agent_id or ""
        if is_own_gap(entry.event, boot.name) and boot.version == "feedmesh":
            gaps.append(entry)
        if not gaps or not (chat := find_chat(entry)) or chat.channel != "wake":
            continue
        message, cause = messages.get(entry.event.ref), causes.get(chat.id)
        for gap in gaps:
            # A list of traces truncates long messages, and a rollback deletes traces.
            if message is None or len(message) >= PREVIEW_CHARS or describe_upstream_gap(gap) in message:
                reported.add((gap, agent))
            elif (
                cause
                and gap.boot is cause.boot is boot
                and gap.index <= cause.index < entry.index
                and (gap, agent) not in reported
                and _concerns_wakes(gap, agent)
            ):
                failure_message = f"the wake of {agent} reports no gap for {describe_event(gap)}"
                yield CheckFailure(boot, entry.t, failure_message, (gap, cause, entry))


def _concerns_wakes(gap: BusEntry, agent: str) -> bool:
    subscriptions = find_stable_subscriptions(gap.boot, agent, gap.t) or ()
    return any(it.delivery == "wake" and may_have_lost(gap.event, it.nodes) for it in subscriptions)
