"""Records traces of correct nodes, and mutates them into traces that a faulty node would produce."""

from functools import cache
from textwrap import dedent

from msgspec.structs import replace

from feedmesh.actors.events.envelope import Envelope
from feedmesh.sim.checks import check_trace
from feedmesh.sim.run import simulate
from feedmesh.sim.scenario.load import parse_scenario
from feedmesh.sim.trace import records


@cache
def _record_trace(scenario_text):
    result = simulate(parse_scenario(dedent(scenario_text).encode(), "scenario"))
    result.raise_for_failure()
    assert not result.check_result.skipped_checks
    groups = (
        [replace(record, events=[event]) for event in record.events]
        if isinstance(record, records.Carried)
        else [record]
        for record in result.trace
    )
    return [record for group in groups for record in group]


class MutatedTrace:
    """A trace that passes every check until it is mutated. Each `Carried` record contains one event."""

    def __init__(self, scenario_text):
        self.records = list(_record_trace(scenario_text))

    def find_events(self, node, text):
        """Return the record indexes of the events on `node` whose `publisher type summary` has `text`."""
        return [
            index
            for index, record in enumerate(self.records)
            if isinstance(record, records.Carried) and record.node == node
            if text in f"{record.events[0].node} {record.events[0].type} {record.events[0].summary}"
        ]

    def find_event(self, node, text):
        return self.find_events(node, text)[0]

    def find_records(self, kind, **fields):
        return [
            index
            for index, record in enumerate(self.records)
            if isinstance(record, kind)
            and all(getattr(record, name) == value for name, value in fields.items())
        ]

    def find_call_record(self, kind, path, nth=-1, **fields):
        opened = self.records[self.find_records(records.Opened, path=path, **fields)[nth]]
        return self.find_records(kind, call=opened.call)[0]

    def remove_records(self, *indexes):
        assert indexes
        self.records = [record for index, record in enumerate(self.records) if index not in indexes]

    def update_record(self, index, **fields):
        self.records[index] = replace(self.records[index], **fields)

    def update_event(self, index, **fields):
        """Change the event at `index`. If that is its publication, its arrivals change too."""
        [event] = self.records[index].events
        copies = self.find_records(records.Carried, events=[event])
        for copy_index in copies if index == copies[0] else [index]:
            self.update_record(copy_index, events=[replace(event, **fields)])

    def add_record(self, record):
        self.records = sorted([*self.records, record], key=lambda other: other.t)

    def duplicate_record(self, index, *, later_s=0.0, **fields):
        self.add_record(replace(self.records[index], t=self.records[index].t + later_s, **fields))

    def delay_record(self, index, by_s):
        record = self.records.pop(index)
        self.add_record(replace(record, t=record.t + by_s))

    def add_event(self, node, t, type_, summary, *, kind="mesh", **fields):
        """Add an event to the bus of `node` only. A follower would miss it, so `node` should have none."""
        id_ = f"synthetic-{len(self.records)}"
        envelope = Envelope(id_, fields.pop("root_id", id_), node, kind, type_, "", summary, **fields)
        self.add_record(records.Carried(t, node, [envelope]))

    def get_time(self, index):
        return self.records[index].t

    @property
    def check_result(self):
        return check_trace(self.records)

    @property
    def violated(self):
        return {(violation.guarantee, violation.node) for violation in self.check_result.violations}

    def get_violation_message(self, guarantee):
        return next(
            violation.message
            for violation in self.check_result.violations
            if violation.guarantee == guarantee
        )
