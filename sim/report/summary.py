"""The result of a run as JSON."""

from collections.abc import Iterator
from typing import Any

from feedmesh.sim.checks import Violation
from feedmesh.sim.findings import find_source_line, format_app_states, format_traceback
from feedmesh.sim.report.analysis import RunAnalysis
from feedmesh.sim.report.analysis.losses import Loss
from feedmesh.sim.result import Result
from feedmesh.sim.trace.formatting import describe_record
from feedmesh.sim.world.context import Failure


def build_summary_json(result: Result) -> dict[str, Any]:
    source = result.executed_scenario.source
    return {
        "scenario": result.executed_scenario.name,
        "file": source and source.file,
        "seed": result.seed,
        "passed": result.passed,
        "violations": [build_violation_json(violation) for violation in result.violations],
        "otherViolations": [build_violation_json(violation) for violation in result.other_violations],
        "failedExpectations": [
            _build_failure_json(failure, result) for failure in result.failed_expectations
        ],
        "errors": [_build_failure_json(failure, result) for failure in result.errors],
        "notViolated": [{"guarantee": guarantee, "node": node} for node, guarantee in result.not_violated],
        "lostEvents": list(_iter_lost_events_json(result)),
        "judged": list(result.check_result.checked_nodes),
        "notJudged": [
            {"guarantee": skipped.guarantee, "node": skipped.node, "reason": skipped.reason}
            for skipped in result.check_result.skipped_checks
        ],
        **({"notReproducible": result.nondeterminism} if result.nondeterminism else {}),
        **({"notChecked": result.inconclusive_reason} if result.inconclusive_reason else {}),
        **({"uncheckedSteps": result.unchecked_steps} if result.unchecked_steps else {}),
        "traceHash": result.trace_hash,
        "simulatedSeconds": round(result.simulated_seconds, 3),
        "wallSeconds": round(result.wall_seconds, 4),
    }


def build_violation_json(violation: Violation) -> dict[str, Any]:
    return {
        "guarantee": violation.guarantee,
        "node": violation.node,
        "message": violation.message,
        "t": round(violation.t, 3),
        "evidence": [
            {"t": round(record.t, 3), "text": describe_record(record)} for record in violation.evidence
        ],
    }


def _iter_lost_events_json(result: Result) -> Iterator[dict[str, Any]]:
    """A feed whose losses cannot be determined also has an entry, so no entries means that nothing was lost."""
    for feed in RunAnalysis(result).feeds:
        yield from map(_build_loss_json, feed.losses)
        if not feed.is_fully_recorded:
            yield {
                "follower": feed.follower.node,
                "peer": feed.peer.node,
                "count": None,
                "cause": "unknown",
                "reason": "the bus of the follower or the peer was only partly recorded",
            }


def _build_loss_json(loss: Loss) -> dict[str, Any]:
    first = loss.events[0]
    return {
        "follower": loss.follower,
        "peer": loss.peer,
        "count": len(loss.events),
        "types": dict(loss.type_counts),
        "firstId": first.entry.event.id,
        "lastId": loss.events[-1].entry.event.id,
        "t": round(loss.t, 3),
        "cause": first.cause,
        "reason": first.reason,
        "publishedWhile": dict(loss.condition_counts),
        "gapId": first.gap.event.id if first.gap else None,
        "silent": first.is_unreported,
    }


def _build_failure_json(failure: Failure, result: Result) -> dict[str, Any]:
    comparison = {"expected": failure.expected, "happened": failure.actual} if failure.expected else {}
    location = {"node": failure.node, "t": round(failure.t, 3), "line": find_source_line(failure, result)}
    app_details = {"traceback": format_traceback(failure), "appStates": format_app_states(failure)}
    return {
        "message": failure.message,
        **location,
        **comparison,
        **{key: value for key, value in app_details.items() if value},
    }
