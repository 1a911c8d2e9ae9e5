"""The analysis of one run. Each part is computed when it is first used."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import permutations

from feedmesh.sim.checks.results import is_fully_recorded
from feedmesh.sim.report.analysis.arrivals import Arrival, build_arrivals
from feedmesh.sim.report.analysis.faults import FaultInterval, iter_fault_intervals
from feedmesh.sim.report.analysis.links import LinkChange, build_link_changes
from feedmesh.sim.report.analysis.losses import Loss, LossFinder
from feedmesh.sim.report.analysis.retention import Retention
from feedmesh.sim.report.analysis.timestamps import UniqueTimestamps
from feedmesh.sim.result import Result
from feedmesh.sim.trace.records import Link
from feedmesh.sim.trace.views import Feed
from feedmesh.sim.trace.views.machines import get_time


class RunAnalysis:
    """The faults, nodes and feeds of `result`. Nodes and feeds are in the order of the scenario's nodes."""

    def __init__(self, result: Result) -> None:
        self.result = result
        context = result.check_result.context
        self.view = context.view
        nodes = [name for name in result.executed_scenario.nodes if name in self.view.machines]
        self.machines = [self.view.machines[name] for name in nodes]
        feeds_by_link: dict[Link, list[Feed]] = defaultdict(list)
        for feed in context.feeds:
            feeds_by_link[feed.follower.node, feed.peer.node].append(feed)
        self.feeds = [
            FeedAnalysis(self, feeds_by_link[link])
            for link in permutations(nodes, 2)
            if link in feeds_by_link
        ]

    @cached_property
    def timestamps(self) -> UniqueTimestamps:
        return UniqueTimestamps(self.result.trace)

    @cached_property
    def faults(self) -> list[FaultInterval]:
        return sorted(iter_fault_intervals(self.timestamps.trace, self.timestamps.end), key=get_time)

    @cached_property
    def retentions(self) -> dict[str, Retention]:
        return {machine.node: Retention(machine, self.timestamps) for machine in self.machines}

    @cached_property
    def losses(self) -> list[Loss]:
        return [loss for feed in self.feeds for loss in feed.losses]


class FeedAnalysis:
    """One follower and one peer. `feeds` has a feed for each version that the follower ran."""

    def __init__(self, run: RunAnalysis, feeds: Sequence[Feed]) -> None:
        self.run = run
        self._feeds = feeds
        self.follower, self.peer, self.received = feeds[0].follower, feeds[0].peer, feeds[0].received
        self.is_fully_recorded = all(map(is_fully_recorded, feeds))

    @property
    def is_ever_followed(self) -> bool:
        """Whether the follower requested the feed, or else lost events because it did not."""
        return any(feed.attempts for feed in self._feeds) or bool(self.losses)

    @property
    def retention(self) -> Retention:
        return self.run.retentions[self.peer.node]

    @cached_property
    def link_changes(self) -> list[LinkChange]:
        return build_link_changes(self._feeds, self.run.timestamps)

    @cached_property
    def arrivals(self) -> list[Arrival]:
        return build_arrivals(self._feeds, self.retention.times, self.link_changes, self.run.timestamps)

    @cached_property
    def _loss_finder(self) -> LossFinder:
        return LossFinder(
            self._feeds, self.retention, self.link_changes, self.run.faults, self.run.timestamps
        )

    @cached_property
    def losses(self) -> list[Loss]:
        has_missing_events = any(feed.lost_entries for feed in self._feeds)
        return list(self._loss_finder.iter_losses()) if has_missing_events else []

    @cached_property
    def skipped_positions(self) -> set[int]:
        """The positions of the peer's events that the follower did not request."""
        positions = range(len(self.retention.entries))
        return {*positions} - self.received.keys() - self._loss_finder.missing_positions
