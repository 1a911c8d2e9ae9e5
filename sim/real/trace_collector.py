"""Merges the nodes' journals and the relays' connection records into one trace during the run.

A node writes an event to its journal before it sends it, and a relay records bytes before it forwards them.
Reading the journals before appending each record therefore keeps the trace in causal order.
"""

from collections import defaultdict
from pathlib import Path

import trio
from msgspec.structs import replace

from feedmesh.sim.real.clock import SharedClock
from feedmesh.sim.trace import Record, decode_jsonl, records


class _FileTail:
    """Reads the complete lines of a file that is still being written."""

    def __init__(self, path: Path) -> None:
        self.file = path.open("rb", buffering=0)
        self._partial_line = b""

    def read_lines(self) -> list[bytes]:
        *lines, self._partial_line = (self._partial_line + self.file.read()).split(b"\n")
        return lines


class TraceCollector(list[Record]):
    """The trace of a real run. `append` first adds any new records from the nodes' journals and logs."""

    def __init__(self, start_record: records.Began, clock: SharedClock) -> None:
        super().__init__([start_record])
        self.record_waiters: defaultdict[str, trio.lowlevel.ParkingLot] = defaultdict(
            trio.lowlevel.ParkingLot
        )
        self._clock = clock
        self._journals: dict[str, _FileTail] = {}
        self._logs: dict[str, _FileTail] = {}

    def append(self, record: Record) -> None:
        self.read_new_records()
        self._append_in_order(record)

    def follow_journal(self, node: str, path: Path) -> None:
        self._journals[node] = _FileTail(path)

    def follow_log(self, node: str, path: Path) -> None:
        """Record each line of the file at `path` as a log line. For a command node, which has no journal."""
        self._logs[node] = _FileTail(path)

    def close_node_files(self, node: str) -> None:
        """Read and close the journal or log of `node`, whose process has exited."""
        self.read_new_records()
        for tails in (self._journals, self._logs):
            if tail := tails.pop(node, None):
                tail.file.close()

    def read_new_records(self) -> None:
        new_records: list[Record] = [
            replace(record, t=self._clock.convert_monotonic_time(record.t), node=node)
            for node, journal in self._journals.items()
            for record in decode_jsonl(journal.read_lines())
            if isinstance(record, records.Carried | records.Logged)
        ]
        new_records += (
            records.Logged(self._clock.current_time(), node, line.decode(errors="replace"))
            for node, log in self._logs.items()
            for line in log.read_lines()
        )
        for record in sorted(new_records, key=lambda record: record.t):
            self._append_in_order(record)

    def _append_in_order(self, record: Record) -> None:
        super().append(record if record.t >= self[-1].t else replace(record, t=self[-1].t))
        if isinstance(record, records.Carried | records.Logged):
            self.record_waiters[record.node].unpark_all()
