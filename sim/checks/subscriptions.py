"""Checks the limits on waking an agent, and that pulls return each matching event exactly once."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import NamedTuple
from urllib.parse import unquote

from feedmesh.actors.events.envelope import Envelope
from feedmesh.actors.settings import Subscription
from feedmesh.sim.checks.results import CheckContext, CheckFailure, Finding, MissingEvidence, describe_event
from feedmesh.sim.checks.roots import Chat, find_chat
from feedmesh.sim.trace.views import Boot, BusEntry, Call, Machine
from feedmesh.sim.trace.views.machines import RELOAD_WINDOW_S
from feedmesh.sim.trace.views.selection import is_own_gap, may_have_lost

HOUR_S = 3600
ROOT_RETENTION_S = 24 * HOUR_S
DEFAULT_PAGE_SIZE = 20
MAX_PAGE_SIZE = 50

PULL_PATH = re.compile(r"/agents/([^/]+)/events/?")

Subscriptions = tuple[Subscription, ...]


def matches_subscription(
    subscription: Subscription, event: Envelope, *, ignore_summary: bool = False
) -> bool:
    return (
        not {"*", event.kind, event.type}.isdisjoint(subscription.kinds)
        and (not subscription.agents or bool({"*", event.agent_id} & set(subscription.agents)))
        and (not subscription.nodes or bool({"*", event.node} & set(subscription.nodes)))
        and (ignore_summary or subscription.match.casefold() in event.summary.casefold())
        and (ignore_summary or all(_has_data_value(event, *item) for item in subscription.data.items()))
    )


def may_wake_for_gap(subscription: Subscription, entry: BusEntry) -> bool:
    """Return whether `entry` is the node's report of evicted events that could have woken `subscription`."""
    is_evicted = (entry.event.data or {}).get("reason") == "evicted"
    return (
        is_evicted
        and is_own_gap(entry.event, entry.boot.name)
        and may_have_lost(entry.event, subscription.nodes)
    )


def _has_data_value(event: Envelope, name: str, expected: object) -> bool:
    """Compare as text, except that a JSON number equals every spelling of that number."""
    if event.data is None or name not in event.data:
        return False
    actual_text, expected_text = (
        v if isinstance(v, str) else json.dumps(v) for v in (event.data[name], expected)
    )
    if type(event.data[name]) in (int, float):
        with suppress(ArithmeticError):
            return Decimal(actual_text) == Decimal(expected_text)
    return actual_text == expected_text


def find_stable_subscriptions(boot: Boot, agent: str, t: float) -> Subscriptions | None:
    """Return the subscriptions of `agent` at `t`, or `None` if they changed within `RELOAD_WINDOW_S`."""
    agents = (boot.get_settings_at(timestamp).agents.get(agent) for timestamp in (t - RELOAD_WINDOW_S, t))
    before, now = (agent_settings.subscriptions if agent_settings else () for agent_settings in agents)
    return now if before == now else None


def check_wake_once(context: CheckContext) -> Iterator[Finding]:
    for machine in context.view.machines.values():
        started = [(own_entry, chat) for own_entry in machine.own_entries if (chat := find_chat(own_entry))]
        if not any(chat.channel == "wake" for _, chat in started):
            continue
        entries_by_id: defaultdict[str, list[BusEntry]] = defaultdict(list)
        for entry in machine.bus:
            entries_by_id[entry.event.id].append(entry)
        # A rollback deletes wake records, so the tasks up to each rollback are checked without those tasks.
        storage = machine.storage
        for end in (*(rollback.t for rollback in storage.rollbacks), math.inf):
            remembered = [
                (task, chat)
                for task, chat in started
                if task.boot.booted.t < end and not storage.is_rolled_back(task.t, math.nextafter(end, 0))
            ]
            yield from _check_wakes(context, machine, remembered, entries_by_id)


def _check_wakes(
    context: CheckContext,
    machine: Machine,
    started: list[tuple[BusEntry, Chat]],
    entries_by_id: dict[str, list[BusEntry]],
) -> Iterator[Finding]:
    first_tasks: dict[tuple[str, str], BusEntry] = {}  # by agent and root
    last_wake_causes: dict[tuple[str, str], BusEntry] = {}
    wake_groups: dict[tuple[str, Subscriptions, Subscriptions], list[BusEntry]] = defaultdict(list)
    for task, chat in started:
        agent = task.event.agent_id or ""
        # A wake is stored, so its cause may be of an earlier boot.
        causes = entries_by_id.get(chat.id, []) if chat.channel == "wake" else []
        cause = next((entry for entry in reversed(causes) if entry.index < task.index), None)
        if cause:
            key = (agent, cause.event.root_id)
            earlier, own_task = last_wake_causes.get(key), first_tasks.get(key)
            last_wake_causes[key] = cause
            if cause.event.agent_id == agent and context.view.published.get(cause.event.id) is cause:
                yield _build_wake_failure(task, cause, "its own event")
            elif earlier and _is_within_duration(machine, earlier, cause, ROOT_RETENTION_S):
                yield _build_wake_failure(task, cause, "an event whose root had woken it before", earlier)
            elif (
                own_task
                and own_task.index < cause.index
                and _is_within_duration(machine, own_task, cause, ROOT_RETENTION_S)
            ):
                yield _build_wake_failure(
                    task, cause, "an event in whose root it had already run a task", own_task
                )
            yield from _check_wake_limit(machine, task, cause, wake_groups)
        elif chat.channel == "wake":
            yield MissingEvidence(task.boot, "the event that caused one of its wakes was not recorded")
        first_tasks.setdefault((agent, task.event.root_id), task)


def _check_wake_limit(
    machine: Machine,
    task: BusEntry,
    cause: BusEntry,
    wake_groups: dict[tuple[str, Subscriptions, Subscriptions], list[BusEntry]],
) -> Iterator[Finding]:
    """Check `max_per_hour`. Wakes that match the same subscriptions share the sum of their limits."""
    agent = task.event.agent_id or ""
    subscriptions = find_stable_subscriptions(task.boot, agent, max(cause.t, task.boot.booted.t))
    if subscriptions and subscriptions == find_stable_subscriptions(cause.boot, agent, cause.t):
        matching = tuple(
            subscription
            for subscription in subscriptions
            if subscription.delivery == "wake"
            and (matches_subscription(subscription, cause.event) or may_wake_for_gap(subscription, cause))
        )
        wakes = wake_groups[agent, subscriptions, matching]
        limit = sum(subscription.max_per_hour for subscription in matching)
        if not matching:
            yield _build_wake_failure(task, cause, "an event that none of its wake subscriptions matches")
        elif len(wakes) >= limit and _is_within_duration(machine, wakes[-limit], cause, HOUR_S):
            yield _build_wake_failure(
                task, cause, f"an event that exceeds its maxPerHour of {limit}", wakes[-limit]
            )
        wakes.append(cause)


def _is_within_duration(machine: Machine, earlier: BusEntry, later: BusEntry, seconds: float) -> bool:
    """Return whether the node's wall clock certainly advanced less than `seconds` between the entries.

    Every forward clock skew between `earlier` and `later` counts; backward skews are ignored.
    """
    jumps_s = sum(max(0.0, skew.by_s) for skew in machine.skews if earlier.t <= skew.t <= later.t)
    return later.t - earlier.t + jumps_s < seconds - 1


def _build_wake_failure(
    task: BusEntry, cause: BusEntry, description: str, earlier: BusEntry | None = None
) -> CheckFailure:
    evidence = (earlier, cause, task)
    return CheckFailure(task.boot, task.t, f"{task.event.agent_id} was woken by {description}", evidence)


class PullPosition(NamedTuple):
    """The position on the node's bus that the `next` cursor of a pull response represents."""

    subscriptions: Subscriptions
    read_before: int  # events below this index must not be returned again
    required_from: int  # every matching event from this index must be returned


def check_pull_once(context: CheckContext) -> Iterator[Finding]:
    positions: dict[tuple[str, str, str], PullPosition] = {}  # by node, agent and `next`
    indexes: dict[Boot, dict[str, int]] = {}
    for call in context.view.calls.values():
        path = PULL_PATH.fullmatch(call.opened.path)
        if not path or not call.server or not call.handled or call.status != 200:
            continue
        boot, agent, page = call.server, unquote(path[1]), call.parse_response_body()
        machine = context.view.machines[boot.node]
        subscriptions = find_stable_subscriptions(boot, agent, call.handled.t)
        if not boot.booted.witnessed:
            yield MissingEvidence(boot, "its bus was only partly recorded")
        elif subscriptions is not None and "events" in page:
            if boot not in indexes:
                entries = machine.bus[
                    0 if boot.has_history else boot.first_index : machine.get_end_index(boot)
                ]
                indexes[boot] = {entry.event.id: entry.index for entry in entries}
            page_indexes = [indexes[boot].get(event.get("id"), -1) for event in page["events"]]
            read_before = page_indexes[-1] + 1 if page_indexes else 0
            is_full = len(page_indexes) >= get_page_size(call)
            position = positions.get((boot.node, agent, call.query.get("since", "")))
            if position and position.subscriptions == subscriptions and not page.get("gap"):
                end = read_before if is_full else max(read_before, call.bus_length_at_request)
                yield from _check_page(machine, call, agent, position, page_indexes, end)
                position = PullPosition(
                    subscriptions, max(position.read_before, read_before), max(position.required_from, end)
                )
            else:
                required_from = read_before if page_indexes else call.bus_length_at_response
                if page.get("gap") and not (is_full and call.query.get("since")):
                    # The page extends to the end of the bus, so its gap may follow its last event.
                    required_from = max(required_from, call.bus_length_at_request)
                position = PullPosition(subscriptions, read_before, required_from)
            if "next" in page:
                positions[boot.node, agent, str(page["next"])] = position


def get_page_size(call: Call) -> int:
    limit = call.query.get("limit", "")
    return min(int(limit) if limit.isdecimal() and int(limit) else DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE)


def _check_page(
    machine: Machine, call: Call, agent: str, position: PullPosition, page_indexes: list[int], end: int
) -> Iterator[Finding]:
    assert call.server
    assert call.response_sent
    t, read_before = call.response_sent.t, position.read_before
    for index in page_indexes:
        if 0 <= index < read_before:
            entry = machine.bus[index]
            yield CheckFailure(
                call.server, t, f"{agent} read {describe_event(entry)} again", (entry, call.opened)
            )
        read_before = max(read_before, index + 1)
    on_page = set(page_indexes)
    for entry in machine.bus[position.required_from : end]:
        is_own = entry.event.agent_id == agent
        if entry.index not in on_page and any(
            matches_subscription(subscription, entry.event) and (agent in subscription.agents or not is_own)
            for subscription in position.subscriptions
        ):
            message = f"{agent} never received {describe_event(entry)}, and the response did not set gap"
            yield CheckFailure(call.server, t, message, (entry, call.opened, call.response_sent))
