"""What a node's ring and history hold over time, and when and why each of its events stopped being available.

A position is an index into the events that the node published. The history's contents are those that the
checkers require: under a tight `maxSize`, the node may retain more.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from feedmesh.sim.report.analysis.timestamps import UniqueTimestamps
from feedmesh.sim.trace.views import Boot, BusEntry, Machine
from feedmesh.sim.trace.views.machines import get_index


class Removal(NamedTuple):
    """At `t`, an event left a ring or a history."""

    t: float
    cause: str  # a value of `cause` in `lostEvents`
    reason: str


class StoredRange(NamedTuple):
    """The positions in `[first, end)` are in the history from `t`, or their publication, until `until`."""

    first: int
    end: int
    t: float
    until: float


_NO_REMOVAL = Removal(math.inf, "", "")


class Retention:
    """The ring and the history of `machine`, for the events that it published before convergence."""

    def __init__(self, machine: Machine, timestamps: UniqueTimestamps) -> None:
        self._machine = machine
        self._timestamps = timestamps
        bus_length = len(timestamps.bus_times[machine.node])
        self.entries = machine.own_entries[: bisect_left(machine.own_entries, bus_length, key=get_index)]
        self.times = [timestamps.get_entry_time(entry) for entry in self.entries]
        self.ring_sizes = [
            (timestamps.get_period_time(period), period.settings.events.ring_size)
            for boot in machine.boots
            for period in boot.periods
        ]
        self.ring_starts: list[tuple[float, int]] = []  # the ring's oldest position, at each change
        self.stored_ranges: list[StoredRange] = []
        # By position: the first time at which the event was in neither the ring nor the history.
        self.removals = [_NO_REMOVAL] * len(self.entries)
        self._follow_ring()
        if any(boot.has_history for boot in machine.boots):
            self._follow_history()

    def _follow_ring(self) -> None:
        start = 0
        for boot in self._machine.boots:
            for bus_index, removal in self._iter_ring_removals(boot):
                if (end := bisect_left(self.entries, bus_index, key=get_index)) > start:
                    self.removals[start:end] = [removal] * (end - start)
                    self.ring_starts.append((removal.t, end))
                    start = end

    def _iter_ring_removals(self, boot: Boot) -> Iterator[tuple[int, Removal]]:
        """Yield the bus index below which the ring of `boot` has no event, after each append or reload."""
        entries = self._machine.get_boot_entries(boot)
        ring = entries if boot.shares_ring else [entry for entry in self.entries if entry.boot is boot]
        times = [self._timestamps.get_entry_time(entry) for entry in ring]
        min_size = min(period.settings.events.ring_size for period in boot.periods)
        for t in sorted({*times[min_size:], *map(self._timestamps.get_period_time, boot.periods)}):
            size = self.ring_sizes[bisect_right(self.ring_sizes, t, key=itemgetter(0)) - 1][1]
            if (evicted_count := bisect_right(times, t) - size) > 0:
                reason = f"evicted from {boot.node}'s ring of {size:,}"
                yield ring[evicted_count].index, Removal(t, "evicted", reason)
        if boot.stopped:
            cause = "crashed" if boot.stopped.crash else "stopped"
            reason = f"cleared from {boot.node}'s ring when it {cause}"
            yield self._machine.get_end_index(boot), Removal(self._get_exit_time(boot), cause, reason)

    def _get_exit_time(self, boot: Boot) -> float:
        """Return when `boot` exited. After a clean stop, it may still dispatch events."""
        last_entries = self._machine.get_boot_entries(boot)[-1:]
        stop_time = self._timestamps.get_boot_interval(boot)[1]
        return max([stop_time, *map(self._timestamps.get_entry_time, last_entries)])

    def _follow_history(self) -> None:
        machine, expiry_times = self._machine, self._compute_expiry_times()
        deletions = [
            _NO_REMOVAL if t == math.inf else self._build_expiry(entry, t)
            for entry, t in zip(self.entries, expiry_times, strict=True)
        ]
        start_time = 0.0  # Data that a boot will not find is shown as deleted when the previous boot exits.
        for boot in machine.boots:
            exit_time = self._get_exit_time(boot)
            end_times = []
            for entry in self.entries[
                : bisect_left(self.entries, machine.get_end_index(boot), key=get_index)
            ]:
                if machine.is_stored(entry, boot, -math.inf):
                    end_times.append(min(expiry_times[entry.position], exit_time))
                else:
                    end_times.append(start_time)
                    if start_time < deletions[entry.position].t:
                        deletions[entry.position] = self._build_deletion(entry, boot, start_time)
            first = 0
            for until, group in groupby(end_times):
                end = first + len(list(group))
                if until > start_time:
                    self.stored_ranges.append(StoredRange(first, end, start_time, until))
                first = end
            start_time = exit_time
        for entry, removal, deletion in zip(self.entries, self.removals, deletions, strict=True):
            if entry.boot.has_history:
                self.removals[entry.position] = deletion._replace(t=max(removal.t, deletion.t))

    def _compute_expiry_times(self) -> list[float]:
        """Return for each position when the history's limits may delete the event, to the next millisecond."""
        milliseconds = range(math.floor(self._timestamps.end * 1000) + 1)
        times: list[float] = []
        t, unexpired_from = 0.0, 0
        for entry in self.entries:
            if entry.index >= unexpired_from:
                ms = bisect_right(
                    milliseconds,
                    entry.index,
                    key=lambda ms: self._machine.get_unexpired_from_index(ms / 1000),
                )
                if ms == len(milliseconds):
                    break
                t, unexpired_from = ms / 1000, self._machine.get_unexpired_from_index(ms / 1000)
            times.append(max(t, self.times[entry.position]))
        return times + [math.inf] * (len(self.entries) - len(times))

    def _build_expiry(self, entry: BusEntry, t: float) -> Removal:
        node = self._machine.node
        if self._machine.storage.is_failing(entry.t, entry.t):
            return Removal(t, "unstored", f"not stored in {node}'s history, because its disk was failing")
        return Removal(t, "expired", f"deleted from {node}'s history by its retention or maxSize")

    def _build_deletion(self, entry: BusEntry, boot: Boot, t: float) -> Removal:
        """Explain why `boot` does not have `entry`, which an earlier boot published."""
        node = boot.node
        if entry.t >= entry.boot.unsaved_from:
            return Removal(t, "unstored", f"not stored in {node}'s history, because its disk was failing")
        if boot.rolled_back_to == -math.inf:
            return Removal(t, "deleted", f"deleted with {node}'s data")
        if entry.t >= boot.rolled_back_to:
            return Removal(t, "restored", f"missing from the backup that {node} was restored from")
        return Removal(t, "historyUnused", f"left in a history that {node} no longer used after its restart")
