"""The replay's data for one node."""

from collections.abc import Iterator

import msgspec

from feedmesh.actors.events.envelope import Envelope
from feedmesh.sim.report.analysis import RunAnalysis
from feedmesh.sim.report.analysis.consumers import ConsumerProgress, build_consumer_progress
from feedmesh.sim.report.analysis.retention import StoredRange
from feedmesh.sim.report.html.bursts import Burst, build_bursts
from feedmesh.sim.report.html.structs import PageStruct
from feedmesh.sim.trace.views import Machine
from feedmesh.sim.trace.views.consumers import find_consumer_outputs


class BootView(PageStruct, frozen=True):
    t: float
    end: float
    version: str
    crash: bool
    shares_ring: bool
    has_history: bool


class ConsumerView(PageStruct, frozen=True):
    name: str
    progress: list[ConsumerProgress]  # empty for an app's consumer, which the trace does not record
    final_state: str  # as JSON


class NodeView(PageStruct, frozen=True):
    name: str
    boots: list[BootView]
    events: list[Envelope]  # the events that it published; a position is an index into this list
    times: list[float]  # the publish time of each event
    bursts: list[Burst]
    ring_sizes: list[tuple[float, int]]
    ring_starts: list[tuple[float, int]]
    stored_ranges: list[StoredRange]
    consumers: list[ConsumerView]


def build_node_view(run: RunAnalysis, machine: Machine) -> NodeView:
    retention = run.retentions[machine.node]
    boots = []
    for boot in machine.boots:
        start, end = run.timestamps.get_boot_interval(boot)
        is_crash = bool(boot.stopped and boot.stopped.crash)
        end = min(end, run.timestamps.end)
        boots.append(BootView(start, end, boot.version, is_crash, boot.shares_ring, boot.has_history))
    return NodeView(
        machine.node,
        boots,
        [entry.event for entry in retention.entries],
        retention.times,
        build_bursts(run, machine.node),
        retention.ring_sizes,
        retention.ring_starts,
        retention.stored_ranges,
        list(_iter_consumer_views(run, machine)),
    )


def _iter_consumer_views(run: RunAnalysis, machine: Machine) -> Iterator[ConsumerView]:
    states = run.result.consumer_states.get(machine.node, {})
    scripts = {name: script for boot in machine.boots for name, script in boot.booted.consumers.items()}
    for name, outputs in find_consumer_outputs(machine).items():
        progress = build_consumer_progress(machine, scripts[name].kind, outputs, run.timestamps)
        yield ConsumerView(name, [ConsumerProgress(0, 0, 0, 0), *progress], "")
    for name, state in states.items():
        if name not in scripts:
            yield ConsumerView(name, [], msgspec.json.encode(dict(state)).decode())
