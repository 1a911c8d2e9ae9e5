"""An incremental index of each node's events and log lines, and the step labels that refer to it."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from feedmesh.actors.events.envelope import Envelope
from feedmesh.sim.trace.records import Carried, Logged
from feedmesh.sim.world.interface import World

# A position in the run: the number of events and log lines, of all nodes, that precede it.
SequenceNumber = int


class SequencedList[T]:
    """Items in trace order, with the sequence number of each in a parallel list."""

    def __init__(self) -> None:
        self.items: list[T] = []
        self.sequence_numbers: list[SequenceNumber] = []

    def iter_since(self, sequence_number: SequenceNumber) -> Iterator[tuple[SequenceNumber, T]]:
        for index in range(bisect_left(self.sequence_numbers, sequence_number), len(self.items)):
            yield self.sequence_numbers[index], self.items[index]


class EventIndex:
    """The events and log lines of the trace, by node. Each query first indexes any new records."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._records_read = 0
        self._next_sequence_number: SequenceNumber = 0
        self._events: defaultdict[str, SequencedList[Envelope]] = defaultdict(SequencedList)
        self._lines: defaultdict[str, SequencedList[str]] = defaultdict(SequencedList)

    def index_new_records(self) -> SequenceNumber:
        """Index the records added since the last call, and return the next sequence number."""
        trace = self._world.get_trace()
        for record in trace[self._records_read :]:
            if type(record) is Carried:
                events = self._events[record.node]
                events.items += record.events
                events.sequence_numbers += range(
                    self._next_sequence_number, self._next_sequence_number + len(record.events)
                )
                self._next_sequence_number += len(record.events)
            elif type(record) is Logged:
                self._lines[record.node].items.append(record.line)
                self._lines[record.node].sequence_numbers.append(self._next_sequence_number)
                self._next_sequence_number += 1
        self._records_read = len(trace)
        return self._next_sequence_number

    def iter_events(self, node: str, since: SequenceNumber = 0) -> Iterator[tuple[SequenceNumber, Envelope]]:
        self.index_new_records()
        return self._events[node].iter_since(since)

    def iter_log_lines(self, node: str, since: SequenceNumber = 0) -> Iterator[tuple[SequenceNumber, str]]:
        self.index_new_records()
        return self._lines[node].iter_since(since)


@dataclass
class MatchCounter:
    """The matches of one `expect` filter before `scanned_until`. Cached, so that no item is scanned twice."""

    scanned_until: SequenceNumber
    matches: list[str] = field(default_factory=list)  # each event's type, or each log line


class StepLabel:
    """What a label refers to for one execution of a step: when it took effect, and its event if it has one."""

    def __init__(self, node: str, started_at: SequenceNumber) -> None:
        self.node = node
        self.started_at = started_at
        self.effective_at: SequenceNumber | None = None
        self.event_predicate: Callable[[Envelope], bool] | None = None
        self.cancel_path: str | None = None  # the route that cancels the work that the step started
        self.response: object = None  # the decoded body that a `request` step received
        self.is_rejected = False  # because of a disk fault, so it has no event
        self._event: Envelope | None = None

    def find_event(self, event_index: EventIndex) -> Envelope | None:
        """Return the step's event, or `None` if it has not appeared on the node's bus yet."""
        if self._event is None and self.event_predicate:
            for sequence_number, event in event_index.iter_events(self.node, self.started_at):
                if self.event_predicate(event):
                    self._event, self.effective_at = event, sequence_number + 1
                    break
        return self._event

    def find_effective_at(self, event_index: EventIndex) -> SequenceNumber | None:
        """Return the sequence number at which the step took effect, or `None` if it has not yet.

        A step that produces an event takes effect immediately after that event.
        """
        self.find_event(event_index)
        return self.effective_at
