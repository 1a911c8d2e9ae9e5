"""Limits on the size of a run, so that every scenario ends."""

from collections.abc import Collection, Sequence

from feedmesh.actors.settings import Settings
from feedmesh.sim.checks.results import get_recovery_timeout_s
from feedmesh.sim.scenario import steps as verbs
from feedmesh.sim.scenario.types import Scenario

# A trace of this many records uses about 1 GB, and takes about a minute to simulate.
MAX_TRACE_RECORDS = 5_000_000
# Ends a run in which time passes but nothing is recorded. This is three years.
MAX_SIMULATED_S = 3 * 365 * 86_400

_RECORDS_PER_HEARTBEAT, _RECORDS_PER_HEALTH_PROBE = 2, 8


def estimate_duration_s(scenario: Scenario, settings: Collection[Settings]) -> float:
    """Return a lower bound on the simulated time of `scenario`, including the time to converge."""
    settling_s = max(get_recovery_timeout_s(it.mesh.feed) for it in settings)
    return scenario.latency.max_s + _sum_durations_s(scenario.steps) + settling_s


def get_max_duration_s(settings: Collection[Settings]) -> float:
    """Return the simulated time after which heartbeats and health probes alone would fill the trace."""
    records_per_s = sum(
        len(it.mesh.peers)
        * (
            _RECORDS_PER_HEARTBEAT / it.mesh.feed.heartbeat_s
            + _RECORDS_PER_HEALTH_PROBE / it.mesh.health_check.interval_s
        )
        for it in settings
        if it.mesh.enabled
    )
    return min(MAX_SIMULATED_S, MAX_TRACE_RECORDS / records_per_s) if records_per_s else MAX_SIMULATED_S


def _sum_durations_s(steps: Sequence[verbs.Step]) -> float:
    total_s = end_s = 0.0
    for step in steps:
        duration_s: float
        if isinstance(step, verbs.Repeat):
            duration_s = step.times * _sum_durations_s([it for it in step.steps if not it.background])
        elif isinstance(step, verbs.Publish):
            duration_s = (step.count - 1) * step.every_s
        else:
            duration_s = sum(getattr(step, name, None) or 0 for name in ("duration_s", "down_s", "for_s"))
        end_s = max(end_s, total_s + duration_s)
        total_s += 0 if step.background else duration_s
    return end_s
