"""Checks that each event takes effect exactly once in a scenario's consumer, across crashes.

Such a consumer increments a count in its state for each event or gap, and publishes the count with that event's
id. So its publishes are verified like the frames of a stream, and the counts must be consecutive.
"""

import math
from collections.abc import Iterator

from feedmesh.sim.checks.liveness import REACTION_TIMEOUT_S
from feedmesh.sim.checks.remote_consumers import check_remote_consumers
from feedmesh.sim.checks.results import CheckContext, CheckFailure, Finding
from feedmesh.sim.checks.served import CursorRange, ServedBuses, WrongResponseError
from feedmesh.sim.trace.views import BusEntry, Machine, TraceView
from feedmesh.sim.trace.views.consumers import find_consumer_outputs
from feedmesh.sim.trace.views.selection import QueryFilter
from feedmesh.sim.trace.views.storage import Rollback


def check_consumer_once(context: CheckContext) -> Iterator[Finding]:
    yield from check_remote_consumers(context)
    view, buses = context.view, ServedBuses(context.view)
    for machine in view.machines.values():
        for name, entries in find_consumer_outputs(machine).items():
            verifier = _ConsumerVerifier(view, buses, machine, name)
            output = None
            try:
                for output in entries:
                    verifier.verify_output(output)
                output = None
                verifier.verify_caught_up()
            except WrongResponseError as error:
                boot, t = (output.boot, output.t) if output else (machine.boots[-1], view.end)
                evidence = (error.entry, verifier.last_output, output)
                yield CheckFailure(boot, t, f"its consumer {name} {error}", evidence)


class _ConsumerVerifier:
    """Replays the publishes of one consumer. Raises `WrongResponseError`."""

    def __init__(self, view: TraceView, buses: ServedBuses, machine: Machine, name: str) -> None:
        self.last_output: BusEntry | None = None
        self._view = view
        self._buses = buses
        self._machine = machine
        self._name = name
        self._positions: list[CursorRange] = []  # after each count
        self._positions_by_boot: dict[int, list[CursorRange]] = {}

    def _find_last_rollback(self, until: float) -> Rollback | None:
        since = self.last_output.t if self.last_output else math.inf
        return next((it for it in reversed(self._machine.storage.rollbacks) if since <= it.t <= until), None)

    def _restore_positions(self, rollback: Rollback, count: int) -> None:
        """Return to the first `count` positions. The backup can be from before an earlier rollback."""
        for boot_number, positions in self._positions_by_boot.items():
            if boot_number <= rollback.boot_number and len(positions) >= count:
                self._positions = positions
        self._positions = self._positions[:count]

    def verify_output(self, output: BusEntry) -> None:
        event, served = output.event, self._buses[output.boot]
        selector = QueryFilter({"kind": output.boot.booted.consumers[self._name].kind}, output.boot.name)
        count = (event.data or {}).get("count")
        if isinstance(count, int) and count > 0 and (rollback := self._find_last_rollback(output.t)):
            self._restore_positions(rollback, count - 1)
        positions = self._positions_by_boot[output.boot.number] = self._positions
        if count != len(positions) + 1:
            raise WrongResponseError(f"published the count {count} after {len(positions)} events")
        position = positions[-1] if positions else served.get_start_range(selector, output.t)
        if event.type == "consumed":
            entry = served.find_event(event.ref or "", selector, position.low)
            positions.append(served.advance_to_event(selector, position, entry))
        elif event.ref == "upstream":
            positions.append(served.advance_over_upstream_gap(selector, position, output.t))
        else:
            positions.append(served.advance_over_gap(selector, position, output.t))
        self.last_output = output

    def verify_caught_up(self) -> None:
        """Verify that a consumer that is idle at the end of the run has counted every event."""
        view, boot, last_output = self._view, self._machine.boots[-1], self.last_output
        script = boot.booted.consumers.get(self._name)
        if not script or view.settled_time is None or boot.end < math.inf:
            return
        idle_time = view.end - 2 * script.takes_s - REACTION_TIMEOUT_S - view.tolerance_s
        if (last_output and last_output.t > idle_time) or idle_time < (view.settling_time or 0):
            return
        served, selector = self._buses[boot], QueryFilter({"kind": script.kind}, boot.name)
        start = served.get_start_range(selector, view.end)
        position = (
            self._positions[-1] if self._positions and not self._find_last_rollback(view.end) else start
        )
        served.verify_none_skipped(selector, position.high, served.count_entries_before(idle_time))
