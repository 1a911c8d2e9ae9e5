"""Runs one scenario on real processes: validates it, executes its steps and checks the trace."""

import time
from contextlib import ExitStack
from dataclasses import replace

from feedmesh.actors.host.user_traceback import get_first_exception
from feedmesh.sim.findings import format_findings
from feedmesh.sim.real.adapt import (
    compute_constant_speed,
    convert_status_to_announce,
    extend_timeouts,
    scale_retry_after,
)
from feedmesh.sim.real.clock import open_shared_clock
from feedmesh.sim.real.features import Feature, Features, detect_features
from feedmesh.sim.real.idle_detection import BUSY_CLOCK_SPEED
from feedmesh.sim.real.lag import wait_for_lag
from feedmesh.sim.real.optional_steps import excuse_optional_steps
from feedmesh.sim.real.plan import estimate_duration_s, find_unsupported_reason, get_command_nodes
from feedmesh.sim.real.signals import run_until_signal
from feedmesh.sim.real.world import MAX_LAG_S, open_world
from feedmesh.sim.result import Result, build_result
from feedmesh.sim.scenario import FEEDMESH, Scenario, ScenarioError
from feedmesh.sim.trace import Trace
from feedmesh.sim.workers import get_start_semaphore
from feedmesh.sim.world.runner import ScenarioOutcome, run_scenario
from feedmesh.transport.background import open_background_nursery

# For each attempt, the divisor of the clock's speed. The allowed delay in real seconds grows by the same factor.
_SLOWDOWNS = (1, 2, 4, 8)
# In scenario seconds, the allowed delay grows no further than this, which is half of the default `answerTimeout`.
_MAX_TOLERANCE_S = 5


def run_real(scenario: Scenario, *, allow_commands: bool = False, speed: float | None = None) -> Result:
    """Run `scenario` on real processes and return the checked result.

    With `speed`, the clock runs at that constant multiple of real time. Raises `ScenarioError` if the
    scenario is unsupported (before its nodes start), or if a node fails its first start.
    """
    if reason := find_unsupported_reason(scenario, allow_commands=allow_commands):
        raise ScenarioError(reason)
    return run_until_conclusive(scenario, detect_features(scenario), speed)


def run_until_conclusive(scenario: Scenario, features: Features, speed: float | None = None) -> Result:
    """Run a supported `scenario`. On a constant clock, repeat it after a delay or to confirm a failure."""
    if not speed and not get_command_nodes(scenario):
        return run_attempt(scenario, features, None)
    start_time = time.perf_counter()
    first_speed = speed or compute_constant_speed(scenario, estimate_duration_s(scenario))
    failures: list[Result] = []
    for slowdown in _SLOWDOWNS:
        attempt_speed = speed or max(1, first_speed / slowdown)
        max_lag_s = max(MAX_LAG_S, min(MAX_LAG_S * slowdown, _MAX_TOLERANCE_S / attempt_speed))
        result = run_attempt(scenario, features, attempt_speed, max_lag_s)
        if result.inconclusive_reason:
            continue
        if result.passed or any(_get_failure_keys(result) & _get_failure_keys(it) for it in failures):
            break
        failures.append(result)
    else:
        reason = result.inconclusive_reason or "no failure of a checked node occurred twice"
        unconfirmed = f"; one attempt had: {format_findings(failures[-1])[0]}" if failures else ""
        result = replace(result, inconclusive_reason=reason + unconfirmed)
    # A step can miss its time on the faster clock, but a violation may be a race in the node.
    if result.passed and (violating := next((it for it in failures if it.unexpected_violations), None)):
        violation = violating.unexpected_violations[0]
        reason = f"{violation.node} violated {violation.guarantee} in one attempt only: {violation.message}"
        result = replace(violating, inconclusive_reason=reason)
    return replace(result, wall_seconds=time.perf_counter() - start_time)


def _get_failure_keys(result: Result) -> set[object]:
    """Return what failed, except on a model of AgentX: its scripted faults depend on the timing of its start."""
    nodes = result.executed_scenario.nodes
    models = {node for node, spec in nodes.items() if spec.version != FEEDMESH and not spec.command}
    failures = (*result.errors, *result.failed_expectations)
    return {
        *(failure.position or failure.node for failure in failures if failure.node not in models),
        *(violation.guarantee for violation in result.unexpected_violations),
        *(expected for expected in result.not_violated if expected[0] not in models),
    }


def run_attempt(
    scenario: Scenario, features: Features, speed: float | None, max_lag_s: float = MAX_LAG_S
) -> Result:
    """Run a supported `scenario` once. With `speed`, a delay over `max_lag_s` ends the run as inconclusive."""
    start_time = time.perf_counter()
    adapted = scenario
    if get_command_nodes(scenario) and Feature.PUBLISH not in features:
        adapted = convert_status_to_announce(adapted)
    if speed:
        adapted = scale_retry_after(extend_timeouts(adapted, max_lag_s * speed), speed)
    lag_description, has_node_exited = None, False

    async def main() -> tuple[Trace, ScenarioOutcome]:
        nonlocal has_node_exited

        async def cancel_on_lag() -> None:
            nonlocal lag_description
            lag_description = await wait_for_lag(world, adapted.nodes, max_lag_s, clock.speed)
            nursery.cancel_scope.cancel()

        async def release_start_semaphore() -> None:
            await world.nodes_started.wait()
            start_stack.close()

        outcome = ScenarioOutcome()
        async with open_world(adapted, clock, skipping=speed is None, max_lag_s=max_lag_s) as world:
            async with open_background_nursery() as nursery:
                nursery.start_soon(release_start_semaphore)
                if speed:
                    nursery.start_soon(cancel_on_lag)
                outcome = await run_scenario(adapted, world)
            outcome.errors += world.errors
            has_node_exited = bool(world.errors)
            return list(world.get_trace()), outcome

    try:
        with ExitStack() as start_stack:
            start_stack.enter_context(get_start_semaphore())
            with open_shared_clock(speed or BUSY_CLOCK_SPEED) as clock:
                trace, outcome = run_until_signal(main, clock)
    except* (ScenarioError, OSError) as errors:
        if isinstance(error := get_first_exception(errors), OSError):  # such as too many open files
            raise ScenarioError(f"{scenario.name}: cannot run on this machine: {error}") from None
        raise error from None
    if has_node_exited:  # No delay explains an exit, and the exit itself can look like one.
        lag_description = None
    result = build_result(scenario, trace, outcome, time.perf_counter() - start_time)
    return replace(excuse_optional_steps(result, features), inconclusive_reason=lag_description)
