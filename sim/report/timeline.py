"""Builds the timeline of a run from its trace: one row for each step, burst of events and state change."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter
from typing import Literal

from feedmesh.actors.events.envelope import Envelope
from feedmesh.actors.host.log import escape_control_characters
from feedmesh.sim.trace import Trace, records
from feedmesh.sim.trace.formatting import (
    describe_events,
    describe_node_fault,
    describe_record,
    format_timestamp,
)

Tone = Literal["step", "plain", "faint", "good", "warning", "bad"]

# Consecutive events that are at most this far apart share a row.
_MAX_BURST_INTERVAL_S = 1.5
_FEED_TONES: dict[str, Tone] = {"feed:down": "bad", "feed:up": "good", "feed:gap": "warning"}
# These log lines are omitted, because a `mesh` event reports the same change.
_REDUNDANT_LOG_LINE = re.compile(r"peer .* (up|added|removed|(down|gap): .*)")


@dataclass
class TimelineRow:
    """One row of the timeline. `t` and `last_t` are the times of the first and last event of a burst."""

    t: float
    node: str  # empty for a step
    text: str
    tone: Tone = "plain"
    events: list[Envelope] = field(default_factory=list)  # described after `text`
    last_t: float = 0

    @property
    def description(self) -> str:
        return f"{self.text} {describe_events(self.events)}".lstrip() if self.events else self.text


def build_rows(trace: Trace) -> list[TimelineRow]:
    return _RowBuilder(trace).rows


def format_rows(trace: Trace) -> Iterator[tuple[str, Tone]]:
    all_rows = build_rows(trace)
    time_width = len(format_timestamp(trace[-1].t))
    node_width = max((len(row.node) for row in all_rows), default=0)
    for row in all_rows:
        node_column = f"    {row.node:{node_width}}  " if row.node else ""
        yield (
            escape_control_characters(
                f"{format_timestamp(row.t):>{time_width}}  {node_column}{row.description}"
            ),
            row.tone,
        )


class _RowBuilder:
    """Converts a trace to `rows`, merging consecutive events into bursts."""

    def __init__(self, trace: Trace) -> None:
        self.rows: list[TimelineRow] = []
        self._published_names: dict[str, str] = {}  # each node's `node.name` setting
        self._pending_expectations: dict[str, str] = {}  # the text of each `expect`, by marker
        self._open_bursts: dict[tuple[str, str], TimelineRow] = {}  # extendable rows, by node and text
        self._local_requests: dict[int, records.Opened] = {}  # the steps' requests, by call
        self._steps_started = False
        for record in trace:
            if isinstance(record, records.Carried):
                self._add_event_rows(record)
            elif row := self._build_row(record):
                self.rows.append(row)
                self._open_bursts.clear()

    def _build_row(self, record: records.Record) -> TimelineRow | None:
        match record:
            case records.Booted():
                self._published_names[record.node] = record.settings.node.name
                return TimelineRow(record.t, record.node, f"starts as {record.version}", "faint")
            case records.Stopped():
                return TimelineRow(record.t, record.node, "crashes" if record.crash else "stops", "warning")
            case records.Paused() | records.Resumed() | records.DiskChanged() | records.DataReplaced():
                return TimelineRow(record.t, record.node, describe_node_fault(record), "warning")
            case records.Opened() if record.source == record.target:
                self._local_requests[record.call] = record
            case records.Answered(status=500 | 503) if request := self._local_requests.get(record.call):
                text = f"refuses {request.method} {request.path} with {record.status}"
                return TimelineRow(record.t, request.target, text, "warning")
            case records.Logged() if not _REDUNDANT_LOG_LINE.fullmatch(record.line):
                return TimelineRow(record.t, record.node, f"log: {record.line}", "faint")
            case records.Step(verb="expect"):
                self._steps_started = True
                self._pending_expectations[record.marker] = record.text
            case records.Step():
                self._steps_started = True
                return TimelineRow(record.t, "", record.text, "step")
            case records.Done(error=None) if record.marker in self._pending_expectations:
                return TimelineRow(
                    record.t, "", f"ok  {self._pending_expectations.pop(record.marker)}", "good"
                )
            case records.Done(error=str()):
                return TimelineRow(record.t, "", f"FAILED  {record.error}", "bad")
            case records.Faulted() if record.text.startswith("partition") and "random" in self.rows[-1].text:
                return TimelineRow(record.t, "", record.text, "faint")
            case records.Injected():
                return TimelineRow(record.t, record.link[0], describe_record(record), "warning")
            case records.ReaderReceived():
                tone: Tone = "warning" if record.gap_count else "faint"
                return TimelineRow(record.t, record.node, describe_record(record), tone)
            case records.Settling():
                return TimelineRow(record.t, "", "all faults end, and the mesh converges", "step")
        return None

    def _add_event_rows(self, record: records.Carried) -> None:
        for publisher, batch in groupby(record.events, attrgetter("node")):
            if publisher != self._published_names.get(record.node):
                if self._steps_started:
                    self._add_to_burst(record, f"receives from {publisher}:", list(batch), "faint")
                continue
            for type_, group in groupby(batch, attrgetter("type")):
                events = list(group)
                if type_ in _FEED_TONES:
                    self.rows += (
                        TimelineRow(record.t, record.node, "", _FEED_TONES[type_], [e]) for e in events
                    )
                    self._open_bursts.clear()
                elif self._steps_started:
                    self._add_to_burst(record, "", events, "faint" if events[0].kind == "audit" else "plain")

    def _add_to_burst(self, record: records.Carried, text: str, events: list[Envelope], tone: Tone) -> None:
        row = self._open_bursts.get((record.node, text))
        if (
            row is None
            or record.t - row.last_t > _MAX_BURST_INTERVAL_S
            or not (text or row.events[0].type == events[0].type)
        ):
            row = self._open_bursts[record.node, text] = TimelineRow(record.t, record.node, text, tone)
            self.rows.append(row)
        row.events += events
        row.last_t = record.t
