"""Runs one task and records its trace.

The trace is committed before `task:started` is published, and the result before `task:completed`. So an
event's `ref` always identifies a stored trace, and a caller that has received the output can read the trace.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import trio

from feedmesh.actors.events import lineage
from feedmesh.actors.events.envelope import replace_lone_surrogates
from feedmesh.actors.events.payloads import SessionRotated, TaskCompleted, TaskStarted, TaskStep
from feedmesh.actors.events.timestamps import seconds_to_ms
from feedmesh.actors.runtime import CommandError, ResourceShortageError, Row, Statement
from feedmesh.actors.settings import AgentSettings, format_duration
from feedmesh.actors.store import traces, wake_records
from feedmesh.actors.store.retry import retry_on_store_error
from feedmesh.actors.work.command_agents import MAX_OUTPUT_BYTES
from feedmesh.actors.work.context import WorkContext
from feedmesh.actors.work.sessions import Session, SessionManager
from feedmesh.actors.work.shortages import retry_on_shortage
from feedmesh.actors.work.subscriptions import DigestBuilder
from feedmesh.actors.work.task import (
    CANCELED_OUTCOME,
    NODE_STOPPED_MESSAGE,
    Agent,
    Task,
    TaskHandle,
    TaskOutcome,
    make_error_outcome,
)
from feedmesh.actors.work.task_registry import TaskRegistry

# Each step costs an event and a row. An agent may report more steps, but they are not recorded.
MAX_STEPS = 10_000
MAX_STEP_CHARS = 2000


class TaskRunner:
    """Calls an agent, stores the task's trace and publishes its `task:*` events."""

    def __init__(self, context: WorkContext, registry: TaskRegistry, digests: DigestBuilder) -> None:
        self._timers = context.timers
        self._registry = registry
        self._interrupted_rows: list[Row] = []
        self._bus = context.bus
        self._store = context.store
        self._digests = digests
        self._runtime = context.runtime
        self._sessions = SessionManager(context.runtime.new_id, context.runtime.now)
        self.trace_writer = traces.BackgroundTraceWriter(context.store, context.runtime.log)

    async def load_interrupted_tasks(self) -> None:
        self._interrupted_rows = await traces.read_in_flight(self._store)

    async def fail_interrupted_tasks(self) -> None:
        """Mark the traces that a crash left `in-flight` as failed, and publish their `task:completed`."""
        now_ms = self._runtime.get_time_ms()
        for task_id, agent_id, started_ms, root_id, parent_id in self._interrupted_rows:
            completed = TaskCompleted(
                task_id, agent_id, "error", max(0, now_ms - started_ms), error=NODE_STOPPED_MESSAGE
            )
            await self._write_transaction(agent_id, traces.build_completion_update(completed, now_ms))
            with lineage.use_lineage(lineage.Lineage(root_id, parent_id)):
                self._bus.emit_internal(completed)

    async def record_unstarted_task(self, handle: TaskHandle, outcome: TaskOutcome) -> TaskOutcome:
        """Store the trace of a task that was canceled in the queue, so that it is never started again."""
        return await self._close_unstarted_trace(handle, outcome, *self._build_start_statements(handle))

    async def _close_unstarted_trace(
        self, handle: TaskHandle, outcome: TaskOutcome, *statements: Statement
    ) -> TaskOutcome:
        completed = TaskCompleted(
            handle.task_id, handle.spec.agent_id, outcome.status, 0, error=outcome.error
        )
        update = traces.build_completion_update(completed, self._runtime.get_time_ms())
        await self._write_transaction(handle.spec.agent_id, *statements, update)
        return replace(outcome, task_id=handle.task_id)

    def _build_start_statements(self, handle: TaskHandle) -> list[Statement]:
        spec = handle.spec
        started = TaskStarted(handle.task_id, spec.agent_id, spec.message, spec.channel, spec.chat_id)
        lineage_ids = handle.root_id, handle.parent_id, handle.event_id
        return [
            traces.build_insert(started, *lineage_ids, self._runtime.get_time_ms()),
            *spec.start_statements,
        ]

    async def run_task(self, handle: TaskHandle, agent: Agent, settings: AgentSettings) -> TaskOutcome:
        """Run one task and record its trace.

        As in AgentX, the task's cause is the parent of all its `task:*` events. If it has none, the later ones
        are children of `task:started`, as is everything that the agent itself publishes.
        """
        spec, event_id = handle.spec, self._bus.reserve_event_id()
        self._registry.set_event_id(handle, event_id)
        await self._write_transaction(
            spec.agent_id,
            *self._build_start_statements(handle),
            wake_records.build_participation_upsert(
                [(spec.agent_id, handle.root_id)], self._runtime.get_time_ms()
            ),
        )
        if abort_outcome := handle.find_abort_outcome(self._runtime.now()):  # during the commit
            return await self._close_unstarted_trace(handle, abort_outcome)
        with (
            self._sessions.enter_session(spec, settings.session_idle_s) as session,
            lineage.use_lineage(lineage.Lineage(handle.root_id, handle.parent_id or event_id)),
        ):
            task = await self._start_task(handle, session, event_id)
            start_time = trio.current_time()
            outcome = make_error_outcome(NODE_STOPPED_MESSAGE)
            partial_output = ""

            def set_partial_output(text: str) -> None:
                nonlocal partial_output
                partial_output = replace_lone_surrogates(str(text)[-MAX_OUTPUT_BYTES:])

            task = replace(task, set_partial_output=set_partial_output)
            try:
                with handle.move_on_cancel(), lineage.use_lineage(lineage.Lineage(task.root_id, event_id)):
                    outcome = await self._call_with_timeout(agent, task, settings.timeout_s, spec.deadline)
                if handle.is_canceled and outcome.error == NODE_STOPPED_MESSAGE:
                    outcome = CANCELED_OUTCOME
            finally:
                duration_ms = seconds_to_ms(trio.current_time() - start_time)
                outcome = replace(outcome, duration_ms=duration_ms, task_id=task.id)
                await self._complete_task(task, outcome, partial_output)
            return outcome

    async def _call_with_timeout(
        self, agent: Agent, task: Task, timeout_s: float, deadline: float
    ) -> TaskOutcome:
        """Call `agent`. A delay that a resource shortage causes does not count towards `timeout_s`."""
        limit_s = min(timeout_s, max(0, deadline - self._runtime.now()))

        async def call_agent_once() -> TaskOutcome | None:
            with self._timers.monotonic.move_on_at(trio.current_time() + timeout_s):
                return await _call_agent(agent, task)
            return None

        with self._timers.wall.move_on_at(deadline):
            if outcome := await retry_on_shortage(
                call_agent_once, f"a task of {task.agent_id}", self._runtime
            ):
                return outcome
        return TaskOutcome("timeout", error=f"the agent timed out after {format_duration(limit_s)}")

    async def _start_task(self, handle: TaskHandle, session: Session, event_id: str) -> Task:
        spec, task_id, root_id = handle.spec, handle.task_id, handle.root_id
        agent_id, session_fields = spec.agent_id, (spec.channel, spec.chat_id, session.id, session.fresh)
        started = TaskStarted(task_id, agent_id, spec.message, *session_fields)
        with trio.CancelScope(shield=True):  # The trace is committed, so the task must be completed.
            message = (await self._digests.build_digest(agent_id) if session.fresh else "") + spec.message
        origin = lineage.Lineage(root_id, handle.parent_id)
        with lineage.use_lineage(origin):
            if session.replaced_id:
                rotated = SessionRotated(task_id, agent_id, session.reason, session.replaced_id)
                rotated_id = self._bus.emit_internal(rotated).id
                origin.parent_id = origin.parent_id or rotated_id  # Only a root's first event has no parent.
            self._bus.emit_with_id(started, event_id)
        record_step = self._build_step_recorder(
            started, lineage.Lineage(root_id, handle.parent_id or event_id)
        )
        return Task(task_id, agent_id, message, *session_fields, root_id, event_id, record_step)

    def _build_step_recorder(self, task: TaskStarted, task_lineage: lineage.Lineage) -> Callable[[str], None]:
        step_count, previous_ms = 0, self._runtime.get_time_ms()

        def record_step(text: str) -> None:
            nonlocal step_count, previous_ms
            step_count += 1
            if step_count > MAX_STEPS:
                return
            if step_count == MAX_STEPS:
                text = f"(steps from the {MAX_STEPS:,}th on are not recorded)"
            payload = TaskStep(
                task.task_id, task.agent_id, step_count, replace_lone_surrogates(str(text)[:MAX_STEP_CHARS])
            )
            start_ms, previous_ms = previous_ms, self._runtime.get_time_ms()
            self.trace_writer.add_step(payload, start_ms, previous_ms)
            with lineage.use_lineage(task_lineage):
                self._bus.emit_internal(payload)

        return record_step

    async def _complete_task(self, task: Task, outcome: TaskOutcome, partial_output: str) -> None:
        output = outcome.content if outcome.status == "ok" else partial_output
        completed = TaskCompleted(
            task.id,
            task.agent_id,
            outcome.status,
            outcome.duration_ms,
            output,
            outcome.error,
            task.session_id,
        )
        await self._write_transaction(
            task.agent_id,
            self.trace_writer.pop_step_insert(),
            traces.build_completion_update(completed, self._runtime.get_time_ms()),
        )
        self._bus.emit_internal(completed)
        self._digests.record_task_finished(task.agent_id)

    async def _write_transaction(self, agent_id: str, *transaction: Statement) -> None:
        """Write `transaction`, retrying for as long as the store fails: a full disk only delays a task."""
        write = partial(self._store.write, *transaction)
        await retry_on_store_error(write, f"a task of {agent_id}", self._runtime.log)


async def _call_agent(agent: Agent, task: Task) -> TaskOutcome:
    try:
        content: object = await agent(task)
    except ResourceShortageError:
        raise
    except CommandError as error:
        return make_error_outcome(str(error))
    except Exception as error:
        return make_error_outcome(replace_lone_surrogates(f"{type(error).__name__}: {error}"))
    if not isinstance(content, str):
        return make_error_outcome(f"the agent returned {type(content).__name__}, expected str")
    if len(content) > MAX_OUTPUT_BYTES:
        return make_error_outcome(f"the agent's output exceeds the limit of {MAX_OUTPUT_BYTES >> 20} MiB")
    return TaskOutcome("ok", replace_lone_surrogates(content))
