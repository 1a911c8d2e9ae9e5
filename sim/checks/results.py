"""The input and result types of the checkers, and the time limits that they share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from feedmesh.actors.settings import FeedSettings
from feedmesh.sim.trace import Record, Trace
from feedmesh.sim.trace.views import Attempt, Boot, BusEntry, Feed, Machine, TraceView, build_feeds


class CheckContext:
    """The views of one trace, built once and passed to every checker."""

    def __init__(self, trace: Trace) -> None:
        self.view = TraceView(trace)
        self.feeds = build_feeds(self.view)
        self.checked_feeds = [feed for feed in self.feeds if any(boot.booted.judged for boot in feed.boots)]
        # Checking that an event did not occur requires a complete record of both buses.
        self.fully_recorded_feeds = [feed for feed in self.checked_feeds if is_fully_recorded(feed)]

    def iter_checked_boots(self) -> Iterator[tuple[Machine, Boot]]:
        for machine in self.view.machines.values():
            yield from ((machine, boot) for boot in machine.boots if boot.booted.judged)

    def report_partially_recorded_feeds(self) -> Iterator[MissingEvidence]:
        if len(self.fully_recorded_feeds) < len(self.checked_feeds):
            for feed in self.checked_feeds:
                if not is_fully_recorded(feed):
                    yield MissingEvidence(
                        feed.boots[-1], f"its bus or the bus of {feed.peer.node} was only partly recorded"
                    )


def is_fully_recorded(feed: Feed) -> bool:
    return all(boot.booted.witnessed for boot in (*feed.boots, *feed.peer.boots))


class CheckFailure(NamedTuple):
    """One violation as a checker reports it. `check_trace` converts the earliest to a `Violation`."""

    boot: Boot  # the process at fault
    t: float
    message: str
    evidence: Sequence[Record | BusEntry | Attempt | None]

    def get_evidence_records(self) -> tuple[Record, ...]:
        found = (item.record if isinstance(item, BusEntry | Attempt) else item for item in self.evidence)
        return tuple(sorted(filter(None, found), key=lambda record: record.t))


class MissingEvidence(NamedTuple):
    """The trace lacks the records that are needed to check a guarantee for `boot`."""

    boot: Boot
    reason: str


Finding = CheckFailure | MissingEvidence


@dataclass(frozen=True, slots=True)
class Violation:
    """The earliest violation of one guarantee by one node."""

    guarantee: str
    node: str
    t: float
    message: str
    evidence: tuple[Record, ...]  # sorted by time; a `Carried` here contains only the relevant event


@dataclass(frozen=True, slots=True)
class SkippedCheck:
    """A guarantee that could not be fully checked for one node."""

    guarantee: str
    node: str
    reason: str


@dataclass(frozen=True, slots=True)
class CheckResult:
    """The result of checking all guarantees on one trace."""

    violations: tuple[Violation, ...]
    skipped_checks: tuple[SkippedCheck, ...]
    checked_nodes: tuple[str, ...]  # the nodes with at least one checked boot
    context: CheckContext = field(compare=False, repr=False)


def get_recovery_timeout_s(feed: FeedSettings) -> float:
    """Return the time limit of the guarantees: 60 s by default, scaled with the timeouts in `feed`.

    With default settings, the longest wait plus `answer_timeout_s` is 55 s, hence the factor 60 / 55.
    """
    longest_wait_s = max(feed.idle_timeout_s, feed.heartbeat_s + feed.backoff_max_s)
    return (longest_wait_s + feed.answer_timeout_s) * 60 / 55


class TimeLimits(NamedTuple):
    """The most lenient time limits over all the settings that a process has had."""

    recovery_timeout_s: float
    min_retry_s: float  # retry interval for an old peer, as is `max_retry_s`
    max_retry_s: float


def get_time_limits(boot: Boot) -> TimeLimits:
    feeds = [settings.mesh.feed for _, settings in boot.periods]
    retries = [feed.old_peer_retry_s for feed in feeds]
    return TimeLimits(max(map(get_recovery_timeout_s, feeds)), min(retries), max(retries))


def describe_event(entry: BusEntry) -> str:
    """Format an event for a violation message."""
    return f"{entry.event.node}'s {entry.event.type} {entry.event.summary[:60]!r}"
