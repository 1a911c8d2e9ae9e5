"""Finds the assertions of a bundled scenario that a correct port may fail.

The bundled scenarios are also feedmesh's own tests, so they assert on choices that the protocol leaves open.
A scenario's assertions therefore bind a port only if it is listed here. The guarantees always do.
"""

from dataclasses import replace
from pathlib import Path

from feedmesh.sim.findings import find_source_line
from feedmesh.sim.real.features import Feature, Features, find_route_feature
from feedmesh.sim.real.plan import get_command_nodes
from feedmesh.sim.result import Result
from feedmesh.sim.scenario import Scenario, StepPosition, steps, walk_steps
from feedmesh.sim.scenario.library import list_bundled
from feedmesh.sim.world.context import Failure

# Apart from diagnostics, these assert only what docs/protocol.md and the pages that it links to describe.
PROTOCOL_SCENARIOS = frozenset(
    """
    fault-01-no-cursor-yet fault-02-page-of-500 fault-03-false-gaps fault-04-frozen-peer fault-05-login-page
    fault-06-flapping fault-07-catch-up-404 fault-08-follower-restart fault-09-renamed-peer fault-10-forgotten-repeats

    announcement bad-line busy-neighbour catch-up clock-skew feed-off follower-crash follower-restart gap-storm
    health name-conflict observing-a-feed one-way-cut peer-restart proxy-buffers proxy-closes-streams quiet-peer
    rejected-cursor reserved-name restore-from-backup ring-overflow silent-link sleeping-laptop stalled-frame
    steps-stay-home storm triangle unreadable-frames wrong-openings

    history-across-crashes history-restored history-retention ring-after-a-restart
    pull pull-beside-a-publish recent-events resize-ring revoked-token two-streams
    foreign-frame old-peer-across-a-reload repeated-frame
    after-a-gap different-root list-is-empty old-peer recent-returns-401 wrong-token

    agentx-anchors agentx-empty-ring agentx-late-first-contact agentx-peer agentx-unreadable-frames downgrade
    rolling-upgrade

    audit-log digest forward-into-a-partition forward-over-three-nodes wake-on-announcement
    """.split()  # noqa: SIM905 - as a list, the names would take a line each
)


def find_optional_steps(scenario: Scenario, features: Features) -> dict[StepPosition, str]:
    """Return the assertions that a correct port may fail, each with the reason. A user's scenario has none."""
    if not scenario.source or not get_command_nodes(scenario):
        return {}
    if (path := Path(scenario.source.file).resolve()) not in list_bundled().values():
        return {}
    scenario_reason = _find_scenario_reason(path.stem, scenario, features)
    optional_steps = {}
    for position, step in walk_steps(scenario.steps):
        if not isinstance(step, steps.Expect | steps.Request):
            continue
        is_on_port = step.node not in scenario.nodes or scenario.nodes[step.node].command
        if reason := (is_on_port and _find_step_reason(step, features)) or scenario_reason:
            optional_steps[position] = reason
    return optional_steps


def _find_scenario_reason(name: str, scenario: Scenario, features: Features) -> str | None:
    if name not in PROTOCOL_SCENARIOS:
        return "this scenario tests feedmesh itself, and may expect more than the protocol requires"
    if Feature.RESUME not in features and len(get_command_nodes(scenario)) > 1:
        return f"this scenario expects feeds to resume, and the command does not send {Feature.RESUME}"
    return None


def _find_step_reason(step: steps.Expect | steps.Request, features: Features) -> str | None:
    if isinstance(step, steps.Expect):
        if step.log is not None:
            return "a port has its own log lines"
        if step.summary and step.type in ("feed:down", "feed:gap"):
            return f"a port has its own wording for the reason of a {step.type}"
        return None
    if step.path == "/metrics" or (step.path == "/mesh" and "feed" in str(step.answer)):
        return "a port need not have feedmesh's metrics or feed status"
    feature = find_route_feature(step.path)
    return f"the command does not serve {feature}" if feature and feature not in features else None


def excuse_optional_steps(result: Result, features: Features) -> Result:
    """Move the failures of the assertions that a correct port may fail to `unchecked_steps`."""
    optional_steps = find_optional_steps(result.executed_scenario, features)
    unchecked_steps: dict[str, list[int]] = {}

    def is_binding(failure: Failure) -> bool:
        if reason := optional_steps.get(failure.position or ()):
            unchecked_steps.setdefault(reason, []).append(find_source_line(failure, result) or 0)
        return not reason

    return replace(
        result,
        failed_expectations=list(filter(is_binding, result.failed_expectations)),
        errors=list(filter(is_binding, result.errors)),
        unchecked_steps=unchecked_steps,
    )
