"""The phases of a run: boot, execute the steps, remove the faults, settle, and query the stored state."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import trio

from feedmesh.actors.consumers.state import State
from feedmesh.sim import checks
from feedmesh.sim.scenario import Scenario, StepPosition, steps
from feedmesh.sim.scenario.dump import format_step
from feedmesh.sim.trace import format_step_marker, records
from feedmesh.sim.world import faults, frames, readers, traffic
from feedmesh.sim.world.context import AppStates, ExpectationError, Failure, RunContext, StepContext
from feedmesh.sim.world.event_index import StepLabel
from feedmesh.sim.world.expect import run_expect
from feedmesh.sim.world.interface import DiskFaultError, StepError, World
from feedmesh.sim.world.target_selection import expand_step


async def run_wait(step: steps.Wait, context: StepContext) -> None:
    await trio.sleep(step.duration_s)
    context.mark_effective()


# `repeat` is handled by `_StepRunner`.
STEP_HANDLERS: dict[type[steps.Step], Callable[[Any, StepContext], Awaitable[None]]] = {
    steps.Wait: run_wait,
    steps.Expect: run_expect,
    steps.Publish: traffic.run_publish,
    steps.Announce: traffic.run_announce,
    steps.Send: traffic.run_send,
    steps.Message: traffic.run_message,
    steps.Run: traffic.run_workflow,
    steps.Signal: traffic.run_signal,
    steps.Submit: traffic.run_submit_or_cancel,
    steps.Cancel: traffic.run_submit_or_cancel,
    steps.CancelWork: traffic.run_cancel_work,
    steps.Remind: traffic.run_remind,
    steps.Pull: traffic.run_pull,
    steps.Audit: traffic.run_audit,
    steps.Request: traffic.run_request,
    steps.StartReader: readers.run_start_reader,
    steps.InjectFrame: frames.run_inject_frame,
    steps.Partition: faults.run_partition,
    steps.Cut: faults.run_link_fault,
    steps.Degrade: faults.run_link_fault,
    steps.Proxy: faults.run_link_fault,
    steps.Heal: faults.run_heal,
    steps.Stop: faults.run_stop,
    steps.Crash: faults.run_stop,
    steps.Start: faults.run_start,
    steps.Restart: faults.run_restart,
    steps.Upgrade: faults.run_restart,
    steps.Configure: faults.run_configure,
    steps.Skew: faults.run_skew,
    steps.Pause: faults.run_pause,
    steps.DiskFault: faults.run_disk_fault,
    steps.Backup: faults.run_backup,
    steps.Restore: faults.run_restart,
    steps.DeleteData: faults.run_restart,
}

# These steps depend on the node's state, so they first wait for the work caused by the previous step.
_WAITS_UNTIL_IDLE = (
    steps.Expect,
    steps.Signal,
    steps.Submit,
    steps.Cancel,
    steps.CancelWork,
    steps.Request,
    steps.Backup,
)
# These steps take effect with their event, or call `mark_effective`. Other steps take effect when they start.
_HAS_DELAYED_EFFECT = (
    *steps.EVENT_PRODUCING_STEPS,
    *(steps.Wait, steps.Repeat, steps.Expect, steps.Start, steps.Restart, steps.Upgrade),
    *(steps.Restore, steps.DeleteData),
)


@dataclass
class ScenarioOutcome:
    """What one run produced besides its trace."""

    failed_expectations: list[Failure] = field(default_factory=list)
    errors: list[Failure] = field(default_factory=list)
    # The exceptions that subscribers raised, by node and `repr`. The trace has only their log lines.
    subscriber_exceptions: dict[tuple[str, str], Exception] = field(default_factory=dict)
    app_states_by_time: dict[float, AppStates] = field(default_factory=dict)  # at the time of each failure
    final_app_states: AppStates = field(default_factory=dict)
    consumer_states: Mapping[str, Mapping[str, State]] = field(default_factory=dict)  # by node and name


async def run_scenario(
    scenario: Scenario,
    world: World,
    on_start: Callable[[RunContext], None] | None = None,
    on_step_failure: Callable[[], None] = lambda: None,
) -> ScenarioOutcome:
    """Run `scenario` in `world`. The nodes are left running: the caller must shut the world down."""
    async with trio.open_nursery() as request_nursery:
        run = RunContext(scenario, world, request_nursery)
        if on_start:
            on_start(run)
        runner = _StepRunner(run, on_step_failure)
        await runner.start_stopped_nodes()
        await world.wait_for_first_contacts()
        await runner.run_steps(scenario.steps)

        await faults.heal_links(run, list(run.impaired_links))
        faults.heal_disks(run)
        await runner.start_stopped_nodes()
        world.add_record(records.Settling(world.now()))
        await trio.sleep(checks.get_settling_time_s(world.get_trace()))
        world.add_record(records.Settled(world.now()))
        for probe in checks.build_probes(world.get_trace()):
            with suppress(StepError):
                page = await run.request_json(probe.node, "GET", probe.path, audit=probe.api_key)
                since = None
                while probe.is_paged and page.get("events") and page.get("next", since) != since:
                    since = page["next"]
                    page = await run.request_json(probe.node, "GET", f"{probe.path}&since={since}")
        request_nursery.cancel_scope.cancel()
    return runner.outcome


class _StepRunner:
    """Executes steps, records their start and end in the trace, and collects their failures in `outcome`."""

    def __init__(self, run: RunContext, on_failure: Callable[[], None]) -> None:
        self.run = run
        self._on_failure = on_failure
        self.outcome = ScenarioOutcome()
        self._markers = map(format_step_marker, count(1))

    async def start_stopped_nodes(self) -> None:
        world = self.run.world
        try:
            await world.start_nodes(
                [setup for node, setup in self.run.setups.items() if not world.is_running(node)]
            )
        except StepError as error:
            self.outcome.errors.append(Failure(world.now(), None, str(error)))

    async def run_steps(self, step_list: Sequence[steps.Step]) -> None:
        """Run `step_list` in order, and return once the background steps have finished too."""
        async with trio.open_nursery() as self._background_nursery:
            await self._run_in_order(step_list, ())

    async def _run_in_order(self, step_list: Sequence[steps.Step], parent_position: StepPosition) -> None:
        for index, step in enumerate(step_list):
            if step.background:
                await self._background_nursery.start(self._run_step, step, (*parent_position, index))
            else:
                await self._run_step(step, (*parent_position, index))

    async def _run_step(
        self,
        step: steps.Step,
        position: StepPosition,
        task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED,
    ) -> None:
        if isinstance(step, _WAITS_UNTIL_IDLE):
            await self.run.world.wait_until_idle()
        executions = [
            (expanded, self._begin_step(expanded, position)) for expanded in expand_step(step, self.run)
        ]
        if step.label is not None:
            self.run.labels[step.label] = [context.step_label for _, context in executions]
        task_status.started()
        if len(executions) == 1:
            await self._execute_step(*executions[0], position)
            return
        async with trio.open_nursery() as nursery:
            for expanded, context in executions:
                nursery.start_soon(self._execute_step, expanded, context, position)

    def _begin_step(self, step: steps.Step, position: StepPosition) -> StepContext:
        run = self.run
        node = step.node if isinstance(step, steps.NodeStep) else ""
        context = StepContext(
            run, node, next(self._markers), StepLabel(node, run.event_index.index_new_records())
        )
        if not isinstance(step, _HAS_DELAYED_EFFECT):
            context.mark_effective()
        run.world.add_record(
            records.Step(run.world.now(), position, step.verb, format_step(step), context.marker)
        )
        return context

    async def _execute_step(self, step: steps.Step, context: StepContext, position: StepPosition) -> None:
        world = self.run.world
        error_message = None
        try:
            if isinstance(step, steps.Repeat):
                for _ in range(step.times):
                    await self._run_in_order(step.steps, position)
                context.mark_effective()
            else:
                await STEP_HANDLERS[type(step)](step, context)
        except ExpectationError as error:
            error_message = str(error)
            failure = Failure(
                world.now(), context.node, error_message, position, error.expected, error.actual
            )
            self.outcome.failed_expectations.append(failure)
        except DiskFaultError:
            context.step_label.is_rejected = True
        except StepError as error:
            error_message = f"cannot {step.verb}: {error}"
            self.outcome.errors.append(Failure(world.now(), context.node or None, error_message, position))
        if error_message:
            self._on_failure()
        world.add_record(records.Done(world.now(), context.marker, error_message))
