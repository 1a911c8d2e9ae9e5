"""What a node's database must still hold, given its pauses, disk faults, deletions and restores."""

import math
from bisect import bisect_left
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from feedmesh.sim.trace.views.intervals import Interval, has_overlap

# A cursor is saved within this time of advancing, so a crash may lose this much progress.
CURSOR_SAVE_WINDOW_S = 1.0
# A history retries a failed commit within this time.
COMMIT_RETRY_WINDOW_S = 1.0
# A save may wait for the previous save, and each of the two for a commit that is already in progress.
COMMITS_PER_SAVE = 4
# A clean stop saves the cursors unless a commit takes longer than this.
MAX_COMMIT_S_AT_STOP = 2.5


class DiskFaultPeriod(NamedTuple):
    """An interval in which a node's disk has the same faults."""

    start: float
    end: float
    latency_s: float
    is_failing: bool  # every commit fails
    has_io_errors: bool = False  # reads fail too, and so does deleting the history's marker


class Rollback(NamedTuple):
    """At `t`, the node's data was replaced by a backup, or by nothing."""

    t: float
    backup_time: float  # negative infinity if the data was deleted
    unsaved_from: float  # the backup's cursors may not cover what was dispatched from this time
    boot_number: int  # of the last boot before the backup; -1 if the data was deleted


@dataclass(eq=False, slots=True)
class StorageHistory:
    """The faults of one machine that delay, prevent or undo its writes. Each list is in time order."""

    pauses: list[Interval] = field(default_factory=list)
    disk_faults: list[DiskFaultPeriod] = field(default_factory=list)
    rollbacks: list[Rollback] = field(default_factory=list)

    def end_pause(self, t: float) -> None:
        if self.pauses and self.pauses[-1][1] == math.inf:
            self.pauses[-1] = (self.pauses[-1][0], t)

    def end_disk_fault(self, t: float) -> None:
        if self.disk_faults and self.disk_faults[-1].end == math.inf:
            self.disk_faults[-1] = self.disk_faults[-1]._replace(end=t)

    def find_disk_faults(self, start: float, end: float) -> list[DiskFaultPeriod]:
        first = bisect_left(self.disk_faults, start, key=attrgetter("end"))
        return [fault for fault in self.disk_faults[first:] if fault.start <= end]

    def is_failing(self, start: float, end: float) -> bool:
        """Return whether commits failed at some time in `[start, end]`."""
        return any(fault.is_failing for fault in self.find_disk_faults(start, end))

    def is_impaired(self, start: float, end: float) -> bool:
        """Return whether the process was paused, or its disk faulty, at some time in `[start, end]`."""
        return has_overlap(self.pauses, start, end) or bool(self.find_disk_faults(start, end))

    def get_paused_s(self, start: float, end: float) -> float:
        return sum(max(0, min(end, resumed) - max(start, paused)) for paused, resumed in self.pauses)

    def can_save_at_stop(self, t: float) -> bool:
        return not any(
            fault.is_failing or fault.latency_s > MAX_COMMIT_S_AT_STOP
            for fault in self.find_disk_faults(t, t)
            if fault.end > t
        )

    def get_unsaved_from(self, t: float, window_s: float) -> float:
        """Return the time from which changes may not be durable at `t`. A fault-free save takes `window_s`."""
        delays = [(start, end, math.inf) for start, end in self.pauses]
        delays += (
            (start, end, math.inf if is_failing else COMMITS_PER_SAVE * latency_s)
            for start, end, latency_s, is_failing, _ in self.disk_faults
        )
        unsaved_from = t - window_s
        for start, end, delay_s in sorted(delays, key=lambda delay: -delay[1]):
            if start <= t and end >= unsaved_from:
                unsaved_from = min(unsaved_from, max(start, min(end, unsaved_from) - delay_s) - window_s)
        return unsaved_from

    def get_unstored_from(self, t: float, tolerance_s: float) -> float:
        """Return the time from which a history may lack dispatched events at `t`, or else infinity."""
        start = self.get_unsaved_from(t, COMMIT_RETRY_WINDOW_S + tolerance_s)
        failing_times = (fault.start for fault in self.find_disk_faults(start, t) if fault.is_failing)
        return min(failing_times, default=math.inf) - tolerance_s

    def is_rolled_back(self, write_time: float, until: float = math.inf) -> bool:
        """Return whether a write acknowledged at `write_time` was undone at or before the time `until`."""
        return any(rollback.backup_time <= write_time <= rollback.t <= until for rollback in self.rollbacks)
