"""Formats a run's errors, failed expectations and violations as lines of plain text."""

from collections.abc import Iterator, Sequence, Sized
from functools import partial
from pprint import pformat
from typing import Protocol

from feedmesh.actors.host.log import escape_control_characters
from feedmesh.actors.host.user_traceback import format_user_traceback
from feedmesh.sim.checks import CheckResult, Violation
from feedmesh.sim.scenario import Scenario
from feedmesh.sim.trace.formatting import describe_record, format_timestamp
from feedmesh.sim.world.context import Failure

# Later findings usually have the same cause as the first few. `--json` lists them all.
_MAX_FINDINGS_PER_CATEGORY = 10
# The length of one node's `app_state` in a terminal, and on the replay page or in JSON.
_MAX_STATE_LINE_LENGTH, _MAX_STATE_LENGTH = 300, 20_000


class RunFindings(Protocol):
    """The part of `Result` that this module formats."""

    @property
    def executed_scenario(self) -> Scenario: ...
    @property
    def check_result(self) -> CheckResult: ...
    @property
    def errors(self) -> Sequence[Failure]: ...
    @property
    def failed_expectations(self) -> Sequence[Failure]: ...
    @property
    def unexpected_violations(self) -> Sequence[Violation]: ...
    @property
    def not_violated(self) -> Sequence[tuple[str | None, str]]: ...


def format_findings(result: RunFindings) -> list[str]:
    """Return the reasons why the run failed, with control characters escaped. Empty if it passed."""
    lines = []
    for failures in (result.errors, result.failed_expectations):
        for failure in failures[:_MAX_FINDINGS_PER_CATEGORY]:
            lines += _format_failure(failure, result)
            if failure is failures[0] or format_traceback(failure) != format_traceback(failures[0]):
                lines += (f"  {line}" for line in format_traceback(failure))
            if failure is failures[0]:
                for name, state in format_app_states(failure).items():
                    one_line = " ".join(map(str.strip, state.splitlines()))
                    lines.append(
                        f"    app_state of {name}: {_truncate_text(one_line, _MAX_STATE_LINE_LENGTH)}"
                    )
        lines += _format_omitted_count(failures)
    lines += format_violations(result.unexpected_violations)
    for node, guarantee in result.not_violated:
        checked_nodes = ", ".join(result.check_result.checked_nodes) or "none"
        lines.append(
            f"`violates` expects {node or 'a node'} to violate {guarantee}, "
            f"but it was not violated (judged: {checked_nodes})"
        )
    return [escape_control_characters(line) for line in lines]


def format_violations(violations: Sequence[Violation]) -> Iterator[str]:
    for violation in violations[:_MAX_FINDINGS_PER_CATEGORY]:
        timestamp = format_timestamp(violation.t)
        yield f"{violation.node} violates {violation.guarantee} at {timestamp}: {violation.message}"
        for record in violation.evidence:
            yield f"    {format_timestamp(record.t)}  {describe_record(record)}"
    yield from _format_omitted_count(violations)


def format_traceback(failure: Failure) -> list[str]:
    return format_user_traceback(failure.cause) if failure.cause else []


def format_app_states(failure: Failure) -> dict[str, str]:
    """Format each running node's `app_state` and consumer states at `failure`. Empty if no node has any."""
    if not any([*failure.app_states.values(), *failure.consumer_states.values()]):
        return {}
    format_state = partial(pformat, width=60, compact=True, sort_dicts=False)
    texts = {}
    for node, state in failure.app_states.items():
        consumer_states = failure.consumer_states.get(node, {})
        consumer_texts = (f"consumer {name}: {format_state(it)}" for name, it in consumer_states.items())
        texts[node] = _truncate_text(";\n".join([format_state(state), *consumer_texts]), _MAX_STATE_LENGTH)
    return texts


def _truncate_text(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else f"{text[:max_length]}..."


def find_source_line(failure: Failure, result: RunFindings) -> int | None:
    source = result.executed_scenario.source
    return source.lines.get(failure.position) if source and failure.position else None


def _format_failure(failure: Failure, result: RunFindings) -> list[str]:
    if result.executed_scenario.source and (line := find_source_line(failure, result)):
        location = f"{result.executed_scenario.source.file}:{line}"
    elif failure.position:
        location = "step " + ".".join(str(index + 1) for index in failure.position)
    else:
        location = failure.node or "the run"
    if failure.expected is None:
        return [f"{location}, at {format_timestamp(failure.t)}: {failure.message}"]
    heading = f"{location}, at {format_timestamp(failure.t)}: an expectation failed"
    return [heading, f"    expected: {failure.expected}", f"    happened: {failure.actual}"]


def _format_omitted_count(items: Sized) -> list[str]:
    return (
        [f"and {len(items) - _MAX_FINDINGS_PER_CATEGORY:,} more omitted"]
        if len(items) > _MAX_FINDINGS_PER_CATEGORY
        else []
    )
