"""The guarantee checkers. Each is a pure function of the trace, and none reads a node's internal state.

    results         the input and result types of the checkers
    delivery        once, in-order, no-relay
    content         same-content
    liveness        live-delivery
    loss            no-silent-loss, full-catch-up
    first_contact   the time from which a follower must report losses, for `loss`
    gaps            no-false-gap
    outages         down-up-alternate, down-is-said, quiet-is-not-down
    recovery        recovers, old-peer-quiet
    roots           root-kept
    privacy         nothing-private, token-needed
    subscriptions   wake-once, pull-once
    wakes           wake-when-due
    workflows       run-in-order
    served          the verification of served events and gaps, for the next six modules
    pages           pull-complete, recent-complete
    digests         reader-complete, for digests
    readers         reader-complete
    upstream        gap-reaches-readers
    history         history-complete
    consumers       consumer-once
    remote_consumers  consumer-once, for remote consumers
    task_control    task-once, no-late-start
    durability      durable

If two records have the same time, or differ by less than the timing tolerance of a run on real processes,
the checkers assume the order that is not a violation.
"""

from collections.abc import Callable, Iterator

from feedmesh.sim.checks import (
    consumers,
    content,
    delivery,
    durability,
    gaps,
    history,
    liveness,
    loss,
    outages,
    pages,
    privacy,
    readers,
    recovery,
    roots,
    subscriptions,
    task_control,
    upstream,
    wakes,
    workflows,
)
from feedmesh.sim.checks.durability import build_probes
from feedmesh.sim.checks.recovery import get_settling_time_s
from feedmesh.sim.checks.results import (
    CheckContext,
    CheckResult,
    Finding,
    MissingEvidence,
    SkippedCheck,
    Violation,
)
from feedmesh.sim.trace import Trace

__all__ = [
    "GUARANTEES",
    "CheckContext",
    "CheckResult",
    "SkippedCheck",
    "Violation",
    "build_probes",
    "check_trace",
    "get_settling_time_s",
]

CHECKERS: dict[str, Callable[[CheckContext], Iterator[Finding]]] = {
    "once": delivery.check_once,
    "in-order": delivery.check_in_order,
    "no-relay": delivery.check_no_relay,
    "same-content": content.check_same_content,
    "live-delivery": liveness.check_live_delivery,
    "no-silent-loss": loss.check_no_silent_loss,
    "full-catch-up": loss.check_full_catch_up,
    "no-false-gap": gaps.check_no_false_gap,
    "down-up-alternate": outages.check_down_up_alternate,
    "down-is-said": outages.check_down_is_said,
    "quiet-is-not-down": outages.check_quiet_is_not_down,
    "recovers": recovery.check_recovers,
    "old-peer-quiet": recovery.check_old_peer_quiet,
    "root-kept": roots.check_root_kept,
    "nothing-private": privacy.check_nothing_private,
    "wake-once": subscriptions.check_wake_once,
    "wake-when-due": wakes.check_wake_when_due,
    "run-in-order": workflows.check_run_in_order,
    "pull-once": subscriptions.check_pull_once,
    "pull-complete": pages.check_pull_complete,
    "recent-complete": pages.check_recent_complete,
    "reader-complete": readers.check_reader_complete,
    "gap-reaches-readers": upstream.check_gap_reaches_readers,
    "history-complete": history.check_history_complete,
    "consumer-once": consumers.check_consumer_once,
    "task-once": task_control.check_task_once,
    "no-late-start": task_control.check_no_late_start,
    "durable": durability.check_durable,
    "token-needed": privacy.check_token_needed,
}
GUARANTEES = tuple(CHECKERS)


def check_trace(trace: Trace) -> CheckResult:
    """Check every guarantee for each process whose `Booted` record has `judged` set.

    One bug often violates a guarantee many times, so only the earliest violation is kept for each node.
    """
    context = CheckContext(trace)
    violations: dict[tuple[str, str], Violation] = {}
    skipped_checks: dict[tuple[str, str], SkippedCheck] = {}
    for guarantee, check in CHECKERS.items():
        for finding in check(context):
            key = (guarantee, finding.boot.node)
            if not finding.boot.booted.judged:
                continue
            if isinstance(finding, MissingEvidence):
                skipped_checks.setdefault(key, SkippedCheck(*key, finding.reason))
            elif key not in violations or finding.t < violations[key].t:
                violations[key] = Violation(*key, finding.t, finding.message, finding.get_evidence_records())
    return CheckResult(
        violations=tuple(sorted(violations.values(), key=lambda violation: violation.t)),
        skipped_checks=tuple(skipped for key, skipped in skipped_checks.items() if key not in violations),
        checked_nodes=tuple(dict.fromkeys(boot.node for _, boot in context.iter_checked_boots())),
        context=context,
    )
