"""Extracts each fault of a link, process, disk or clock from a trace, as a time interval with a description."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from feedmesh.actors.settings import format_duration
from feedmesh.sim.trace import Trace, records
from feedmesh.sim.trace.formatting import describe_record
from feedmesh.sim.trace.records import Link

_MAX_NAMES = 4
_LINK_CONDITIONS = {
    "drop": "the link was dropping all traffic",
    "reset": "the link was cut",
    "degrade": "the link was degraded",
    "proxy": "a proxy fault was active",
}

FaultKind = Literal["link", "downtime", "pause", "disk", "data", "clock"]

# The kinds of a node's faults that each type of record ends.
_ENDED_KINDS: dict[type, tuple[FaultKind, ...]] = {
    records.Resumed: ("pause",),
    records.Stopped: ("pause",),
    records.DiskChanged: ("disk",),
    records.Booted: ("downtime", "data"),
}


class FaultInterval(Struct, frozen=True):
    t: float
    end: float
    kind: FaultKind
    text: str
    condition: str  # completes the phrase "published while ..."; empty if the fault holds up no reader
    links: list[Link] = []
    node: str | None = None  # set, with no `links`, for a fault of one node


def iter_fault_intervals(trace: Trace, end: float) -> Iterator[FaultInterval]:
    """Yield each fault's interval. A fault whose links are healed at different times yields one per heal."""
    active: list[tuple[records.Faulted, list[Link]]] = []
    for record in trace:
        if isinstance(record, records.Faulted):
            active.append((record, list(record.links)))
        elif isinstance(record, records.Injected):
            text = f"{record.kind} frame from {record.link[1]} to {record.link[0]}"
            yield FaultInterval(record.t, record.t, "link", text, "", [record.link])
        elif isinstance(record, records.Healed):
            healed = set(record.links)
            for fault, links in active:
                if ended := [link for link in links if link in healed]:
                    yield _build_fault_interval(fault, record.t, ended)
            active = [
                (f, remaining) for f, links in active if (remaining := [x for x in links if x not in healed])
            ]
    yield from (_build_fault_interval(fault, end, links) for fault, links in active)
    yield from _iter_node_faults(trace, end)


def _iter_node_faults(trace: Trace, end: float) -> Iterator[FaultInterval]:
    """Yield the faults of single nodes. A replacement of data lasts until the node starts."""
    active: dict[tuple[str, FaultKind], FaultInterval] = {}
    for record in trace:
        node = getattr(record, "node", "")
        for kind in _ENDED_KINDS.get(type(record), ()):
            if fault := active.pop((node, kind), None):
                yield replace(fault, end=record.t)
        if isinstance(record, records.Skewed):
            direction = "back" if record.by_s < 0 else "forward"
            text = f"{node}'s clock jumps {direction} by {format_duration(abs(record.by_s))}"
            yield FaultInterval(record.t, record.t, "clock", text, "", node=node)
        elif description := _describe_started_fault(record):
            active[node, description[0]] = FaultInterval(record.t, end, *description, node=node)
    yield from active.values()


def _describe_started_fault(record: records.Record) -> tuple[FaultKind, str, str] | None:
    """Return the kind, text and condition of the node's fault that `record` starts, if it starts one."""
    match record:
        case records.Stopped():
            return "downtime", describe_record(record), f"{record.node} was not running"
        case records.Paused():
            return "pause", describe_record(record), f"{record.node} was paused"
        case records.DataReplaced():
            return "data", describe_record(record), ""
        case records.DiskChanged() if record.latency_s or record.is_failing:
            condition = f"{record.node}'s disk was {'failing' if record.is_failing else 'slow'}"
            return "disk", describe_record(record), condition
    return None


def _build_fault_interval(fault: records.Faulted, end: float, links: list[Link]) -> FaultInterval:
    text = _describe_unreachable_nodes(links) if fault.kind in ("drop", "reset") else fault.text
    text += " (silently)" * (fault.kind == "drop")
    return FaultInterval(fault.t, end, "link", text, _LINK_CONDITIONS[fault.kind], links)


def _describe_unreachable_nodes(links: list[Link]) -> str:
    unreachable: dict[str, list[str]] = defaultdict(list)
    for source, target in links:
        unreachable[source].append(target)
    groups: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for source, targets in unreachable.items():
        groups[tuple(targets)].append(source)
    is_partition = all(set(to) == unreachable.keys() - sources for to, sources in groups.items())
    if not is_partition:
        return "; ".join(
            f"{_format_node_names(sources)} cannot reach {_format_node_names([*to])}"
            for to, sources in groups.items()
        )
    if len(groups) == len(unreachable) > _MAX_NAMES:
        return f"{_format_node_names([*unreachable])} cannot reach each other"
    return "partition: " + " | ".join(map(_format_node_names, groups.values()))


def _format_node_names(nodes: list[str]) -> str:
    return ", ".join(nodes) if len(nodes) <= _MAX_NAMES else f"{nodes[0]} and {len(nodes) - 1} more"
