"""Starts each workflow that has an `every` setting at that interval.

The fire time is committed with the run that it started, so a restart neither repeats a firing nor resets the
interval. All firings missed while the node was down are coalesced into one run. The stored time is
the scheduled one, so a late run does not shift the later ones.
"""

from math import inf

from feedmesh.actors.events import lineage
from feedmesh.actors.events.timestamps import seconds_to_ms
from feedmesh.actors.runtime import StoreError
from feedmesh.actors.store import runs
from feedmesh.actors.store.store import STORE_RETRY_INTERVAL_S
from feedmesh.actors.timers import POLL_INTERVAL_S
from feedmesh.actors.wakeup import Wakeup
from feedmesh.actors.work.context import WorkContext
from feedmesh.actors.work.task import AgentUnavailableError
from feedmesh.actors.work.workflows import WorkflowEngine


class WorkflowScheduler:
    """Sleeps until the next workflow is due or the settings change, and starts the due runs."""

    def __init__(self, context: WorkContext, workflows: WorkflowEngine) -> None:
        self._store = context.store
        self._workflows = workflows
        self._runtime = context.runtime
        self._settings = context.settings
        self._timers = context.timers
        self._changed = Wakeup()
        self._last_fire_times_ms: dict[str, int] = {}  # by workflow id

    async def load_fire_times(self) -> None:
        self._last_fire_times_ms = await runs.read_last_fire_times(self._store)

    def apply_settings(self) -> None:
        self._changed.set()

    async def run(self) -> None:
        while True:
            next_fire_times = [await self._fire_if_due(name) for name in list(self._settings().workflows)]
            next_fire_time = min(next_fire_times, default=inf)
            with self._timers.wall.move_on_at(next_fire_time) as scope:
                # Also wake if the wall clock has been set back, which must not suspend the schedules.
                scope.relative_deadline = max(0, next_fire_time - self._runtime.now()) + POLL_INTERVAL_S
                await self._changed.wait()

    async def _fire_if_due(self, workflow_id: str) -> float:
        """Start a run of `workflow_id` if one is due. Return its next fire time on the wall clock."""
        workflow = self._settings().workflows.get(workflow_id)
        if workflow is None or workflow.every_s is None:
            return inf
        last_fire_ms, now_ms = self._last_fire_times_ms.get(workflow_id), self._runtime.get_time_ms()
        interval_ms = max(1, seconds_to_ms(workflow.every_s))
        if last_fire_ms is not None and last_fire_ms <= now_ms < last_fire_ms + interval_ms:
            return (last_fire_ms + interval_ms) / 1000
        is_first = last_fire_ms is None or now_ms < last_fire_ms
        fire_ms = (
            now_ms if last_fire_ms is None or is_first else now_ms - (now_ms - last_fire_ms) % interval_ms
        )
        save_fire_time = runs.build_fire_time_upsert(workflow_id, fire_ms)
        try:
            if is_first:  # The schedule is new, or the clock has been set back: its interval starts now.
                await self._store.write(save_fire_time)
            else:
                with lineage.new_root():
                    await self._workflows.start_run(workflow_id, {}, [save_fire_time])
        except StoreError as error:
            self._runtime.log(
                f"the schedule of workflow {workflow_id} is delayed, "
                f"retrying in {STORE_RETRY_INTERVAL_S} s: {error}"
            )
            return self._runtime.now() + STORE_RETRY_INTERVAL_S
        except AgentUnavailableError as error:
            self._runtime.log(f"skipped a scheduled run of workflow {workflow_id}: {error}")
        self._last_fire_times_ms[workflow_id] = fire_ms
        return (fire_ms + interval_ms) / 1000
