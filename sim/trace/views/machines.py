"""One node across its boots: its bus, its settings, and the contents of its ring and history over time."""

import math
from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field
from itertools import accumulate
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct

from feedmesh.actors.events.envelope import Envelope
from feedmesh.actors.settings import Settings
from feedmesh.sim.trace.records import Booted, Carried, Logged, Skewed, Stopped
from feedmesh.sim.trace.views.intervals import Interval
from feedmesh.sim.trace.views.retention import RetentionModel
from feedmesh.sim.trace.views.storage import COMMIT_RETRY_WINDOW_S, COMMITS_PER_SAVE, StorageHistory

# A reload is recorded just before it is requested. For this long, the old or the new settings may apply.
RELOAD_WINDOW_S = 1.0

VERSIONS_WITHOUT_FEED = ("agentx-0.50", "agentx-0.54")

get_time = attrgetter("t")
get_index = attrgetter("index")


class SettingsPeriod(NamedTuple):
    """The settings of a process from time `t` until its next reload."""

    t: float
    settings: Settings


@dataclass(eq=False, slots=True)
class Boot:
    """One process of a node, from start to exit."""

    booted: Booted
    number: int  # index in `Machine.boots`
    first_index: int  # index of its first event in `Machine.bus`
    periods: list[SettingsPeriod]
    stopped: Stopped | None = None
    end: float = math.inf
    # After a crash, or a stop with a faulty disk, the saved cursors may not cover events that were dispatched
    # at or after this time. With a history, which then lacks those events too, only a failing disk sets it.
    unsaved_from: float = math.inf
    # If the data was replaced before this boot: likewise for the events of all earlier boots.
    rolled_back_to: float = math.inf
    inherits_from: int = -1  # the number of the boot whose data it started with, or -1
    # The number of the earliest boot from which the node must resume a cursor without the gap `restarted`.
    resumes_from: int = 0
    log: list[Logged] = field(default_factory=list)

    @property
    def node(self) -> str:
        return self.booted.node

    @property
    def version(self) -> str:
        return self.booted.version

    @property
    def name(self) -> str:
        """The value of `node` in the envelopes that this process publishes."""
        return self.booted.settings.node.name

    @property
    def shares_ring(self) -> bool:
        """Whether other nodes' events can evict its own events from its ring, as in AgentX."""
        return self.version != "feedmesh"

    @property
    def has_history(self) -> bool:
        return self.booted.version == "feedmesh" and self.booted.settings.events.history is not False

    def continues(self, previous: Boot) -> bool:
        """Return whether its history must have every event of `previous`, the boot before it."""
        return (
            self.has_history
            and previous.has_history
            and self.name == previous.name
            and previous.unsaved_from == self.rolled_back_to == math.inf
        )

    def get_settings_at(self, t: float) -> Settings:
        return self.periods[max(0, bisect_right(self.periods, t, key=get_time) - 1)].settings

    def get_settings_intervals(self) -> list[tuple[Interval, Settings]]:
        """Return each version of the settings with the interval in which it applied."""
        ends = [*(period.t for period in self.periods[1:]), self.end]
        return [((t, end), settings) for (t, settings), end in zip(self.periods, ends, strict=True)]


class BusEntry(Struct, eq=False, gc=False):
    """An event on one node's bus."""

    t: float
    event: Envelope
    boot: Boot
    index: int  # on this machine's bus
    position: int  # index in its publisher's `own_entries`; -1 if the trace lacks the publication

    @property
    def record(self) -> Carried:
        return Carried(self.t, self.boot.node, (self.event,))


@dataclass(eq=False, slots=True)
class Machine:
    """The boots, bus entries and clock skews of one node over the whole run."""

    node: str
    boots: list[Boot] = field(default_factory=list)
    bus: list[BusEntry] = field(default_factory=list)
    own_entries: list[BusEntry] = field(default_factory=list)  # the entries that it published
    skews: list[Skewed] = field(default_factory=list)
    storage: StorageHistory = field(default_factory=StorageHistory)
    _rings: dict[tuple[Boot, bool, bool], _RingModel] = field(default_factory=dict)
    _retention: RetentionModel | None = None

    def get_end_index(self, boot: Boot) -> int:
        """Return the index in `bus` just after the last event of `boot`."""
        return self.boots[boot.number + 1].first_index if boot is not self.boots[-1] else len(self.bus)

    def get_boot_entries(self, boot: Boot) -> list[BusEntry]:
        return self.bus[boot.first_index : self.get_end_index(boot)]

    def get_boot_at(self, t: float) -> Boot:
        return self.boots[max(0, bisect_right(self.boots, t, key=lambda boot: boot.booted.t) - 1)]

    def get_unsaved_from(self, boot: Boot, later_boot: Boot) -> float:
        """Return the time from which the cursors of `later_boot` may not cover what `boot` dispatched."""
        if not self.storage.rollbacks:
            return boot.unsaved_from
        unsaved_from, number = boot.unsaved_from, later_boot.number
        while number > boot.number:  # A restore also undoes the rollbacks since its backup.
            unsaved_from = min(unsaved_from, self.boots[number].rolled_back_to)
            number = self.boots[number].inherits_from
        return unsaved_from

    def get_blocked_intervals(self) -> list[Interval]:
        """Return the intervals in which I/O errors kept a process with a history from dispatching events."""
        return [
            (max(fault.start, boot.booted.t), min(fault.end + COMMIT_RETRY_WINDOW_S, boot.end))
            for boot in self.boots
            if boot.has_history
            for fault in self.storage.find_disk_faults(boot.booted.t, boot.end)
            if fault.has_io_errors
        ]

    def get_earliest_publish_time(self, entry: BusEntry) -> float:
        """Return how early `entry` can have been published. With a history, its dispatch waits for the disk."""
        if not entry.boot.has_history:
            return entry.t
        t = self.storage.get_unsaved_from(entry.t, 0)
        # After I/O errors, events are held back until the next retry of the commit.
        faults = self.storage.find_disk_faults(t - COMMIT_RETRY_WINDOW_S, t)
        return min([t, *(self.storage.get_unsaved_from(it.start, 0) for it in faults if it.has_io_errors)])

    def extend_deadline(self, boot: Boot, start: float, deadline: float) -> float:
        """Return `deadline` for an event that is due after `start`, plus what a slow disk adds with a history.

        The commits of a boot can precede those of the event.
        """
        faults = self.storage.find_disk_faults(start, deadline) if boot.has_history else ()
        delayed = (
            min(it.end + COMMIT_RETRY_WINDOW_S, deadline + 2 * COMMITS_PER_SAVE * it.latency_s)
            for it in faults
        )
        return max([deadline, *delayed])

    def get_downtime_intervals(self) -> list[Interval]:
        """Return the intervals in which no process was running."""
        ends = [-math.inf, *(boot.end for boot in self.boots)]
        starts = [*(boot.booted.t for boot in self.boots), math.inf]
        return [interval for interval in zip(ends, starts, strict=True) if interval[0] < math.inf]

    def find_next_break(self, after_number: int, boot: Boot) -> Boot | None:
        """Return the boot that the next gap `restarted` from `boot` leads to, for a cursor of `after_number`."""
        if boot.resumes_from <= after_number:
            return None
        if not boot.has_history:
            return boot
        return next(it for it in self.boots[after_number + 1 :] if it.resumes_from == it.number)

    def is_retained(self, entry: BusEntry, boot: Boot, t: float, *, shared: bool = False) -> bool:
        """Return whether `boot` could certainly serve `entry` at `t`, even from before a break."""
        return entry.index >= self.get_retained_from_index(boot, t, shared=shared) or self.is_stored(
            entry, boot, t
        )

    def is_stored(self, entry: BusEntry, boot: Boot, t: float) -> bool:
        """Return whether the history of `boot` certainly had `entry` at `t`."""
        return (
            boot.has_history
            and entry.boot.has_history
            and entry.boot.name == boot.name
            and (entry.boot is boot or entry.t < self.get_unsaved_from(entry.boot, boot))
            and entry.index >= self.get_unexpired_from_index(t)
        )

    def get_unexpired_from_index(self, t: float) -> int:
        """Return the bus index from which the limits of the history had deleted no event at `t`."""
        if self._retention is None:
            limits = [it.settings.events.history_limits for boot in self.boots for it in boot.periods]
            self._retention = RetentionModel(
                [entry.t for entry in self.bus],
                [entry.event for entry in self.bus],
                list(filter(None, limits)),
                self.storage,
                sum(abs(skew.by_s) for skew in self.skews),
            )
        return self._retention.get_retained_from_index(t)

    def get_retained_from_index(self, boot: Boot, t: float, *, shared: bool = False) -> int:
        """Like `get_ring_start_index`, but for the ring and the history together."""
        index = self.get_ring_start_index(boot, t, shared=shared)
        if not boot.has_history:
            return index
        return min(index, max(self.boots[boot.resumes_from].first_index, self.get_unexpired_from_index(t)))

    def get_ring_start_index(self, boot: Boot, t: float, *, shared: bool = False) -> int:
        """Return the bus index from which the own events of `boot` were certainly in its ring at `t`.

        With `shared`, the result applies to the events of all nodes.
        """
        return self._get_ring_model(boot, lower_bound=True, shared=shared).get_oldest_index(t)

    def get_evicted_before_index(self, boot: Boot, t: float, *, shared: bool = False) -> int:
        """Return the bus index below which the own events of `boot` were certainly evicted before `t`.

        With `shared`, the result applies to the ring of all nodes' events.
        """
        if boot.has_history:
            return 0
        model = self._get_ring_model(boot, lower_bound=False, shared=shared)
        return model.get_oldest_index(math.nextafter(t, -math.inf))

    def _get_ring_model(self, boot: Boot, *, lower_bound: bool, shared: bool = False) -> _RingModel:
        """Return a lower or an upper bound on the ring's contents. Around a reload, either size may apply."""
        if (boot, lower_bound, shared) not in self._rings:
            sizes = [
                (interval, settings.events.ring_size) for interval, settings in boot.get_settings_intervals()
            ]
            if lower_bound:
                sizes = [((start, end + RELOAD_WINDOW_S), size) for (start, end), size in sizes]
            else:
                sizes = [
                    ((start + RELOAD_WINDOW_S * (start > boot.booted.t), end), size)
                    for (start, end), size in sizes
                ]
                sizes = [((start, end), size) for (start, end), size in sizes if start < end]
            entries = self.bus if shared or boot.shares_ring else self.own_entries
            first, end = (
                bisect_left(entries, index, key=get_index)
                for index in (boot.first_index, self.get_end_index(boot))
            )
            self._rings[boot, lower_bound, shared] = _RingModel(boot.first_index, entries[first:end], sizes)
        return self._rings[boot, lower_bound, shared]


class _RingModel:
    """Computes a ring's oldest event at any time from the appended events and the ring size over time.

    Increasing the size does not restore evicted events.
    """

    def __init__(self, first_index: int, events: list[BusEntry], sizes: list[tuple[Interval, int]]) -> None:
        self._first_index = first_index
        self._events = events
        self._sizes = sizes
        self._ends = [end for (_, end), _ in sizes]
        self._evicted_counts = [
            0,
            *accumulate((self._count_events_until(end) - size for (_, end), size in sizes), max),
        ]

    def _count_events_until(self, t: float) -> int:
        return bisect_right(self._events, t, key=get_time)

    def get_oldest_index(self, t: float) -> int:
        period_index = bisect_right(self._ends, t)
        evicted_count = self._evicted_counts[period_index]
        while period_index < len(self._sizes) and self._sizes[period_index][0][0] <= t:
            evicted_count = max(evicted_count, self._count_events_until(t) - self._sizes[period_index][1])
            period_index += 1
        return self._events[evicted_count].index if evicted_count > 0 else self._first_index
