"""The events that a scenario's consumers publish, one for each event or gap that they handle."""

from feedmesh.sim.trace.records import CONSUMER_KIND
from feedmesh.sim.trace.views.machines import BusEntry, Machine


def find_consumer_outputs(machine: Machine) -> dict[str, list[BusEntry]]:
    """Return the publishes of each consumer that `machine` has at the end, or that has published, by name."""
    outputs: dict[str, list[BusEntry]] = {name: [] for name in machine.boots[-1].booted.consumers}
    for entry in machine.own_entries if any(boot.booted.consumers for boot in machine.boots) else ():
        name = str((entry.event.data or {}).get("consumer")) if entry.event.kind == CONSUMER_KIND else ""
        if name in entry.boot.booted.consumers:
            outputs.setdefault(name, []).append(entry)
    return outputs
