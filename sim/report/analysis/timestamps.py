"""Gives trace records unique timestamps.

In simulated time, a link cut, a burst of events and the heal can all have the same timestamp. Distinct ones
are needed to say that the burst was published during the cut, and to step through them.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter

from msgspec.structs import replace

from feedmesh.sim.trace import Record, Trace, records
from feedmesh.sim.trace.views import Boot, BusEntry
from feedmesh.sim.trace.views.intervals import Interval
from feedmesh.sim.trace.views.machines import SettingsPeriod

# 10,000 simultaneous records then span 1 ms, which is the resolution that reports display.
TICKS_PER_S = 10_000_000

# These records are most of a long trace and no report shows them, so they get no timestamp.
_BYTE_TRANSFER_RECORDS = (records.Wrote, records.Delivered)


class UniqueTimestamps:
    """Maps the records of a trace to strictly increasing times. Those after convergence all map to `end`."""

    def __init__(self, trace: Trace) -> None:
        self.trace: list[Record] = []  # a copy up to convergence, with the new times and no byte transfers
        self.bus_times: dict[str, list[float]] = defaultdict(list)  # by node and bus index, up to convergence
        self._time_by_object_id: dict[int, float] = {}  # by `id()` of an original record, or of its settings
        self._last_time_by_original: dict[float, float] = {}
        published_names: dict[str, str] = {}
        tick = -1
        for record in trace:
            if isinstance(record, _BYTE_TRANSFER_RECORDS):
                continue
            if isinstance(record, records.Booted):
                published_names[record.node] = record.settings.node.name
            for part in _split_record(record, published_names):
                tick = max(tick + 1, round(record.t * TICKS_PER_S))
                self.trace.append(replace(part, t=tick / TICKS_PER_S))
                if isinstance(part, records.Carried):
                    self.bus_times[part.node] += [tick / TICKS_PER_S] * len(part.events)
            t = self._time_by_object_id[id(record)] = self._last_time_by_original[record.t] = (
                tick / TICKS_PER_S
            )
            if isinstance(record, records.Booted | records.Reloaded):
                self._time_by_object_id[id(record.settings)] = t
            if isinstance(record, records.Settled):
                break
        self.end = self.trace[-1].t

    def get_record_time(self, record: Record) -> float:
        """Return the time of `record`, which is from the original trace."""
        return self._time_by_object_id.get(id(record), self.get_last_time_at(record.t))

    def get_entry_time(self, entry: BusEntry) -> float:
        times = self.bus_times[entry.boot.node]
        return times[entry.index] if entry.index < len(times) else self.end

    def get_period_time(self, period: SettingsPeriod) -> float:
        return self._time_by_object_id.get(id(period.settings), self.end)

    def get_boot_interval(self, boot: Boot) -> Interval:
        """Return when `boot` started and stopped. The end is infinity if it ran until convergence."""
        end = self.get_record_time(boot.stopped) if boot.stopped else math.inf
        return self.get_record_time(boot.booted), end

    def get_last_time_at(self, t: float) -> float:
        """Return the time of the last record whose original timestamp is `t`."""
        return min(self._last_time_by_original.get(t, t), self.end)


def _split_record(record: Record, published_names: dict[str, str]) -> Iterator[Record]:
    """Split a record of dispatched events: one part for each local event, and one for each peer's batch."""
    if not isinstance(record, records.Carried):
        yield record
        return
    for publisher, events in groupby(record.events, attrgetter("node")):
        if publisher == published_names.get(record.node):
            yield from (replace(record, events=(event,)) for event in events)
        else:
            yield replace(record, events=list(events))
