"""The progress of a scenario's consumers, from the publishes that `consumer-once` verifies."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from feedmesh.sim.report.analysis.timestamps import UniqueTimestamps
from feedmesh.sim.trace.views import BusEntry, Machine
from feedmesh.sim.trace.views.machines import get_index


class ConsumerProgress(NamedTuple):
    t: float
    handled_count: int
    gap_count: int
    waiting_count: int  # matching events on the bus that it has not handled yet


def build_consumer_progress(
    machine: Machine, kind: str, outputs: Sequence[BusEntry], timestamps: UniqueTimestamps
) -> list[ConsumerProgress]:
    """Return each change for the consumer that reads the events of `kind` and published `outputs`."""
    # An event is on the bus twice if a crash undid its first arrival. The consumer reads the later one.
    inputs = sorted({it.event.id: it for it in machine.bus if it.event.kind == kind}.values(), key=get_index)
    indexes = {entry.event.id: index for index, entry in enumerate(inputs)}
    # For each output: how many of `inputs` the consumer has then passed. A gap extends to the next event.
    passed_counts, next_index = {}, len(inputs)
    for output in reversed(outputs):
        if output.event.ref in indexes:
            next_index = indexes[output.event.ref]
            passed_counts[output] = next_index + 1
        else:
            passed_counts[output] = min(next_index, bisect_left(inputs, output.index, key=get_index))
    progress: dict[float, ConsumerProgress] = {}
    passed_count = 0
    are_gaps: list[bool] = []  # for each count in the consumer's state, which a restore can lower
    gap_count = 0
    for entry in sorted({*inputs, *outputs}, key=get_index):
        if entry in passed_counts:
            passed_count, count = passed_counts[entry], (entry.event.data or {}).get("count", 0)
            gap_count -= sum(are_gaps[count - 1 :])
            are_gaps[count - 1 :] = [entry.event.type != "consumed"]
            gap_count += are_gaps[-1]
        waiting_count = max(0, bisect_right(inputs, entry.index, key=get_index) - passed_count)
        t = timestamps.get_entry_time(entry)
        progress[t] = ConsumerProgress(t, len(are_gaps) - gap_count, gap_count, waiting_count)
    return list(progress.values())
