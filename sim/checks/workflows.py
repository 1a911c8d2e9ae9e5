"""Checks that a workflow run executes its steps in order, once each, on time and with the right outcome.

A transition is committed before it is published, so the events of the last transitions before a restart may
be missing. After a restart, a run may therefore continue at a later step, but never at an earlier one.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from urllib.parse import unquote

from feedmesh.actors.settings import WorkflowStep
from feedmesh.sim.checks.liveness import REACTION_TIMEOUT_S
from feedmesh.sim.checks.results import CheckContext, CheckFailure, Finding, MissingEvidence
from feedmesh.sim.trace.event_data import get_event_data
from feedmesh.sim.trace.views import BusEntry, Machine, TraceView
from feedmesh.sim.trace.views.machines import RELOAD_WINDOW_S

_SIGNAL_PATH = "/api/workflows/signal/"
# A step's start time is rounded to a millisecond, and is taken one commit before its events are published.
_COMMIT_MARGIN_S = 0.1


def check_run_in_order(context: CheckContext) -> Iterator[Finding]:
    for machine in context.view.machines.values():
        runs: dict[str | None, list[BusEntry]] = defaultdict(list)
        for entry in machine.own_entries:
            if entry.event.kind == "run" and entry.boot.version == "feedmesh":
                runs[entry.event.ref].append(entry)
        if runs and not all(boot.booted.witnessed for boot in machine.boots):
            yield MissingEvidence(machine.boots[-1], "its bus was only partly recorded")
        elif runs:
            activity = _MachineActivity(context.view, machine)
            for entries in runs.values():
                if definitions := _find_definitions(entries[0]):
                    yield from _RunVerifier(activity, definitions, entries[0]).check_events(entries[1:])


def _find_definitions(created: BusEntry) -> Sequence[WorkflowStep] | None:
    """Return the steps of the run that `created` starts, unless a reload makes them ambiguous."""
    name = get_event_data(created.event).get("workflowId", "")
    before, after = (
        created.boot.get_settings_at(t).workflows.get(name) for t in (created.t - RELOAD_WINDOW_S, created.t)
    )
    return after.steps if created.event.type == "created" and after and after == before else None


class _MachineActivity:
    """The signals and agent tasks of one machine, which end the steps of its runs."""

    def __init__(self, view: TraceView, machine: Machine) -> None:
        self.view, self.machine = view, machine
        self.signals: dict[object, list[BusEntry]] = defaultdict(list)  # by name
        # By name: the signals with no scope or payload, which resume every waiting run.
        self.global_signal_times: dict[object, list[float]] = defaultdict(list)
        self.task_starts: dict[object, list[BusEntry]] = defaultdict(list)  # by chat id, which is the run id
        self.task_ends: dict[str | None, BusEntry] = {}  # by task id
        for entry in machine.own_entries:
            if entry.event.kind == "signal":
                data = get_event_data(entry.event)
                self.signals[data.get("name")].append(entry)
                if "runId" in data:  # from an `emit` step
                    self.global_signal_times[data.get("name")].append(entry.t)
            elif entry.event.type == "task:started":
                self.task_starts[get_event_data(entry.event).get("chatId")].append(entry)
            elif entry.event.type == "task:completed":
                self.task_ends[entry.event.ref] = entry
        for call in view.calls.values():
            path = call.opened.path
            is_signal = path.startswith(_SIGNAL_PATH) and call.opened.target == machine.node
            if is_signal and call.succeeded and call.handled and not call.parse_request_body():
                self.global_signal_times[unquote(path.removeprefix(_SIGNAL_PATH))].append(call.handled.t)


class _RunVerifier:
    """Follows the events of one run through its workflow's steps."""

    def __init__(
        self, activity: _MachineActivity, definitions: Sequence[WorkflowStep], created: BusEntry
    ) -> None:
        self._activity = activity
        self._definitions = definitions
        self._created = created
        self._number = 1  # of the current step; one more than the step count after the last step
        self._start: BusEntry | None = created  # published when the current step started, if it was seen
        self._previous = created
        self._margin_s = _COMMIT_MARGIN_S + activity.view.tolerance_s

    def check_events(self, entries: Sequence[BusEntry]) -> Iterator[Finding]:
        storage = self._activity.machine.storage
        for entry in (*entries, None):
            t = entry.t if entry else self._activity.view.end
            if any(self._created.t <= rollback.t <= t for rollback in storage.rollbacks):
                return
            if message := self._find_delay(t) or (entry and self._apply_event(entry)):
                name = get_event_data(self._created.event)["workflowId"]
                evidence = (self._start, entry)
                yield CheckFailure((entry or self._previous).boot, t, f"a run of {name} {message}", evidence)
                return

    @property
    def _has_ended(self) -> bool:
        return self._previous.event.type in ("completed", "failed", "canceled")

    def _apply_event(self, entry: BusEntry) -> str | None:
        """Advance the run by `entry`, and describe the violation if there is one."""
        phase, step_name = entry.event.type, get_event_data(entry.event).get("step")
        number = int(step_name.removeprefix("step-")) if step_name else len(self._definitions) + 1
        if self._has_ended:
            return f"published `{phase}` after its end"
        if number > self._number and entry.boot is not self._previous.boot:
            self._number, self._start = number, None
        if number != self._number or (number > len(self._definitions)) != (phase == "completed"):
            return f"published `{phase}` for step {number}, but was at step {self._number}"
        if phase != "completed" and (message := self._find_wrong_outcome(entry)):
            return f"{message} at step {number}"
        self._previous = entry
        if phase in ("ok", "skipped"):
            self._number, self._start = number + 1, entry
        return None

    def _find_wrong_outcome(self, entry: BusEntry) -> str | None:
        definition, start = self._definitions[self._number - 1], self._start
        # Without a local agent of that name, the node selects a peer.
        is_local_task = definition.agent in entry.boot.get_settings_at(entry.t).agents and not definition.peer
        match entry.event.type:
            case "skipped" if definition.condition is None:
                return "skipped a step that has no condition"
            case "timeout" if definition.timeout_s is None or self._is_early(entry, definition.timeout_s):
                return "timed out early"
            case "failed" if self._previous.event.type != "timeout" and not (
                definition.agent or definition.user_task is not None
            ):
                return "failed without a cause"
            case "ok" if definition.sleep_s is not None and self._is_early(entry, definition.sleep_s):
                return "ended a sleep early"
            case "ok" if (name := definition.wait_for or definition.emit) and self._lacks_signal(name, entry):
                return f"continued without the signal {name}"
            case "ok" if is_local_task and start and start.boot is entry.boot:
                task_count = sum(task.index < entry.index for task in self._list_tasks(start))
                return None if task_count == 1 else f"ran {task_count} tasks"
        return None

    def _lacks_signal(self, name: str, end: BusEntry) -> bool:
        """Return whether the step that `end` ends had no signal. One that did not wait uses a stored signal."""
        may_be_stored = (
            self._definitions[self._number - 1].wait_for and self._previous.event.type != "resumed"
        )
        if may_be_stored and end.boot is not self._created.boot:
            return False  # The signal's event may have been lost in the restart.
        first = self._created if may_be_stored else self._start or self._created
        return not any(first.index < signal.index < end.index for signal in self._activity.signals[name])

    def _list_tasks(self, start: BusEntry) -> list[BusEntry]:
        tasks = self._activity.task_starts[self._created.event.ref]
        return [task for task in tasks if task.index > start.index and task.boot is start.boot]

    def _has_exact_times(self, end: float) -> bool:
        """Return whether the run's timers and commits were undisturbed until `end`."""
        machine = self._activity.machine
        # A slow commit can end long after its disk was healed, so every earlier fault counts.
        return not machine.skews and not machine.storage.is_impaired(0, end)

    def _is_early(self, entry: BusEntry, duration_s: float) -> bool:
        is_early = self._start is not None and entry.t < self._start.t + duration_s - self._margin_s
        return is_early and self._has_exact_times(entry.t)

    def _find_delay(self, t: float) -> str | None:
        """Describe the violation if the current step, which lasted until `t`, should have ended earlier."""
        start = self._start
        if start is None or self._has_ended or self._number > len(self._definitions):
            return None
        definition = self._definitions[self._number - 1]
        due_time = min(self._list_due_times(definition, start), default=math.inf)
        deadline = due_time + REACTION_TIMEOUT_S + self._margin_s
        boot = self._activity.machine.get_boot_at(due_time)
        # In an earlier boot, any step but a sleep may have ended without its events being published.
        is_known = boot is start.boot or (definition.sleep_s is not None and boot.version == "feedmesh")
        if deadline < min(t, boot.end) and is_known and self._has_exact_times(deadline):
            return f"was still at step {self._number}, {min(t, boot.end) - due_time:.1f} s after it was due to end"
        return None

    def _list_due_times(self, definition: WorkflowStep, start: BusEntry) -> Iterator[float]:
        activity = self._activity
        yield from (start.t + it for it in (definition.sleep_s, definition.timeout_s) if it is not None)
        if definition.emit:
            yield start.t
        if definition.wait_for:
            signal_times = activity.global_signal_times[definition.wait_for]
            yield from (t for t in signal_times if t > start.t + self._margin_s)
        if definition.agent and not definition.peer:
            task_ends = (activity.task_ends.get(task.event.ref) for task in self._list_tasks(start))
            yield from (end.t for end in task_ends if end)
