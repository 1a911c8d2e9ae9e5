"""Checks that events arrive at most once, in order, and directly from their publisher."""

import math
from collections.abc import Iterator

from feedmesh.sim.checks.durability import get_task_traces
from feedmesh.sim.checks.results import CheckContext, CheckFailure, Finding, MissingEvidence, describe_event
from feedmesh.sim.trace.views import Attempt, BusEntry, Feed
from feedmesh.sim.trace.views.machines import RELOAD_WINDOW_S


def check_once(context: CheckContext) -> Iterator[Finding]:
    for machine in context.view.machines.values():
        first: dict[str, BusEntry] = {}
        version = None
        for boot in machine.boots:
            if boot.version != version:
                first, version = {}, boot.version
            if boot.rolled_back_to < math.inf:
                first = {key: entry for key, entry in first.items() if entry.t < boot.rolled_back_to}
            entries = machine.get_boot_entries(boot)
            for entry in entries:
                if (earlier := first.setdefault(entry.event.id, entry)) is not entry:
                    yield CheckFailure(
                        boot, entry.t, f"{describe_event(entry)} arrived twice", (earlier, entry)
                    )
            while entries and entries[-1].t >= boot.unsaved_from:
                first.pop(entries.pop().event.id, None)


def check_in_order(context: CheckContext) -> Iterator[Finding]:
    for feed in context.checked_feeds:
        boot = newest = None
        saved: list[BusEntry] = []  # the successive values of `newest` that the saved cursor covers
        arrived: set[int] = set()
        for entry in feed.arrivals:
            if entry.boot is not boot:
                boots_between = feed.follower.boots[boot.number if boot else 0 : entry.boot.number]
                if any(other.version != feed.version for other in boots_between):
                    saved, arrived = [], set()
                while saved and saved[-1].t >= feed.follower.get_unsaved_from(saved[-1].boot, entry.boot):
                    saved.pop()
                boot, newest = entry.boot, saved[-1] if saved else None
            if newest is None or entry.position > newest.position:
                newest = entry
                saved.append(entry)
            elif entry.position not in arrived:
                message = (
                    f"{describe_event(entry)} arrived after {describe_event(newest)}, "
                    "which was published later"
                )
                published = (feed.peer.own_entries[entry.position], feed.peer.own_entries[newest.position])
                yield CheckFailure(boot, entry.t, message, (*published, newest, entry))
            arrived.add(entry.position)


def check_no_relay(context: CheckContext) -> Iterator[Finding]:
    for feed in context.feeds:
        sent_ids: set[str] = set()
        for attempt in feed.attempts:
            yield from _check_sent_events(feed, attempt, sent_ids)
        for entry in feed.arrivals:
            if entry.event.id not in sent_ids:
                message = f"its bus has {describe_event(entry)}, which {feed.peer.node} never sent to it"
                yield CheckFailure(
                    entry.boot, entry.t, message, (feed.peer.own_entries[entry.position], entry)
                )
        yield from _check_skipped_types(feed)
    yield from _check_task_traces(context)


def _check_sent_events(feed: Feed, attempt: Attempt, sent_ids: set[str]) -> Iterator[Finding]:
    """Check that the peer sent only its own events and no skipped type. Adds their ids to `sent_ids`."""
    if attempt.stream_kind != "feed":
        return
    for call in (attempt.stream, *attempt.reads):
        if call.server and call.succeeded and "origin=local" in call.opened.query:
            ids = call.get_delivered_ids()
            sent_ids.update(ids)
            for origin in filter(None, map(feed.view.published.get, ids)):
                if origin.boot is call.server and origin.event.type not in attempt.skipped_types:
                    continue
                if origin.boot.node != feed.peer.node:
                    message = f"it relayed {describe_event(origin)} to {feed.follower.node}"
                elif origin.event.type in attempt.skipped_types:
                    message = (
                        f"it sent {describe_event(origin)} to {feed.follower.node}, which skips that type"
                    )
                else:
                    continue
                yield CheckFailure(call.server, max(origin.t, call.opened.t), message, (call.opened, origin))


def _check_skipped_types(feed: Feed) -> Iterator[Finding]:
    """Check that the follower accepted no type that was in its `skip_types` when it connected."""
    ever_skipped = {
        type_
        for boot in feed.boots
        for _, settings in boot.periods
        for type_ in settings.mesh.feed.skip_types
    }
    for entry in feed.arrivals:
        if entry.event.type in ever_skipped and (attempt := feed.find_attempt_for(entry)):
            times = (
                attempt.t - RELOAD_WINDOW_S - feed.view.tolerance_s,
                attempt.t,
                attempt.t + feed.view.tolerance_s,
            )
            if all(entry.event.type in entry.boot.get_settings_at(t).mesh.feed.skip_types for t in times):
                message = f"it accepted {describe_event(entry)}, although that type is in its skipTypes"
                yield CheckFailure(entry.boot, entry.t, message, (attempt.stream.opened, entry))


def _check_task_traces(context: CheckContext) -> Iterator[Finding]:
    published = context.view.published
    task_traces = get_task_traces(context.view)
    for machine in context.view.machines.values():
        remote_tasks = {
            entry.event.ref: entry
            for entry in machine.bus
            if entry.event.kind == "agent" and entry.event.ref and published.get(entry.event.id) is not entry
        }
        if remote_tasks and machine.node not in task_traces:
            yield MissingEvidence(machine.boots[-1], "its task traces could not be read")
        for task_trace in task_traces.get(machine.node, ()):
            if entry := remote_tasks.get(task_trace.get("taskId", "")):
                yield CheckFailure(
                    entry.boot,
                    entry.t,
                    f"its task traces contain the remote task of {describe_event(entry)}",
                    (entry,),
                )
