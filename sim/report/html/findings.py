"""The findings at the top of the replay page: the run's problems, and its lost events."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence

from feedmesh.actors.events.envelope import Envelope
from feedmesh.sim.checks import Violation
from feedmesh.sim.checks.results import describe_event
from feedmesh.sim.findings import find_source_line, format_app_states, format_traceback
from feedmesh.sim.report.analysis import RunAnalysis
from feedmesh.sim.report.analysis.losses import Loss
from feedmesh.sim.report.html.bursts import get_category
from feedmesh.sim.report.html.structs import PageStruct
from feedmesh.sim.trace import Record, records
from feedmesh.sim.trace.formatting import describe_record
from feedmesh.sim.trace.views import BusEntry
from feedmesh.sim.trace.views.machines import get_time
from feedmesh.sim.world.context import Failure

_MAX_TYPES_SHOWN = 3


class Evidence(PageStruct, frozen=True):
    t: float
    node: str
    text: str
    event: Envelope | None  # as it is on the bus of `node`, which can differ from the publisher's


class Problem(PageStruct, frozen=True):
    t: float
    title: str
    message: str
    is_expected: bool = False  # it does not fail the run, because of `violates`
    event: Envelope | None = None  # the event that `message` is about
    evidence: list[Evidence] = []
    traceback: list[str] = []  # the lines for the user's frames
    app_states: dict[str, str] = {}  # by running node, at time `t`


class LossFinding(PageStruct, frozen=True):
    """One loss of each of `followers`: the same `count` events of `peer`, for the same reason."""

    t: float
    peer: str
    followers: list[str]
    count: int
    position: int  # of the event that it opens
    title: str
    message: str
    is_unreported: bool
    is_minor: bool


def build_problems(run: RunAnalysis) -> list[Problem]:
    """Return the problems, the most important first. The page opens on the first."""
    result = run.result
    unexpected, other = result.unexpected_violations, result.other_violations
    violations = sorted(result.violations, key=lambda it: (it not in unexpected, it in other))
    # The fuzzer names a scenario after the guarantee that it was shrunk for.
    named = [it for it in violations if result.scenario.name.endswith(f" violates {it.guarantee}")]
    return [
        *(_build_violation_problem(run, it, it not in unexpected) for it in named),
        *(_build_failure_problem(run, it, "Error") for it in result.errors),
        *(_build_failure_problem(run, it, "An expectation failed") for it in result.failed_expectations),
        *(_build_violation_problem(run, it, it not in unexpected) for it in violations if it not in named),
        *(
            Problem(
                run.timestamps.end,
                f"{guarantee} was not violated",
                f"`violates` expects {node or 'a node'} to violate it",
            )
            for node, guarantee in result.not_violated
        ),
    ]


def _build_failure_problem(run: RunAnalysis, failure: Failure, title: str) -> Problem:
    line = find_source_line(failure, run.result)
    return Problem(
        _find_failure_time(run, failure),
        f"{title} on line {line}" if line else title,
        f"expected {failure.expected}; happened: {failure.actual}" if failure.expected else failure.message,
        traceback=format_traceback(failure),
        app_states=format_app_states(failure),
    )


def _find_failure_time(run: RunAnalysis, failure: Failure) -> float:
    """Return when the step of `failure` ended. Later steps can have the same timestamp in the trace."""
    trace = run.result.trace if failure.position else ()
    markers = {it.marker for it in trace if type(it) is records.Step and it.position == failure.position}
    for record in trace[bisect_left(trace, failure.t, key=get_time) :]:
        if type(record) is records.Done and record.marker in markers and record.error == failure.message:
            return run.timestamps.get_record_time(record)
    return run.timestamps.get_last_time_at(failure.t)


def _build_violation_problem(run: RunAnalysis, violation: Violation, is_expected: bool) -> Problem:
    entries = [_find_bus_entry(run, record) for record in violation.evidence]
    evidence = [
        Evidence(
            run.timestamps.get_entry_time(entry) if entry else run.timestamps.get_record_time(record),
            record.source if isinstance(record, records.Opened) else getattr(record, "node", ""),
            describe_record(record),
            entry.event if entry else None,
        )
        for record, entry in zip(violation.evidence, entries, strict=True)
    ]
    rows_at_violation = [
        row for row, record in zip(evidence, violation.evidence, strict=True) if record.t == violation.t
    ]
    last_row = max(rows_at_violation, key=get_time, default=None)
    return Problem(
        last_row.t if last_row else run.timestamps.get_last_time_at(violation.t),
        f"{violation.node} violates {violation.guarantee}",
        violation.message,
        is_expected,
        _find_named_event(run, violation, list(filter(None, entries)))
        or (last_row.event if last_row else None),
        sorted(evidence, key=get_time),
    )


def _find_bus_entry(run: RunAnalysis, record: Record) -> BusEntry | None:
    """Return the entry that a checker converted to `record`. A repeated event is a different object."""
    if not isinstance(record, records.Carried):
        return None
    bus = run.view.machines[record.node].bus
    simultaneous = bus[bisect_left(bus, record.t, key=get_time) : bisect_right(bus, record.t, key=get_time)]
    return next((entry for entry in simultaneous if entry.event is record.events[0]), None)


def _find_named_event(run: RunAnalysis, violation: Violation, entries: Sequence[BusEntry]) -> Envelope | None:
    """Return the first event that the message of `violation` names. Of two that read alike, a lost one."""
    lost = {event.entry for loss in run.losses if loss.follower == violation.node for event in loss.events}
    named = [entry for entry in entries if describe_event(entry) in violation.message]
    named.sort(key=lambda entry: (violation.message.index(describe_event(entry)), entry not in lost))
    return named[0].event if named else None


def build_loss_findings(run: RunAnalysis) -> list[LossFinding]:
    """Return the findings for all losses, the most severe first."""
    groups: dict[tuple[object, ...], list[Loss]] = defaultdict(list)
    for loss in run.losses:
        groups[*(event.entry for event in loss.events), _describe_loss(loss)].append(loss)
    findings = map(_build_loss_finding, groups.values())
    return sorted(findings, key=lambda it: (not it.is_unreported, it.is_minor, -it.count))


def _build_loss_finding(losses: Sequence[Loss]) -> LossFinding:
    loss, followers = losses[0], [loss.follower for loss in losses]
    count, own_events = len(loss.events), describe_own_events(loss)
    title = f"{count:,} event{'s' * (count > 1)} from {loss.peer} never reached {', '.join(followers)}"
    entry = min(
        (event.entry for event in loss.events), key=lambda it: get_category(it.event) != "application"
    )
    return LossFinding(
        max(map(get_time, losses)),
        loss.peer,
        followers,
        count,
        entry.position,
        f"{title} ({own_events})" if own_events else title,
        _describe_loss(loss),
        loss.events[0].is_unreported,
        is_minor_loss(loss),
    )


def _describe_loss(loss: Loss) -> str:
    first = loss.events[0]
    sentences = [first.reason, *_iter_condition_sentences(loss)]
    if first.gap:
        sentences.append("A feed:gap reports the loss")
    elif first.is_unreported:
        sentences.append("No feed:gap reports the loss")
    else:
        sentences.append("There is no feed:gap, and the guarantees require none here")
    return ". ".join(sentences) + "."


def _iter_condition_sentences(loss: Loss) -> Iterator[str]:
    for condition, count in loss.condition_counts.items():
        if len(loss.condition_counts) == 1:
            yield f"{'It was' if count == 1 else 'They were'} published while {condition}"
        else:
            yield f"{count:,} {'was' if count == 1 else 'were'} published while {condition}"


def _list_own_types(loss: Loss) -> list[str]:
    events = (event.entry.event for event in loss.events)
    return [event.type for event in events if get_category(event) != "application"]


def describe_own_events(loss: Loss) -> str:
    """Name the events of `loss` that the peer published about itself, which no bar on its lane counts."""
    if not (types := _list_own_types(loss)):
        return ""
    names = list(dict.fromkeys(types))
    listed = ", ".join(names[:_MAX_TYPES_SHOWN]) + (", ..." if len(names) > _MAX_TYPES_SHOWN else "")
    if len(types) == len(loss.events):
        return f"{loss.peer}'s own {listed}"
    count = "" if len(types) == 1 else f"{len(types):,} of "
    return f"including {count}{loss.peer}'s own {listed}"


def is_minor_loss(loss: Loss) -> bool:
    """Return whether `loss` has only events that the peer published about itself, and violates nothing."""
    return not loss.events[0].is_unreported and len(_list_own_types(loss)) == len(loss.events)
