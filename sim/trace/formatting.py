"""Formats timestamps, events and trace records as text."""

from collections import Counter
from collections.abc import Sequence

from feedmesh.actors.events.envelope import Envelope
from feedmesh.actors.settings import format_duration
from feedmesh.sim.trace import Record, records

_MAX_TYPES_SHOWN = 5
_MAX_BYTES_SHOWN = 100


def format_timestamp(t: float) -> str:
    """Format `t` seconds as `1:05.250`, or with hours as `1:01:05.250`."""
    minutes, ms = divmod(round(t * 1000), 60_000)
    hours = f"{minutes // 60}:{minutes % 60:02}" if minutes >= 60 else minutes
    return f"{hours}:{ms / 1000:06.3f}"


def describe_events(events: Sequence[Envelope]) -> str:
    first, last = events[0], events[-1]
    if len(events) == 1:
        return f"{first.type}: {first.summary}"
    type_counts = Counter(event.type for event in events)
    if len(type_counts) == 1:
        return f"{first.type} x{len(events):,}: " + " .. ".join(dict.fromkeys((first.summary, last.summary)))
    labels = [
        name if n == 1 else f"{name} x{n:,}" for name, n in list(type_counts.items())[:_MAX_TYPES_SHOWN]
    ]
    return ", ".join(labels) + (", ..." if len(type_counts) > _MAX_TYPES_SHOWN else "")


def describe_node_fault(
    record: records.Paused | records.Resumed | records.DiskChanged | records.DataReplaced,
) -> str:
    """Return a phrase whose subject is the node of `record`."""
    match record:
        case records.Paused():
            return "is paused"
        case records.Resumed():
            return "resumes"
        case records.DataReplaced():
            return "is restored from its backup" if record.from_backup else "loses its data"
    conditions = {
        "a full disk": record.full,
        "disk I/O errors": record.io_error,
        f"commits of {format_duration(record.latency_s)}": record.latency_s,
    }
    return "has " + (
        " and ".join(text for text, applies in conditions.items() if applies) or "a healthy disk"
    )


def describe_record(record: Record) -> str:
    """Describe `record` in one line that needs no context, for use as the evidence of a violation."""
    match record:
        case records.Carried(node=node, events=[first, *_]):
            return f"{node} dispatches {first.node}'s {describe_events(record.events)}"
        case records.Booted():
            return f"{record.node} starts as {record.version}"
        case records.Stopped():
            return f"{record.node} {'crashes' if record.crash else 'stops'}"
        case records.Reloaded():
            return f"{record.node} reloads"
        case records.Paused() | records.Resumed() | records.DiskChanged() | records.DataReplaced():
            return f"{record.node} {describe_node_fault(record)}"
        case records.Injected(link=(follower, peer)):
            return f"a frame ({record.kind}) is injected into the feed that {follower} reads from {peer}"
        case records.ReaderReceived():
            counts = {"event": record.event_count, "gap": record.gap_count}
            items = " and ".join(
                f"{count:,} {noun}{'s' * (count > 1)}" for noun, count in counts.items() if count
            )
            return f"reader {record.reader} receives {items}"
        case records.Logged():
            return f"{record.node} logs: {record.line}"
        case records.Step() | records.Faulted():
            return record.text
        case records.Opened():
            query = f"?{record.query}" if record.query else ""
            return f"{record.source} requests {record.target}: {record.method} {record.path}{query}"
        case records.Answered():
            return f"{'a proxy' if record.by_proxy else 'the node'} responds with {record.status}"
        case records.Wrote() | records.Delivered():
            return f"{type(record).__name__.lower()}: {record.data[:_MAX_BYTES_SHOWN].decode(errors='replace')!r}"
        case records.Closed():
            return f"the {record.end} closes a connection" + (f": {record.reason}" if record.reason else "")
    return type(record).__name__.lower()
