"""A trace indexed by machine and by connection."""

import math
from collections import Counter, defaultdict
from itertools import accumulate, pairwise

from feedmesh.actors.events.timestamps import parse_timestamp
from feedmesh.sim.trace import records
from feedmesh.sim.trace.records import (
    Answered,
    Carried,
    Closed,
    Delivered,
    Handled,
    Heard,
    Link,
    Opened,
    Trace,
    Wrote,
)
from feedmesh.sim.trace.views.calls import Call
from feedmesh.sim.trace.views.intervals import Interval
from feedmesh.sim.trace.views.machines import Boot, BusEntry, Machine, SettingsPeriod
from feedmesh.sim.trace.views.storage import CURSOR_SAVE_WINDOW_S, DiskFaultPeriod, Rollback

_DELETION = Rollback(0, -math.inf, -math.inf, -1)
# A timestamp is rounded to a millisecond, and the upper bound adds another.
_TIMESTAMP_ERROR_S = 0.002


class TraceView:
    """The machines, calls, published events and link faults of one trace, built in one pass."""

    def __init__(self, trace: Trace) -> None:
        self.machines: dict[str, Machine] = {}
        self.calls: dict[int, Call] = {}
        self.published: dict[str, BusEntry] = {}  # by event id: the entry on its publisher's bus
        self.faults: dict[Link, list[Interval]] = defaultdict(list)
        self.injections: list[records.Injected] = []
        self.markers: set[str] = set()
        self.epoch_s = 0.0
        self.tolerance_s = 0.0
        self.max_latency_s = 0.0
        self.backlog_limit_bytes: int | None = None
        self.settling_time: float | None = None
        self.settled_time: float | None = None
        self._backups: dict[str, Rollback] = {}  # by node: the effect of restoring its latest backup
        self._pending_rollbacks: dict[str, Rollback] = {}  # by node: applies to its next boot
        self._index_records(trace)
        self.end = self.settled_time if self.settled_time is not None else trace[-1].t if trace else 0.0
        # The number of machines that have used each node name.
        self.machine_counts_by_name = Counter(
            name for machine in self.machines.values() for name in {boot.name for boot in machine.boots}
        )
        if self.tolerance_s:
            self._resolve_missing_positions()

    def get_latest_publish_time(self, entry: BusEntry) -> float:
        """Return how late the own event `entry` can have been published, according to its timestamp."""
        timestamp_ms = parse_timestamp(entry.event.at)
        if self.tolerance_s or timestamp_ms is None:  # Real clocks are not in the trace.
            return entry.t + self.tolerance_s
        skews = [skew for skew in self.machines[entry.boot.node].skews if skew.t <= entry.t]
        offsets_s = accumulate((skew.by_s for skew in skews), initial=self.epoch_s)
        times = ((timestamp_ms + 1) / 1000 - offset_s for offset_s in offsets_s)
        # With each clock offset, only a time at which that offset applied is possible.
        intervals = pairwise([-math.inf, *(skew.t for skew in skews), entry.t])
        return max(
            (
                min(t, end)
                for t, (start, end) in zip(times, intervals, strict=True)
                if start <= t <= end + _TIMESTAMP_ERROR_S
            ),
            default=entry.t,
        )

    def _index_records(self, trace: Trace) -> None:
        """Most records are connections and events, so those are dispatched without the slower `match`."""
        calls, machines = self.calls, self.machines
        for record in trace:
            if type(record) is Wrote:
                calls[record.call].written_chunks.append(record)
            elif type(record) is Delivered:
                calls[record.call].delivered_chunks.append(record)
            elif type(record) is Closed:
                if record.end == "client":
                    calls[record.call].closed = record
            elif type(record) is Opened:
                source = machines.get(record.source)
                caller, bus = (source.boots[-1], len(source.bus)) if source else (None, 0)
                calls[record.call] = Call(record, caller, bus)
            elif type(record) is Handled:
                call = calls[record.call]
                call.handled = record
                if target := machines.get(call.opened.target):
                    call.server, call.bus_length_at_request = target.boots[-1], len(target.bus)
            elif type(record) is Answered:
                call = calls[record.call]
                call.response_sent = record
                if target := machines.get(call.opened.target):
                    call.bus_length_at_response = len(target.bus)
            elif type(record) is Heard:
                calls[record.call].response_received = record
            elif type(record) is Carried:
                self._add_bus_entries(record)
            else:
                self._handle_record(record)

    def _add_bus_entries(self, record: Carried) -> None:
        machine, published = self.machines[record.node], self.published
        bus, own_entries, boot = machine.bus, machine.own_entries, machine.boots[-1]
        t, name = record.t, boot.name
        for event in record.events:
            if origin := published.get(event.id):
                bus.append(BusEntry(t, event, boot, len(bus), origin.position))
            elif event.node == name:
                published[event.id] = entry = BusEntry(t, event, boot, len(bus), len(own_entries))
                bus.append(entry)
                own_entries.append(entry)
            else:
                bus.append(BusEntry(t, event, boot, len(bus), -1))

    def _resolve_missing_positions(self) -> None:
        """Set `position` on entries that were recorded before their publisher's entry.

        That can happen when the publisher's bus is recorded from its event stream.
        """
        for machine in self.machines.values():
            for entry in machine.bus:
                if entry.position < 0 and (origin := self.published.get(entry.event.id)):
                    entry.position = origin.position

    def _handle_record(self, record: records.Record) -> None:
        match record:
            case records.Logged():
                self.machines[record.node].boots[-1].log.append(record)
            case records.Step():
                self.markers.add(record.marker)
            case records.Booted():
                machine = self.machines.setdefault(record.node, Machine(record.node))
                periods = [SettingsPeriod(record.t, record.settings)]
                boot = Boot(record, len(machine.boots), len(machine.bus), periods)
                boot.inherits_from = boot.number - 1
                if rollback := self._pending_rollbacks.pop(record.node, None):
                    boot.rolled_back_to, boot.inherits_from = rollback.unsaved_from, rollback.boot_number
                is_continued = machine.boots and boot.continues(machine.boots[-1])
                boot.resumes_from = machine.boots[-1].resumes_from if is_continued else boot.number
                machine.boots.append(boot)
            case records.Reloaded():
                self.machines[record.node].boots[-1].periods.append(SettingsPeriod(record.t, record.settings))
            case records.Stopped() if self.settled_time is None:
                boot = self.machines[record.node].boots[-1]
                boot.stopped, boot.end = record, min(boot.end, record.t)
                storage = self.machines[record.node].storage
                storage.end_pause(record.t)
                if record.crash or not storage.can_save_at_stop(record.t):
                    boot.unsaved_from = self._get_unsaved_from(record.node, record.t)
            case records.Paused():
                self.machines[record.node].storage.pauses.append((record.t, math.inf))
            case records.Resumed():
                self.machines[record.node].storage.end_pause(record.t)
            case records.DiskChanged():
                storage = self.machines[record.node].storage
                storage.end_disk_fault(record.t)
                if record.latency_s or record.is_failing:
                    storage.disk_faults.append(
                        DiskFaultPeriod(
                            record.t, math.inf, record.latency_s, record.is_failing, record.io_error
                        )
                    )
            case records.BackedUp():
                boot = self.machines[record.node].boots[-1]
                unsaved_from = min(
                    boot.unsaved_from if boot.stopped else self._get_unsaved_from(record.node, record.t),
                    record.t - self.tolerance_s,
                )
                self._backups[record.node] = self._pending_rollbacks.get(record.node) or Rollback(
                    record.t, record.t - self.tolerance_s, unsaved_from, boot.number
                )
            case records.DataReplaced():
                rollback = self._backups[record.node] if record.from_backup else _DELETION
                self.machines[record.node].storage.rollbacks.append(rollback._replace(t=record.t))
                self._pending_rollbacks[record.node] = rollback
            case records.Skewed():
                self.machines[record.node].skews.append(record)
            case records.Faulted():
                for link in record.links:
                    if not self._is_faulty(link):
                        self.faults[link].append((record.t, math.inf))
            case records.Injected():
                self.injections.append(record)
                # These frames may end the connection, so each is a link fault with no duration.
                if record.kind in ("oversized", "literal") and not self._is_faulty(record.link):
                    self.faults[record.link].append((record.t, record.t))
            case records.Healed():
                for link in filter(self._is_faulty, record.links):
                    self.faults[link][-1] = (self.faults[link][-1][0], record.t)
            case records.Began():
                self.epoch_s, self.tolerance_s = record.epoch_s, record.slack_s
                self.max_latency_s, self.backlog_limit_bytes = (
                    record.max_latency_s,
                    record.backlog_limit_bytes,
                )
            case records.Settling():
                self.settling_time = record.t
            case records.Settled():
                self.settled_time = record.t

    def _get_unsaved_from(self, node: str, t: float) -> float:
        machine = self.machines[node]
        if machine.boots[-1].has_history:
            return machine.storage.get_unstored_from(t, self.tolerance_s)
        return machine.storage.get_unsaved_from(t, CURSOR_SAVE_WINDOW_S + self.tolerance_s)

    def _is_faulty(self, link: Link) -> bool:
        return link in self.faults and self.faults[link][-1][1] == math.inf
