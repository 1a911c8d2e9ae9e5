"""Builds the data of the replay page."""

from feedmesh.sim.report.analysis import RunAnalysis
from feedmesh.sim.report.analysis.faults import FaultInterval
from feedmesh.sim.report.html.feed_view import FeedView, build_feed_view
from feedmesh.sim.report.html.findings import LossFinding, Problem, build_loss_findings, build_problems
from feedmesh.sim.report.html.node_view import NodeView, build_node_view
from feedmesh.sim.report.html.structs import PageStruct
from feedmesh.sim.report.html.timeline import (
    StepView,
    TimelineEntry,
    build_step_views,
    build_timeline,
    find_effect_times,
)
from feedmesh.sim.result import Result
from feedmesh.sim.trace import records


class ReplayData(PageStruct, frozen=True):
    name: str
    about: str
    extra_fault: str
    seed: int
    passed: bool
    caveats: list[str]
    source: str
    start: float
    convergence_start: float | None
    end: float
    nodes: list[NodeView]
    feeds: list[FeedView]
    faults: list[FaultInterval]
    steps: list[StepView]
    timeline: list[TimelineEntry]
    problems: list[Problem]
    loss_findings: list[LossFinding]


def build_replay_data(result: Result) -> ReplayData:
    scenario, run = result.scenario, RunAnalysis(result)
    assert scenario.source is not None
    nodes = {machine.node: build_node_view(run, machine) for machine in run.machines}
    effect_times = find_effect_times(run)
    return ReplayData(
        scenario.name,
        scenario.about,
        scenario.extra_fault.describe_fault() if scenario.extra_fault else "",
        result.seed,
        result.passed,
        # The other violations are among the problems.
        [it for it in result.caveats if not any(v.message in it for v in result.other_violations)],
        scenario.source.text,
        run.timestamps.trace[0].t,
        next((it.t for it in run.timestamps.trace if isinstance(it, records.Settling)), None),
        run.timestamps.end,
        list(nodes.values()),
        [build_feed_view(feed, nodes[feed.peer.node].bursts) for feed in run.feeds],
        run.faults,
        build_step_views(run, effect_times),
        build_timeline(run, effect_times),
        build_problems(run),
        build_loss_findings(run),
    )
