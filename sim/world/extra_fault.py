"""Injects a scenario's `extraFault` into the simulated world.

No task exists until the fault is due. The scheduler therefore makes the same choices as in a run without the
fault, and the fault hits the commit or packet that was observed there.
"""

from contextlib import suppress

import trio

from feedmesh.sim.scenario import steps
from feedmesh.sim.scenario.dump import format_step
from feedmesh.sim.scenario.extra_fault import ExtraFault
from feedmesh.sim.trace import records
from feedmesh.sim.world import faults
from feedmesh.sim.world.context import RunContext
from feedmesh.sim.world.interface import StepError
from feedmesh.sim.world.simulated import SimulatedWorld

# A step that needs a crashed node fails, so the node restarts soon. A reset spans several reconnect attempts,
# and a drop outlasts the default idle timeout.
_DURATIONS_S = {"crash": 1, "reset": 5, "drop": 60}


class ExtraFaultInjector:
    """Waits for the instant of one `ExtraFault`, injects the fault, and ends it."""

    def __init__(self, fault: ExtraFault, world: SimulatedWorld) -> None:
        self.was_injected = False
        self._fault = fault
        self._world = world
        self._commit_count = 0

    def install(self, run: RunContext) -> None:
        self._run = run
        if self._fault.at_s is None:
            self._world.machines[self._fault.node].on_commit = self._handle_commit
        else:
            self._world.clock.call_at(self._fault.at_s, lambda _: self._inject())

    def _handle_commit(self, is_durable: bool) -> None:
        self._commit_count += not is_durable
        if self._commit_count == (self._fault.after_commit if is_durable else self._fault.before_commit):
            self._inject()

    def _inject(self) -> None:
        fault, trace = self._fault, self._world.get_trace()
        if any(type(record) is records.Settling for record in trace):
            return  # the guarantees assume that no fault occurs while the mesh converges
        self.was_injected = True
        if fault.to is not None:
            self._run.request_nursery.start_soon(self._cut_link, (fault.node, fault.to))
        elif (boot := self._world.machines[fault.node].boot) and boot.alive:
            is_stopping = next(
                type(record) is records.Stopped
                for record in reversed(trace)
                if isinstance(record, records.Booted | records.Stopped) and record.node == fault.node
            )
            if not is_stopping:
                self._run.request_nursery.start_soon(self._restart_node, fault.node)
            boot.kill()

    async def _cut_link(self, link: records.Link) -> None:
        run, kind = self._run, self._fault.kind
        was_impaired = link in run.impaired_links
        cut = steps.Cut(from_=link[0], to=link[1], mode="drop" if kind == "drop" else "reset")
        await faults.impair_links(run, [link], cut, f"extraFault, {format_step(cut)}")
        await trio.sleep(_DURATIONS_S[kind])
        if link in run.impaired_links and not was_impaired:  # otherwise the scenario heals it
            await faults.heal_links(run, [link])

    async def _restart_node(self, node: str) -> None:
        async with self._run.lifecycle_locks[node]:
            await trio.sleep(_DURATIONS_S["crash"])
            if not self._world.is_running(node):
                with suppress(StepError):  # as on a failing disk; the runner starts it before the end
                    await self._world.start_nodes([self._run.setups[node]])
