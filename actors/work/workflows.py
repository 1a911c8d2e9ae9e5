"""Executes workflow runs: their steps, timers, signals and user tasks.

Every transition is committed before it is published or acknowledged. After a restart each live run resumes
from its last transition, with its saved `root_id`. A task that was in flight is retried, unless its trace
shows that it succeeded or was canceled. A request to a peer is repeated with the same idempotency key.
"""

import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import batched
from math import inf
from typing import Any, NamedTuple

import trio
from msgspec.structs import replace as replace_fields

from feedmesh.actors.events import lineage
from feedmesh.actors.events.data_size import estimate_data_bytes
from feedmesh.actors.events.payloads import RunChanged, SignalEmitted, StepStarted
from feedmesh.actors.runtime import Statement, Transaction
from feedmesh.actors.settings import WorkflowStep
from feedmesh.actors.store import runs, traces
from feedmesh.actors.store.retry import retry_on_store_error
from feedmesh.actors.store.runs import RunPlan, Step, StoredSignal
from feedmesh.actors.work.cancellations import CancellationOutbox
from feedmesh.actors.work.context import WorkContext
from feedmesh.actors.work.dispatch import TaskDispatcher
from feedmesh.actors.work.fairness import PartyCounts
from feedmesh.actors.work.keyed_queue import KeyedQueue
from feedmesh.actors.work.runs import (
    RunTransition,
    StepResult,
    WorkflowRun,
    build_first_transition,
    build_next_transition,
    describe_missing_values,
)
from feedmesh.actors.work.task import AgentUnavailableError, TaskOutcome, TaskSpec
from feedmesh.actors.work.values import find_conflicting_name, render_template
from feedmesh.transport.budget import BudgetExceededError, Reservation
from feedmesh.transport.wait_queue import MAX_RESUMED_TASKS

# Each live (running or paused) run has a trio task and is kept in memory. Workflows share this limit fairly.
MAX_LIVE_RUNS = 10_000
# The same for the memory of their inputs, submissions and payloads.
MAX_LIVE_VALUE_BYTES = 16 * 1024 * 1024
# The measured memory of a waiting run, without its values.
_RUN_BYTES = 8 * 1024

# Ending this many steps holds the event loop for about 5 ms.
_TRANSITIONS_PER_CHECKPOINT = 200
# Each step that is read at boot can have an output of megabytes.
_RUNS_PER_READ = 4


@dataclass(slots=True)
class _LiveRun:
    run: WorkflowRun
    reservation: Reservation
    task_id: str | None = None  # of the current agent step's latest attempt
    value_bytes: int = 0
    transitioned: trio.lowlevel.ParkingLot = field(default_factory=trio.lowlevel.ParkingLot)


_StepCompletion = tuple[_LiveRun, Step, StepResult]


class SignalResult(NamedTuple):
    resumed_count: int
    early_count: int = 0  # if none was resumed: the live runs that have yet to reach the signal's `waitFor`
    is_stored: bool = False


class RunStateError(Exception):
    """A run cannot accept a signal in its current state."""


class WorkflowEngine:
    """Runs one trio task per live workflow run, and commits the transitions that `runs.py` computes."""

    nursery: trio.Nursery

    def __init__(
        self, context: WorkContext, dispatch: TaskDispatcher, cancellations: CancellationOutbox
    ) -> None:
        self._bus = context.bus
        self._store = context.store
        self._dispatch = dispatch
        self._cancellations = cancellations
        self._run_locks = KeyedQueue()  # by run id; held while a transition is computed and committed
        self._memory_waiters = KeyedQueue()  # by workflow; steps whose task does not fit the budget yet
        self._runtime = context.runtime
        self._settings = context.settings
        self._timers = context.timers
        self._run_counts = PartyCounts()  # of live runs and runs being started, by workflow
        self._value_bytes = PartyCounts()  # of the same runs
        self.live_runs: dict[str, _LiveRun] = {}
        self._runs_by_signal: defaultdict[str, dict[str, _LiveRun]] = defaultdict(dict)  # then by run id
        self._loaded_runs: list[_LiveRun] = []
        self._unreadable_runs: dict[str, RunPlan | None] = {}

    async def load_runs(self) -> None:
        loaded_runs = []
        for rowids in batched(await runs.read_live_rowids(self._store), _RUNS_PER_READ, strict=False):
            saved_runs, unreadable_runs = await runs.read_runs(self._store, rowids)
            loaded_runs += [WorkflowRun(*saved) for saved in saved_runs]
            self._unreadable_runs |= unreadable_runs
        self._loaded_runs = [self._register_run(run) for run in loaded_runs]

    def resume_runs(self) -> None:
        for live_run in self._loaded_runs:
            self.nursery.start_soon(self._drive_run, live_run, live_run.run.steps[-1])
        self._loaded_runs = []
        for run_id, plan in self._unreadable_runs.items():
            self.nursery.start_soon(self._fail_unreadable_run, run_id, plan)

    async def _fail_unreadable_run(self, run_id: str, plan: RunPlan | None) -> None:
        update = runs.build_failure_update(run_id)
        await retry_on_store_error(lambda: self._store.write(update), f"run {run_id}", self._runtime.log)
        if plan:
            note = "its stored state is unreadable"
            with _use_run_lineage(plan):
                self._bus.emit_internal(RunChanged(run_id, plan.workflow_id, "failed", None, "failed", note))

    async def start_run(
        self, workflow_id: str, input_: Mapping[str, Any], extra_statements: Transaction = ()
    ) -> RunPlan:
        """Start a run under the caller's `root_id`, and return once it is committed.

        `extra_statements` are committed in the same transaction.
        """
        for counts, limit, description in (
            (self._run_counts, MAX_LIVE_RUNS, f"{MAX_LIVE_RUNS:,}"),
            (self._value_bytes, MAX_LIVE_VALUE_BYTES, f"{MAX_LIVE_VALUE_BYTES >> 20} MiB for the values of"),
        ):
            if counts.total >= limit and not counts.is_below_share(workflow_id, limit):
                raise AgentUnavailableError(
                    f"the limit of {description} running or paused workflow runs has been reached", 503
                )
        new_id, steps = self._runtime.new_id, self._settings().workflows[workflow_id].steps
        origin = lineage.resolve_lineage(new_id)
        run = WorkflowRun(
            RunPlan(new_id(), workflow_id, *origin, steps, dict(input_), self._bus.reserve_event_id())
        )
        transition = build_first_transition(run, self._runtime.get_time_ms(), new_id)
        try:
            reservation = self._runtime.budgets.runs.reserve_bytes(_get_party(run.plan), _RUN_BYTES)
        except BudgetExceededError as error:
            raise AgentUnavailableError(str(error), 503) from None
        self._run_counts.add_count(workflow_id, 1)
        try:
            await self._store.write(
                *runs.build_insert(run.plan), *extra_statements, *runs.build_update([transition.changes])
            )
        finally:
            reservation.release()
            self._run_counts.add_count(workflow_id, -1)
        self._apply_transition(run, transition)
        if run.is_live:
            with suppress(RuntimeError):  # The node is stopping. The run resumes at the next start.
                self.nursery.start_soon(self._drive_run, self._register_run(run), None)
        return run.plan

    async def emit_signal(
        self, signal: SignalEmitted, emitting_steps: Sequence[_StepCompletion] = ()
    ) -> SignalResult:
        """Resume the runs that are waiting for `signal` and match it. The signal is not stored.

        `emitting_steps` holds the `emit` step that sent the signal, if any. It ends in the same commit, so
        the signal is sent once, and the emitting run has reached its next step before any reply can arrive.
        """
        payload = signal.payload or {}
        resumed = [
            (live_run, live_run.run.steps[-1], StepResult("ok", payload))
            for live_run in self._runs_by_signal.get(signal.name, {}).values()
            if _is_in_scope(live_run.run, signal)
            and find_conflicting_name(live_run.run.fixed_values, payload) is None
            and not self._has_timed_out(live_run)
        ]
        async with self._lock_runs([*emitting_steps, *resumed]):
            if any(live_run.run.steps[-1] is not step for live_run, step, _ in emitting_steps):
                return SignalResult(0)  # The emitting run has been canceled.
            ended_count = await self._end_locked_steps([*emitting_steps, *resumed], signal)
        if ended_count:
            return SignalResult(ended_count - len(emitting_steps))
        early_count = sum(
            _is_in_scope(live_run.run, signal) and live_run.run.count_later_waits(signal.name) > 0
            for live_run in self.live_runs.values()
        )
        return SignalResult(0, early_count)

    async def signal_run(self, run_id: str, signal: SignalEmitted) -> SignalResult:
        """Resume the run `run_id`, or store `signal` until its `waitFor`. Raises `RunStateError`."""
        stored = StoredSignal(signal.name, signal.payload or {})
        async with self._run_locks.hold_keys(run_id):
            live_run = self.live_runs.get(run_id)
            if live_run is None or self._has_timed_out(live_run):
                raise RunStateError(f"run {run_id} has already ended")
            run = live_run.run
            if not _is_in_scope(run, signal):
                raise RunStateError(f"run {run_id} is not a run of workflow {signal.workflow_id}")
            if (name := find_conflicting_name(run.fixed_values, stored.payload)) is not None:
                raise RunStateError(
                    f"the payload's `{name}` differs from an input or submitted value of run {run_id}"
                )
            if run.current_definition.wait_for == signal.name:
                completion = live_run, run.steps[-1], StepResult("ok", stored.payload)
                return SignalResult(await self._end_locked_steps([completion], signal))
            if sum(it.name == signal.name for it in run.signals) < run.count_later_waits(signal.name):
                transition = RunTransition(run.plan, run.status, signals=[*run.signals, stored])
                await self._store.write(*runs.build_update([transition.changes]))
                run.apply_transition(transition)
                self._bus.emit_internal(signal)
            elif stored not in run.signals:  # An identical signal is a retry.
                raise RunStateError(f"run {run_id} has no further step that needs the signal `{signal.name}`")
            return SignalResult(0, is_stored=True)

    async def cancel_run(self, run_id: str) -> bool:
        """End the run as `canceled`, and cancel its task. Return `False` if it is not live."""
        if (live_run := self.live_runs.get(run_id)) is None:
            return False
        self._cancel_current_task(live_run)
        async with self._run_locks.hold_keys(run_id):
            if not live_run.run.is_live:
                return False
            self._cancel_current_task(live_run)
            result = StepResult("canceled", error="the run was canceled", cancels_run=True)
            return await self._end_locked_steps([(live_run, live_run.run.steps[-1], result)]) == 1

    async def cancel_step_task(self, run_id: str, task_id: str) -> None:
        """If `task_id` is the task of the run's current step, fail the run and cancel the task."""
        if (live_run := self.live_runs.get(run_id)) and live_run.task_id == task_id:
            self._cancel_current_task(live_run)
            result = StepResult("canceled", error="its task was canceled")
            await self._end_steps([(live_run, live_run.run.steps[-1], result)])

    def _cancel_current_task(self, live_run: _LiveRun) -> None:
        """Call this before a cancellation is committed, so that the task cannot start during the commit."""
        if live_run.task_id:
            self._dispatch.registry.cancel_task(live_run.task_id)

    async def end_user_task(self, run_id: str, task_id: str, result: StepResult) -> bool:
        """End the user task `task_id` with `result`. Return `False` if it is not open."""
        live_run = self.live_runs.get(run_id)
        if live_run is None or live_run.run.steps[-1].task_id != task_id or self._has_timed_out(live_run):
            return False
        return await self._end_steps([(live_run, live_run.run.steps[-1], result)]) == 1

    def count_live_runs(self, workflow_id: str) -> int:
        return self._run_counts.get_count(workflow_id)

    def _has_timed_out(self, live_run: _LiveRun) -> bool:
        """Return whether the current step's deadline has passed. After a clock jump its timer fires late."""
        return self._runtime.now() >= _to_seconds(live_run.run.steps[-1].deadline)

    # Transitions

    def _register_run(self, run: WorkflowRun) -> _LiveRun:
        reservation = self._runtime.budgets.runs.reserve_bytes(_get_party(run.plan))
        live_run = self.live_runs[run.plan.run_id] = _LiveRun(run, reservation)
        self._run_counts.add_count(run.plan.workflow_id, 1)
        self._count_values(live_run, [run.plan.input, *(step.values for step in run.steps)])
        self._update_indexes(live_run)
        return live_run

    def _count_values(self, live_run: _LiveRun, values: Sequence[dict[str, Any]]) -> None:
        size = sum(map(estimate_data_bytes, filter(None, values)))
        live_run.value_bytes += size
        output = live_run.run.values.get("previous")
        output_bytes = sys.getsizeof(output) if output else 0
        live_run.reservation.set_size(_RUN_BYTES + live_run.value_bytes + output_bytes)
        self._value_bytes.add_count(live_run.run.plan.workflow_id, size)

    def _update_indexes(self, live_run: _LiveRun) -> None:
        run = live_run.run
        if not run.is_live:
            del self.live_runs[run.plan.run_id]
            self._run_counts.add_count(run.plan.workflow_id, -1)
            self._value_bytes.add_count(run.plan.workflow_id, -live_run.value_bytes)
            live_run.reservation.release()
        elif run.current_definition.wait_for:
            self._runs_by_signal[run.current_definition.wait_for][run.plan.run_id] = live_run

    def _lock_runs(self, completions: Sequence[_StepCompletion]) -> AbstractAsyncContextManager[None]:
        return self._run_locks.hold_keys(*(live_run.run.plan.run_id for live_run, _, _ in completions))

    async def _end_steps(self, completions: Sequence[_StepCompletion]) -> int:
        async with self._lock_runs(completions):
            return await self._end_locked_steps(completions)

    async def _end_locked_steps(
        self, completions: Sequence[_StepCompletion], cause: SignalEmitted | None = None
    ) -> int:
        """End the steps in `completions` in one commit, and return how many were ended.

        A step that has already ended is skipped, since a signal and a timeout can coincide. The task of a
        step that did not succeed is canceled, so that it cannot run after its run has ended.
        """
        now_ms, new_id = self._runtime.get_time_ms(), self._runtime.new_id
        transitions: list[tuple[_LiveRun, RunTransition]] = []
        updates: list[Statement] = []
        for chunk in batched(completions, _TRANSITIONS_PER_CHECKPOINT, strict=False):
            if len(completions) > _TRANSITIONS_PER_CHECKPOINT:
                await trio.lowlevel.checkpoint()
            new_transitions = [
                (live_run, build_next_transition(live_run.run, result, now_ms, new_id))
                for live_run, step, result in chunk
                if live_run.run.steps[-1] is step
            ]
            transitions += new_transitions
            updates += runs.build_update([transition.changes for _, transition in new_transitions])
        abandoned_tasks = [
            (live_run.run.steps[-1].peer, live_run.task_id or live_run.run.current_task_id)
            for live_run, transition in transitions
            if live_run.run.current_definition.agent and transition.steps[0].status != "ok"
        ]
        if transitions:
            await self._store.write(
                *updates,
                *(
                    self._cancellations.build_insert(peer, task_id)
                    for peer, task_id in abandoned_tasks
                    if peer
                ),
            )
        for peer, task_id in abandoned_tasks:
            self._dispatch.registry.cancel_task(task_id)
            if peer:
                self._cancellations.start_delivery(peer, task_id)
        if cause:
            self._bus.emit_internal(cause)
        for number, (live_run, transition) in enumerate(transitions, 1):
            if signal_name := live_run.run.current_definition.wait_for:
                del self._runs_by_signal[signal_name][live_run.run.plan.run_id]
            self._apply_transition(live_run.run, transition)
            if live_run.run.is_live:
                new_steps = live_run.run.steps[-len(transition.steps) :]
                self._count_values(live_run, [step.values for step in new_steps])
            self._update_indexes(live_run)
            live_run.task_id = None
            if number % _TRANSITIONS_PER_CHECKPOINT == 0:
                await trio.lowlevel.cancel_shielded_checkpoint()
        # Last, so that a signal that one run emits finds all of the others.
        for number, (live_run, _) in enumerate(transitions, 1):
            live_run.transitioned.unpark_all()
            if number % MAX_RESUMED_TASKS == 0:
                await trio.lowlevel.cancel_shielded_checkpoint()
        return len(transitions)

    def _apply_transition(self, run: WorkflowRun, transition: RunTransition) -> None:
        run.apply_transition(transition)
        plan = run.plan
        with _use_run_lineage(plan):
            for payload in transition.payloads:
                if isinstance(payload, StepStarted):
                    self._bus.notify_listeners(payload)
                elif isinstance(payload, RunChanged) and payload.phase == "created" and plan.event_id:
                    with lineage.use_lineage(lineage.Lineage(plan.root_id, plan.parent_id)):
                        self._bus.emit_with_id(payload, plan.event_id)
                else:
                    self._bus.emit_internal(payload)

    # Steps

    async def _drive_run(self, live_run: _LiveRun, interrupted_step: Step | None) -> None:
        run = live_run.run
        # Cache the result, so that retrying a failed commit does not execute the step again.
        last_executed: tuple[Step, StepResult | None] | None = None

        async def execute_steps() -> None:
            nonlocal last_executed
            while run.is_live:
                await trio.lowlevel.checkpoint_if_cancelled()  # A commit is never cancelled.
                step = run.steps[-1]
                if last_executed is None or last_executed[0] is not step:
                    is_retry = step is interrupted_step
                    last_executed = step, await self._execute_step(live_run, step, is_retry=is_retry)
                if last_executed[1]:
                    await self._end_steps([(live_run, step, last_executed[1])])
                last_executed = None  # It has the whole output.

        with _use_run_lineage(run.plan):
            await retry_on_store_error(execute_steps, f"run {run.plan.run_id}", self._runtime.log)

    async def _execute_step(self, live_run: _LiveRun, step: Step, *, is_retry: bool) -> StepResult | None:
        """Execute `step` and return its result, or `None` if the step has been ended or replaced."""
        plan, definition = live_run.run.plan, live_run.run.current_definition
        if definition.agent:
            return await self._execute_agent_step(live_run, definition.agent, step, is_retry=is_retry)
        if definition.emit:
            signal = SignalEmitted(definition.emit, "global", plan.workflow_id, run_id=plan.run_id)
            await self.emit_signal(signal, [(live_run, step, StepResult("ok"))])
            return None
        is_sleep_first = step.until is not None and (step.deadline is None or step.until <= step.deadline)
        with self._timers.wall.move_on_at(_to_seconds(step.until if is_sleep_first else step.deadline)):
            await live_run.transitioned.park()
            return None
        return StepResult("ok") if is_sleep_first else _TIMED_OUT

    async def _execute_agent_step(
        self, live_run: _LiveRun, agent_id: str, step: Step, *, is_retry: bool
    ) -> StepResult | None:
        run = live_run.run
        definition, task_id = run.current_definition, run.current_task_id
        if is_retry and not definition.peer:
            # The task may have ended just before the node stopped. Each attempt's id is derived from
            # `step.task_id`, so that the traces of all earlier attempts can be found.
            attempt = 1
            while head := await traces.find_head(self._store, task_id):
                if head.status == "ok" or head.status == "canceled":
                    outcome = TaskOutcome(head.status, head.final_response or "", head.error, task_id=task_id)
                    return _build_agent_step_result(run, outcome, None)
                attempt += 1
                task_id = f"{step.task_id}-{attempt}"
        build_spec = partial(_build_task_spec, run, definition, step, agent_id, task_id)
        values = await self._load_message_values(
            run, definition, step, build_spec(run.values).estimate_bytes()
        )
        if values is None:
            return _TIMED_OUT
        spec, error = build_spec(values), describe_missing_values(definition, values)
        del values  # Only the message is counted while the task runs.
        async with self._run_locks.hold_keys(run.plan.run_id):  # A cancellation may be in its commit.
            if run.steps[-1] is not step:
                return None
            peer = definition.peer or step.peer or self._dispatch.select_peer(spec)
            if peer != step.peer:  # Store the peer, so that a restart repeats the request to the same one.
                transition = RunTransition(
                    run.plan, run.status, [replace_fields(step, peer=peer)], run.signals
                )
                await self._store.write(*runs.build_update([transition.changes]))
                run.apply_transition(transition)
                return None
            if spec.deadline <= self._runtime.now():
                return _TIMED_OUT
            if error:  # 0.1.0 started such steps, and a stored output can be unreadable.
                return StepResult("failed", error=error)
            live_run.task_id = task_id
            handle = self._dispatch.submit_task(spec, peer)
        outcome = await handle.wait_for_outcome()
        await trio.lowlevel.checkpoint_if_cancelled()  # A task interrupted by shutdown must not fail the run.
        return _build_agent_step_result(run, outcome, peer)

    async def _load_message_values(
        self, run: WorkflowRun, definition: WorkflowStep, step: Step, task_bytes: int
    ) -> Mapping[str, Any] | None:
        """Wait until the step's task fits its budget, and return its message's values, or `None` on timeout.

        A waiting step holds no message, and a workflow reads one stored output at a time.
        """
        budget, party = self._runtime.budgets.tasks, _get_party(run.plan)
        stored = run.find_stored_output(definition.message or "")
        if not stored and party not in self._memory_waiters and budget.has_capacity(party, task_bytes):
            return run.values
        with self._timers.wall.move_on_at(_to_seconds(step.deadline)):
            async with self._memory_waiters.hold_keys(party):
                size = task_bytes + (stored.size_bytes if stored else 0)
                await budget.reserve_bytes(party).wait_for_capacity(size)
                if not stored:
                    return run.values
                output = await runs.find_output(self._store, run.plan.run_id, stored.step_number)
                return run.values | {"previous": output}
        return None


def _get_party(plan: RunPlan) -> str:
    return f"workflow {plan.workflow_id}"


def _build_task_spec(
    run: WorkflowRun,
    definition: WorkflowStep,
    step: Step,
    agent_id: str,
    task_id: str,
    values: Mapping[str, Any],
) -> TaskSpec:
    return TaskSpec(
        agent_id,
        render_template(definition.message or "", values),
        "workflow",
        run.plan.run_id,
        caller=_get_party(run.plan),
        deadline=_to_seconds(step.deadline),
        durable=True,
        task_id=task_id,
    )


def _build_agent_step_result(run: WorkflowRun, outcome: TaskOutcome, peer: str | None) -> StepResult:
    if outcome.status == "ok":
        result = run.build_agent_result(outcome.content, queued=bool(outcome.queued))
    else:
        result = StepResult("failed" if outcome.status == "error" else outcome.status, error=outcome.error)
    # A retry has its own id, and a peer that ignores the idempotency key chooses one or has none.
    has_other_id = outcome.task_id or (peer and outcome.status == "ok")
    return replace(result, step_fields={"task_id": outcome.task_id}) if has_other_id else result


def _is_in_scope(run: WorkflowRun, signal: SignalEmitted) -> bool:
    return signal.scope == "global" or signal.workflow_id == run.plan.workflow_id


_TIMED_OUT = StepResult("timeout", error="the step timed out")


def _to_seconds(time_ms: int | None) -> float:
    return inf if time_ms is None else time_ms / 1000


def _use_run_lineage(plan: RunPlan) -> AbstractContextManager[object]:
    """Make the run's `created` event the parent of the events that are published inside the block."""
    return lineage.use_lineage(lineage.Lineage(plan.root_id, plan.event_id or plan.parent_id))
