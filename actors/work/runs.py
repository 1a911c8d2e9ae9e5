"""A workflow run as a pure state machine.

A run changes state only when its current step ends. One `RunTransition` then ends that step, skips the steps
whose condition is false, and starts the next step or ends the run. A transition is committed atomically, so
a finished step stays finished after a crash, and a run that is reported as waiting can receive its signal.
"""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from msgspec.structs import replace

from feedmesh.actors.events.payloads import Payload, RunChanged, RunPhase, StepStarted, UserTaskChanged
from feedmesh.actors.events.timestamps import seconds_to_ms
from feedmesh.actors.responses import RunStatus
from feedmesh.actors.settings import WorkflowStep
from feedmesh.actors.store.runs import RunChanges, RunPlan, Step, StoredSignal
from feedmesh.actors.work.values import (
    find_conflicting_name,
    find_missing_names,
    format_value,
    matches_value,
    render_template,
)

# A title is kept in memory and listed, and a value in it can be an agent's entire output.
MAX_TITLE_CHARS = 2000


class Submitter(NamedTuple):
    """Who submitted or canceled a user task."""

    name: str | None
    is_authenticated: bool  # whether `name` is that of the caller's token


class StoredOutput(NamedTuple):
    """Locates an agent's output that is too long to keep in memory."""

    step_number: int
    size_bytes: int


@dataclass(slots=True)
class WorkflowRun:
    """The in-memory state of one run. Only `apply_transition` changes it.

    An output can have megabytes, so `steps` has none. `values` has the start of the last one, which is enough
    for titles and conditions. Only a message needs the rest, which is read from the store.
    """

    plan: RunPlan
    status: RunStatus = "running"
    steps: list[Step] = field(default_factory=list)  # the steps reached so far
    signals: list[StoredSignal] = field(default_factory=list)  # oldest first
    values: dict[str, Any] = field(init=False)  # the run's input, and each step's values
    _stored_output: StoredOutput | None = field(init=False, default=None)  # set if `previous` is truncated

    def __post_init__(self) -> None:
        self.values = dict(self.plan.input)
        saved_steps, self.steps = self.steps, []
        for step in saved_steps:
            self._add_step(step)

    @property
    def is_live(self) -> bool:
        return self.status in ("running", "paused")

    @property
    def current_definition(self) -> WorkflowStep:
        return self.plan.steps[len(self.steps) - 1]

    @property
    def current_task_id(self) -> str:
        """The id of the current agent step's task. 0.1.0 stored none for a step on a peer."""
        return self.steps[-1].task_id or f"{self.plan.run_id}-{len(self.steps)}"

    @property
    def fixed_values(self) -> dict[str, Any]:
        return _get_fixed_values(self.plan, self.steps, self.values)

    def count_later_waits(self, signal_name: str) -> int:
        """Return the number of `waitFor` steps for `signal_name` that the run has not reached yet."""
        return sum(step.wait_for == signal_name for step in self.plan.steps[len(self.steps) :])

    def build_agent_result(self, output: str | None, *, queued: bool = False) -> StepResult:
        """Build the result of a successful agent step, with `output` as the value `previous`.

        The value `queued` describes `previous`, so it is reset to false if an earlier agent step set it.
        """
        was_queued = any(step.action == "agent" and "queued" in step.values for step in self.steps)
        return StepResult("ok", {"previous": output} | ({"queued": queued} if queued or was_queued else {}))

    def apply_transition(self, transition: RunTransition) -> None:
        self.status, self.signals = transition.status, transition.signals
        for step in transition.steps:
            self._add_step(step)

    def find_stored_output(self, template: str) -> StoredOutput | None:
        """Return the location of `previous`, if `template` uses that value and `values` has only its start."""
        return self._stored_output if "previous" in find_missing_names(template, {}) else None

    def _add_step(self, step: Step) -> None:
        added_values = _get_added_values(self.plan, step)
        self.values |= added_values
        if "previous" in added_values:
            self._stored_output = None
        if step.action == "agent" and isinstance(output := step.values.get("previous"), str):
            self.values["previous"] = output[: _count_needed_chars(self.plan)]
            if self.values["previous"] != output:
                self._stored_output = StoredOutput(step.number, sys.getsizeof(output))
            step = replace(step, values={name: it for name, it in step.values.items() if name != "previous"})
        self.steps[step.number - 1 :] = [step]


def _count_needed_chars(plan: RunPlan) -> int:
    """Return how many characters of an output decide every title and condition of `plan`."""
    conditions = (step.condition for step in plan.steps if isinstance(step.condition, Mapping))
    return max([MAX_TITLE_CHARS, *(len(format_value(it.get("previous"))) + 1 for it in conditions)])


def _get_fixed_values(plan: RunPlan, steps: Sequence[Step], values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values that no signal can change: what users have submitted in `steps`, and the input."""
    submitted = {name for step in steps if step.action == "userTask" for name in step.values}
    return {name: values[name] for name in submitted} | plan.input


def _get_added_values(plan: RunPlan, step: Step) -> Mapping[str, Any]:
    """Return the values that `step` adds to its run. No signal or submission replaces an input value."""
    if step.action == "agent":
        return step.values
    return {name: value for name, value in step.values.items() if name not in plan.input}


@dataclass(frozen=True, slots=True)
class StepResult:
    """How a step ended, and the values that it adds to the run."""

    status: Literal["ok", "failed", "timeout", "canceled"]
    values: Mapping[str, Any] = field(default_factory=dict)
    error: str | None = None  # stored with the step; never published
    submitter: Submitter | None = None
    step_fields: Mapping[str, str | None] = field(default_factory=dict)  # where an agent step's trace is
    cancels_run: bool = False  # the run ends as `canceled`, not as `failed`


@dataclass(slots=True)
class RunTransition:
    """One atomic change to a run: its new status, the step records to store and the events to publish."""

    plan: RunPlan
    status: RunStatus = "running"
    steps: list[Step] = field(default_factory=list)  # new or changed step records
    signals: list[StoredSignal] = field(default_factory=list)  # all that remain stored
    payloads: list[Payload] = field(default_factory=list)  # published after the commit

    @property
    def changes(self) -> RunChanges:
        return RunChanges(self.plan.run_id, self.status, self.steps, self.signals)

    def add_run_event(self, phase: RunPhase, step: Step | None = None, note: str | None = None) -> None:
        self.payloads.append(
            RunChanged(
                self.plan.run_id, self.plan.workflow_id, phase, step.name if step else None, self.status, note
            )
        )

    def add_user_task_event(
        self, phase: Literal["created", "submitted", "canceled"], step: Step, values: Mapping[str, Any]
    ) -> None:
        plan, definition = self.plan, self.plan.steps[step.number - 1]
        if definition.user_task is not None and step.task_id:
            # The title is published, and an agent's output is private.
            title = render_template(definition.user_task, {**values, "previous": "…"})[:MAX_TITLE_CHARS]
            self.payloads.append(
                UserTaskChanged(
                    *(step.task_id, plan.workflow_id, plan.run_id, phase, definition.assigned_to, title),
                    submitted_by=step.submitted_by,
                    authenticated=step.authenticated,
                )
            )


def build_first_transition(run: WorkflowRun, now_ms: int, new_id: Callable[[], str]) -> RunTransition:
    transition = RunTransition(run.plan)
    transition.add_run_event("created")
    return _advance_run(transition, [], run.values, now_ms, new_id)


def build_next_transition(
    run: WorkflowRun, result: StepResult, now_ms: int, new_id: Callable[[], str]
) -> RunTransition:
    step = replace(
        run.steps[-1],
        status=result.status,
        finished_at=now_ms,
        values=dict(result.values),
        error=result.error,
        **result.step_fields,
    )
    if result.submitter:
        step = replace(
            step, submitted_by=result.submitter.name, authenticated=result.submitter.is_authenticated
        )
    if result.status != "ok":
        status: Literal["canceled", "failed"] = "canceled" if result.cancels_run else "failed"
        transition = RunTransition(run.plan, status, [step])
        transition.add_user_task_event("canceled", step, run.values)
        if result.status == "timeout":
            transition.add_run_event("timeout", step)
        transition.add_run_event(status, step)
        return transition
    transition = RunTransition(run.plan, "running", [step], list(run.signals))
    transition.add_user_task_event("submitted", step, run.values)
    if run.status == "paused":
        transition.add_run_event("resumed", step)
    transition.add_run_event("ok", step)
    values = {**run.values, **_get_added_values(run.plan, step)}
    return _advance_run(transition, [*run.steps[:-1], step], values, now_ms, new_id)


def _advance_run(
    transition: RunTransition,
    finished_steps: Sequence[Step],
    values: Mapping[str, Any],
    now_ms: int,
    new_id: Callable[[], str],
) -> RunTransition:
    """Extend `transition` to start the next step that has work to do or must wait, or else to end the run."""
    plan = transition.plan
    fixed_values = _get_fixed_values(plan, finished_steps, values)
    for number in range(len(finished_steps) + 1, len(plan.steps) + 1):
        definition = plan.steps[number - 1]
        ended_step = Step(number, definition.action, "skipped", now_ms, finished_at=now_ms)
        if not _evaluate_condition(definition, values):
            transition.steps.append(ended_step)
            transition.add_run_event("skipped", ended_step)
            continue
        transition.payloads.append(StepStarted(plan.run_id, plan.workflow_id, ended_step.name))
        if error := describe_missing_values(definition, values):
            transition.status = "failed"
            transition.steps.append(replace(ended_step, status="failed", error=error))
            transition.add_run_event("failed", ended_step, error)
            return transition
        signals = (it for it in transition.signals if it.name == definition.wait_for)
        if signal := next(
            (it for it in signals if find_conflicting_name(fixed_values, it.payload) is None), None
        ):
            transition.signals.remove(signal)
            transition.steps.append(replace(ended_step, status="ok", values=signal.payload))
            transition.add_run_event("ok", ended_step)
            values = {**values, **_get_added_values(plan, transition.steps[-1])}
            continue
        step = _build_step(number, definition, values, now_ms, new_id)
        transition.steps.append(step)
        if step.status == "waiting":
            transition.status = "paused"
            transition.add_user_task_event("created", step, values)
            transition.add_run_event(
                "paused", step, definition.action + (f" {definition.wait_for}" if definition.wait_for else "")
            )
        return transition
    transition.status = "completed"
    transition.add_run_event("completed")
    return transition


def _build_step(
    number: int, definition: WorkflowStep, values: Mapping[str, Any], now_ms: int, new_id: Callable[[], str]
) -> Step:
    return Step(
        number,
        definition.action,
        "waiting" if definition.action in ("sleep", "waitFor", "userTask") else "running",
        now_ms,
        until=None if definition.sleep_s is None else now_ms + seconds_to_ms(definition.sleep_s),
        deadline=None if definition.timeout_s is None else now_ms + seconds_to_ms(definition.timeout_s),
        task_id=new_id() if definition.action in ("agent", "userTask") else None,
        peer=definition.peer,
        title=definition.user_task and render_template(definition.user_task, values)[:MAX_TITLE_CHARS],
    )


def describe_missing_values(definition: WorkflowStep, values: Mapping[str, Any]) -> str | None:
    """Return an error message if the step's message or title names a value that is not in `values`."""
    names = find_missing_names(definition.message or definition.user_task or "", values)
    return f"the run has no value for {', '.join(f'`{name}`' for name in names)}" if names else None


def _evaluate_condition(definition: WorkflowStep, values: Mapping[str, Any]) -> bool:
    if isinstance(definition.condition, str):
        value = values.get(definition.condition)
        return bool(value) and value not in ("false", "0", "null")
    # A misspelled name, or an unset shell variable, must not skip an approval.
    is_approval = definition.user_task is not None
    return all(
        matches_value(values.get(name), expected) or (is_approval and values.get(name) in (None, ""))
        for name, expected in (definition.condition or {}).items()
    )
