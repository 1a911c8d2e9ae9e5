"""Checks that an event wakes each subscribed agent, unless a rule of `wake-once` may forbid it."""

import math
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from feedmesh.actors.settings import Subscription
from feedmesh.sim.checks.durability import get_task_traces
from feedmesh.sim.checks.liveness import REACTION_TIMEOUT_S
from feedmesh.sim.checks.results import CheckContext, CheckFailure, Finding, MissingEvidence, describe_event
from feedmesh.sim.checks.roots import find_chat
from feedmesh.sim.checks.subscriptions import HOUR_S, matches_subscription, may_wake_for_gap
from feedmesh.sim.trace.views import Boot, BusEntry, Machine, TraceView, intervals
from feedmesh.sim.trace.views.machines import RELOAD_WINDOW_S

# After the last fault has ended, a commit in progress and the retry of a failed one take less than this.
_RECOVERY_TIMEOUT_S = 30
# A node retries a wake that it could not store after this long. Later wakes wait behind it.
_WAKE_RETRY_INTERVAL_S = 5


def check_wake_when_due(context: CheckContext) -> Iterator[Finding]:
    for machine in context.view.machines.values():
        subscriptions: dict[str, dict[Subscription, None]] = defaultdict(dict)  # by agent; ordered sets
        for _, settings in (period for boot in machine.boots for period in boot.periods):
            for agent, agent_settings in settings.agents.items():
                for subscription in agent_settings.subscriptions:
                    if subscription.delivery == "wake":
                        subscriptions[agent][subscription] = None
        if subscriptions and not all(boot.booted.witnessed for boot in machine.boots):
            yield MissingEvidence(machine.boots[-1], "its bus was only partly recorded")
            continue
        for agent, agent_subscriptions in subscriptions.items():
            yield from _AgentWakes(context.view, machine, agent).check_wakes(list(agent_subscriptions))


class _AgentWakes:
    """The activity of one agent on one machine, and the wakes that were due to it."""

    def __init__(self, view: TraceView, machine: Machine, agent: str) -> None:
        self._view = view
        self._machine = machine
        self._agent = agent
        self._first_times: dict[str, float] = {}  # of the agent's first event in each root
        self._wake_times: dict[str, float] = {}  # when its task started, by the id of the event that woke it
        tasks: dict[str | None, intervals.Interval] = {}
        for entry in machine.own_entries:
            if (event := entry.event).agent_id == agent:
                self._first_times.setdefault(event.root_id, entry.t)
                if event.type == "task:started":
                    tasks[event.ref] = entry.t, entry.boot.end
                    if (chat := find_chat(entry)) and chat.channel == "wake":
                        self._wake_times[chat.id] = entry.t
                elif event.type == "task:completed" and event.ref in tasks:
                    tasks[event.ref] = tasks[event.ref][0], entry.t
        self._agent_settings = [
            settings.agents[agent]
            for boot in machine.boots
            for _, settings in boot.periods
            if agent in settings.agents
        ]
        slot_count = min(settings.max_concurrent for settings in self._agent_settings)
        self._busy_intervals = intervals.find_overlaps(tasks.values(), slot_count)

    def check_wakes(self, subscriptions: list[Subscription]) -> Iterator[Finding]:
        """Check each event that matches one of `subscriptions`, which are those of all boots and reloads."""
        # By subscription, sorted: the latest time of each wake that may count toward its hourly limit.
        wake_times: dict[Subscription, list[float]] = {it: [] for it in subscriptions}
        counted_roots: set[str] = set()
        # A node counts wakes by the index of their subscription, which a change of the list can give to another.
        shares_counts = len({settings.subscriptions for settings in self._agent_settings}) > 1
        # At boot, a node converts its stored wake times with a wall clock that may have been skewed.
        is_skewed = self._machine.skews and len(self._machine.boots) > 1
        window_s = math.inf if is_skewed else HOUR_S + REACTION_TIMEOUT_S + self._view.tolerance_s
        for entry in self._machine.bus:
            event = entry.event
            is_local = event.node == entry.boot.name
            if is_local and event.agent_id == self._agent:
                continue
            matching = [
                s
                for s in subscriptions
                if ((is_local or s.nodes) and matches_subscription(s, event)) or may_wake_for_gap(s, entry)
            ]
            if not matching or (event.root_id in counted_roots and event.id not in self._wake_times):
                continue
            deadline = self._find_deadline(entry.boot, entry.t)
            under_limit = [
                s
                for s in matching
                if len(wake_times[s]) - bisect_left(wake_times[s], entry.t - window_s) < s.max_per_hour
            ]
            if self._is_undisturbed(entry, deadline):
                yield from self._check_wake(entry, deadline, under_limit)
            elif not shares_counts and self._is_wake_durable(entry) and not self._has_failed_wake(entry):
                settling_time = (self._view.settling_time or math.inf) + _RECOVERY_TIMEOUT_S
                last_deadline = self._find_deadline(self._machine.boots[-1], max(entry.t, settling_time))
                yield from self._check_wake(entry, last_deadline, under_limit)
            if (wake_time := self._find_latest_wake_time(entry, deadline)) is not None:
                counted_roots.add(event.root_id)
                for subscription in subscriptions if shares_counts else matching:
                    insort(wake_times[subscription], wake_time)

    def _find_latest_wake_time(self, cause: BusEntry, deadline: float) -> float | None:
        """Return how late the node may have counted a wake for `cause`, or `None` if it counted none.

        A wake can be counted and have no task: a crash loses it, or the agent joins its root during its commit.
        """
        if cause.event.id in self._wake_times:
            return self._wake_times[cause.event.id]
        if not self._is_undisturbed(cause, deadline):
            return math.inf
        first_time = self._first_times.get(cause.event.root_id, math.inf)
        return deadline if cause.t - self._view.tolerance_s <= first_time <= deadline else None

    def _check_wake(
        self, cause: BusEntry, deadline: float, subscriptions: list[Subscription]
    ) -> Iterator[Finding]:
        boot = cause.boot
        # AgentX 0.50 has no roots, by which a wake is identified here.
        if not subscriptions or boot.version == "agentx-0.50" or not self._has_trusted_name(cause):
            return
        if deadline == math.inf or self._first_times.get(cause.event.root_id, math.inf) <= deadline:
            return
        agent_settings = boot.get_settings_at(cause.t).agents.get(self._agent)
        if agent_settings and any(it in agent_settings.subscriptions for it in subscriptions):
            message = f"{self._agent} was not woken by {describe_event(cause)}, although it had a free slot"
            yield CheckFailure(boot, deadline, message, (cause,))

    def _is_wake_durable(self, cause: BusEntry) -> bool:
        """Return whether a fault can only delay the wake: its boot is the last, or a history keeps `cause`."""
        machine, last_boot = self._machine, self._machine.boots[-1]
        periods = [period.settings for boot in machine.boots[cause.boot.number :] for period in boot.periods]
        if any(self._agent not in it.agents or it.mesh.peers != periods[0].mesh.peers for it in periods):
            return False
        return cause.boot is last_boot or (
            last_boot.resumes_from <= cause.boot.number
            and machine.is_stored(cause, last_boot, self._view.end)
        )

    def _has_failed_wake(self, cause: BusEntry) -> bool:
        """Return whether a wake has a failed trace. If a stop or crash ended it, its events may be uncommitted."""
        return cause.event.id in self._failed_wake_ids

    @cached_property
    def _failed_wake_ids(self) -> set[object]:
        expected = {"agentId": self._agent, "channel": "wake", "status": "error"}
        traces = get_task_traces(self._view).get(self._machine.node, ())
        return {trace.get("chatId") for trace in traces if expected.items() <= trace.items()}

    def _has_trusted_name(self, cause: BusEntry) -> bool:
        """Return whether `cause` is local, or from a peer that uses its listed name and is alone in that."""
        name, origin = cause.event.node, self._view.published.get(cause.event.id)
        if origin is cause:
            return True
        peers = cause.boot.get_settings_at(cause.t).mesh.peers
        return (
            origin is not None
            and self._view.machine_counts_by_name[name] == 1
            and any(peer.name == origin.boot.node and (peer.node or peer.name) == name for peer in peers)
        )

    def _find_deadline(self, boot: Boot, t: float) -> float:
        """Return when the agent had first had a free slot for the time limit after `t`, or else infinity."""
        timeout_s = REACTION_TIMEOUT_S + self._view.tolerance_s
        free = intervals.find_free_intervals(self._busy_intervals, t, min(boot.end, self._view.end))
        return next((start + timeout_s for start, end in free if start + timeout_s < end), math.inf)

    def _is_undisturbed(self, cause: BusEntry, deadline: float) -> bool:
        """Return whether the process of `cause` ran until `deadline` with no pause, disk fault or reload."""
        start = cause.t - RELOAD_WINDOW_S - self._view.tolerance_s
        return (
            deadline < math.inf
            and not self._machine.storage.is_impaired(start, deadline)
            and not self._machine.storage.is_failing(start - _WAKE_RETRY_INTERVAL_S, start)
            and not any(start <= period.t <= deadline for period in cause.boot.periods[1:])
        )
