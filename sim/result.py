"""The result of running a scenario, in simulation or on real processes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from feedmesh.actors.consumers.state import State
from feedmesh.actors.events.envelope import Envelope
from feedmesh.actors.events.filters import Filter, Names, get_filter_key
from feedmesh.actors.settings.document import Document
from feedmesh.sim import checks
from feedmesh.sim.findings import format_findings
from feedmesh.sim.scenario import Scenario, ensure_source
from feedmesh.sim.trace import Trace, compute_trace_hash, records
from feedmesh.sim.world.context import AppStates, Failure
from feedmesh.sim.world.runner import ScenarioOutcome

_SUBSCRIBER_ERROR_PATTERN = re.compile(r"subscriber (\S*) raised (.*)", re.DOTALL)


class SimulationFailed(AssertionError):
    """Raised by `Result.raise_for_failure`. The message lists the violations and failures of the run."""


@dataclass(frozen=True, repr=False)
class Result:
    """The trace of one run, with its guarantee violations, failed expectations and errors."""

    executed_scenario: Scenario  # with the seed that was used
    trace: Trace
    check_result: checks.CheckResult
    failed_expectations: Sequence[Failure]
    errors: Sequence[Failure]  # steps that could not be executed, and exceptions in an app or a node
    wall_seconds: float
    final_app_states: AppStates = field(default_factory=dict)
    consumer_states: Mapping[str, Mapping[str, State]] = field(default_factory=dict)  # by node and name
    nondeterminism: str | None = (
        None  # why the seed may not reproduce, such as a difference from a second run
    )
    inconclusive_reason: str | None = None  # why a real run proves neither a pass nor a failure
    unchecked_steps: Mapping[str, Sequence[int]] = field(default_factory=dict)  # line numbers, by reason

    @cached_property
    def scenario(self) -> Scenario:
        """`executed_scenario`, with generated YAML source if it was built in Python."""
        return ensure_source(self.executed_scenario)

    @property
    def seed(self) -> int:
        return self.executed_scenario.seed

    @property
    def violations(self) -> Sequence[checks.Violation]:
        return self.check_result.violations

    @property
    def unexpected_violations(self) -> list[checks.Violation]:
        """The violations that fail the run: all of them, unless the scenario sets `violates`."""
        violates = self.executed_scenario.violates
        if isinstance(violates, Mapping):
            return [violation for violation in self.violations if violation.node not in violates]
        return [] if violates else list(self.violations)

    @property
    def other_violations(self) -> list[checks.Violation]:
        """The violations that `violates` does not list, but that do not fail the run."""
        listed, unexpected = self.executed_scenario.list_expected_violations(), self.unexpected_violations
        return [
            violation
            for violation in self.violations
            if violation not in unexpected
            and (None, violation.guarantee) not in listed
            and (violation.node, violation.guarantee) not in listed
        ]

    @property
    def caveats(self) -> list[str]:
        """What a pass does not prove: the guarantees that were not checked, and `other_violations`."""
        if not (checked_nodes := self.check_result.checked_nodes):
            return ["no node was judged: list some under `judge`, or give --subject"]
        unchecked_nodes = [node for node in self.executed_scenario.nodes if node not in checked_nodes]
        return [
            *([self.nondeterminism] if self.nondeterminism else []),
            *([f"not judged: any guarantee on {', '.join(unchecked_nodes)}"] if unchecked_nodes else []),
            *(
                f"not judged: {skipped.guarantee} on {skipped.node}: {skipped.reason}"
                for skipped in self.check_result.skipped_checks
            ),
            *(
                f"not checked: line {', '.join(map(str, sorted(set(lines))))}: {reason}"
                for reason, lines in self.unchecked_steps.items()
            ),
            *(
                f"also violated: {violation.guarantee} on {violation.node}: {violation.message}"
                for violation in self.other_violations
            ),
        ]

    @property
    def not_violated(self) -> list[tuple[str | None, str]]:
        """The `(node, guarantee)` pairs that `violates` lists but that were not violated."""
        if self.executed_scenario.extra_fault:
            return []  # the fault may prevent them
        violated = {(node, v.guarantee) for v in self.violations for node in (None, v.node)}
        return [
            expected
            for expected in self.executed_scenario.list_expected_violations()
            if expected not in violated
        ]

    @property
    def passed(self) -> bool:
        return not self.inconclusive_reason and not (
            self.errors or self.failed_expectations or self.unexpected_violations or self.not_violated
        )

    @property
    def simulated_seconds(self) -> float:
        return self.trace[-1].t - self.trace[0].t

    @cached_property
    def trace_hash(self) -> str:
        return compute_trace_hash(self.trace)

    def raise_for_failure(self) -> None:
        __tracebackhide__ = True  # for pytest
        if self.inconclusive_reason:
            raise SimulationFailed(
                f"{self.executed_scenario.name} was not checked: {self.inconclusive_reason}"
            )
        if not self.passed:
            heading = f"{self.executed_scenario.name} failed with seed {self.seed}"
            cause = next((error.cause for error in self.errors if error.cause), None)
            raise SimulationFailed("\n".join([heading, *format_findings(self)])) from cause

    def events(
        self,
        node: str,
        *,
        kind: Names = (),
        type: Names = (),  # noqa: A002 (the name of the envelope field)
        skip: Names = (),
        agent: str | None = None,
        from_: str | None = None,
        root: str | None = None,
    ) -> list[Envelope]:
        """Return the matching events on the bus of `node`, in order and across restarts.

        `from_` is the node that published the event.
        """
        event_filter = Filter.from_options(kind, type, skip, agent, from_, root)
        self._check_node(node)
        return [
            event
            for record in self.trace
            if isinstance(record, records.Carried) and record.node == node
            for event in record.events
            if event_filter.matches_key(get_filter_key(event)) and root in (None, event.root_id)
        ]

    def log(self, node: str) -> list[str]:
        """Return the lines that `node` logged."""
        self._check_node(node)
        return [r.line for r in self.trace if isinstance(r, records.Logged) and r.node == node]

    def get_app_state(self, node: str) -> dict[Any, Any]:
        """Return `node.app_state` of `node` once the mesh had converged."""
        self._check_node(node)
        return self.final_app_states.get(node, {})

    def get_consumer_state(self, node: str, name: str) -> State:
        """Return the state that the consumer `name` on `node` had committed once the mesh had converged."""
        self._check_node(node)
        states = self.consumer_states.get(node, {})
        if name not in states:
            raise ValueError(f"node {node} has no consumer {name!r}; it has: {', '.join(states) or 'none'}")
        return states[name]

    def _check_node(self, node: str) -> None:
        if node not in self.executed_scenario.nodes:
            raise ValueError(
                str(Document(None, "").make_unknown_name_error("node", node, self.executed_scenario.nodes))
            )

    def __repr__(self) -> str:
        status = "passed" if self.passed else "not checked" if self.inconclusive_reason else "failed"
        status = "; ".join([status, *self.caveats])
        return f"<Result of {self.executed_scenario.name!r}, seed {self.seed}: {status}>"


def _find_subscriber_errors(trace: Trace, outcome: ScenarioOutcome) -> list[Failure]:
    """Return the first exception of each subscriber on each node. The bus only logs it, and continues."""
    errors: dict[tuple[str, str], Failure] = {}
    for record in trace:
        if type(record) is records.Logged and (match := _SUBSCRIBER_ERROR_PATTERN.match(record.line)):
            cause = outcome.subscriber_exceptions.get((record.node, match[2]))
            errors.setdefault(
                (record.node, match[1]), Failure(record.t, record.node, record.line, cause=cause)
            )
    return list(errors.values())


def build_result(scenario: Scenario, trace: Trace, outcome: ScenarioOutcome, wall_s: float) -> Result:
    """Check the guarantees against `trace`, and combine that with the step failures in `outcome`."""

    def add_app_states(failures: Sequence[Failure]) -> list[Failure]:
        states = outcome.app_states_by_time
        return [replace(it, app_states=it.app_states or states.get(it.t, {})) for it in failures]

    errors = sorted([*outcome.errors, *_find_subscriber_errors(trace, outcome)], key=lambda error: error.t)
    return Result(
        scenario,
        trace,
        checks.check_trace(trace),
        add_app_states(outcome.failed_expectations),
        add_app_states(errors),
        wall_s,
        outcome.final_app_states,
        outcome.consumer_states,
    )
