"""Compares two runs of one scenario and seed, to detect user code that is not deterministic."""

import io
import re
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr, redirect_stdout
from itertools import zip_longest

from msgspec.structs import asdict

from feedmesh.sim.result import Result
from feedmesh.sim.scenario import Scenario
from feedmesh.sim.trace import Record, records
from feedmesh.sim.trace.formatting import describe_record, format_timestamp

_ADVICE = (
    "The app probably uses the real clock, `random`, `uuid`, threads, or a global variable that outlives a run. "
    "Use trio.current_time(), node.surroundings.now(), .random() and .new_id(), and node.app_state"
)
# The default `repr` of an object has its address, which differs between runs.
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
_MAX_VALUE_LENGTH = 200


def check_reproducibility(result: Result, run: Callable[[Scenario], Result]) -> str | None:
    """Run the scenario of `result` again. Return a message that names the first difference, if there is one."""
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):  # the app has printed it all once
        repeated = run(result.executed_scenario)
    return compare_runs(result, repeated) or result.nondeterminism


def compare_runs(first: Result, second: Result) -> str | None:
    """Return a message that names the first difference between two runs of one seed, if there is one."""
    for subject, *values in _iter_differences(first, second):
        one, other = (_ADDRESS.sub("", value) for value in values)
        if one != other:
            return (
                f"seed {first.seed} does not reproduce. The first difference is {subject}: "
                f"one run has [{one:.{_MAX_VALUE_LENGTH}}], and the next has [{other:.{_MAX_VALUE_LENGTH}}]. "
                + _ADVICE
            )
    return None


def _iter_differences(first: Result, second: Result) -> Iterator[tuple[str, str, str]]:
    """Yield what may differ, and its description in each run."""
    for one, other in zip(first.trace, second.trace, strict=False):
        if one != other:
            yield f"at {format_timestamp(min(one.t, other.t))}", *_describe_records(one, other)
    errors = ([f"{format_timestamp(it.t)} {it.message}" for it in run.errors] for run in (first, second))
    for one_error, other_error in zip_longest(*errors, fillvalue="no error"):
        yield "in the errors", one_error, other_error
    for node in first.executed_scenario.nodes:
        states = first.get_app_state(node), second.get_app_state(node)
        for key in states[0] | states[1]:
            one_value, other_value = (repr(state[key]) if key in state else "no value" for state in states)
            if states[0].get(key) != states[1].get(key):  # equal sets can have different `repr`s
                yield f"in the final app_state[{key!r}] of {node}", one_value, other_value


def _describe_records(one: Record, other: Record) -> tuple[str, str]:
    if isinstance(one, records.Carried) and isinstance(other, records.Carried) and one.node == other.node:
        for event, other_event in zip(one.events, other.events, strict=False):
            for name, value in asdict(event).items():
                if value != (other_value := getattr(other_event, name)) and one.t == other.t:
                    prefix = f"a `{event.type}` event on {one.node} with {name}"
                    return f"{prefix} {value!r}", f"{prefix} {other_value!r}"
    first, second = (f"{describe_record(record)} at {record.t:.6f} s" for record in (one, other))
    return (first, second) if first != second else (repr(one), repr(other))
