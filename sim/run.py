"""Running a scenario in the simulated world."""

import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from os import PathLike
from typing import Any

import trio

from feedmesh.actors.host.app_file import AppFile
from feedmesh.actors.host.user_traceback import get_first_exception
from feedmesh.actors.node import App, NodeFactories
from feedmesh.actors.settings import format_duration
from feedmesh.actors.settings.document import DocumentError
from feedmesh.actors.work.task import Agent
from feedmesh.sim import run_observers
from feedmesh.sim.result import Result, build_result
from feedmesh.sim.scenario import Scenario, ScenarioError, load_scenario
from feedmesh.sim.scenario.limits import MAX_SIMULATED_S, MAX_TRACE_RECORDS
from feedmesh.sim.trace import Trace
from feedmesh.sim.user_code import assign_user_code
from feedmesh.sim.world.app_monitor import Snapshot, call_check
from feedmesh.sim.world.clock import SimulatedClock
from feedmesh.sim.world.determinism import run_seeded
from feedmesh.sim.world.extra_fault import ExtraFaultInjector
from feedmesh.sim.world.node_limits import apply_limits
from feedmesh.sim.world.runner import ScenarioOutcome, run_scenario
from feedmesh.sim.world.simulated import SimulatedWorld
from feedmesh.sim.world.watchdog import Watchdog

# The limits are checked after each 10 s plus 1% of the simulated time so far, which has no measurable cost.
_MIN_LIMIT_CHECK_INTERVAL_S, _LIMIT_CHECK_GROWTH = 10, 1.01
_THREAD_WARNING = (
    "the seed may not reproduce: the app used `trio.to_thread`, and simulated time does not wait for a thread. "
    "Call the function directly"
)


class FaultNotInjectedError(ScenarioError):
    """The run never reached the instant of its `extraFault`, so its result would prove nothing."""


def simulate(
    scenario: Scenario | str | PathLike[str] | Mapping[str, Any],
    *,
    seed: int | None = None,
    app: App | None = None,
    apps: Mapping[str, App] | None = None,
    agents: Mapping[str, Agent] | Mapping[str, Mapping[str, Agent]] | None = None,
    check_invariant: Callable[[Snapshot], object] | None = None,
    check_result: Callable[[Result], object] | None = None,
    parts: NodeFactories | None = None,
) -> Result:
    """Run a scenario in simulated time, and check the guarantees against its trace.

    `scenario` is a `Scenario` or any argument of `load_scenario`. `app` is started on every node at each boot,
    unless `apps` has another for that node. `agents` maps agent ids to functions, for all nodes or by node name.
    `check_invariant` is called whenever simulated time is about to advance, and `check_result` at the end; each
    fails the run by raising. `parts` replaces components of every feedmesh node.
    """
    start_time = time.perf_counter()
    executed_scenario = scenario if isinstance(scenario, Scenario) else load_scenario(scenario)
    if seed is not None:
        executed_scenario = replace(executed_scenario, seed=seed)
    arguments = {
        "app": app,
        "apps": apps,
        "agents": agents,
        "check_invariant": check_invariant,
        "check_result": check_result,
        "parts": parts,
    }
    user_code = assign_user_code(executed_scenario, **arguments)
    if reason := find_unsupported_reason(executed_scenario):
        raise ScenarioError(reason)

    async def main(clock: SimulatedClock) -> tuple[Trace, ScenarioOutcome, str | None]:
        has_user_code = app or apps or agents or check_invariant
        watchdog = Watchdog(executed_scenario, clock)
        with apply_limits(executed_scenario.limits), watchdog.watch_run() if has_user_code else nullcontext():
            trace, outcome = await run_world(clock)
        return trace, outcome, _THREAD_WARNING if watchdog.has_used_thread else None

    async def run_world(clock: SimulatedClock) -> tuple[Trace, ScenarioOutcome]:
        async with trio.open_nursery() as nursery:
            world = SimulatedWorld(executed_scenario, user_code, nursery, clock)
            _enforce_limits(world)
            if check_invariant:
                world.enforce_invariant(check_invariant)
            fault = executed_scenario.extra_fault
            injector = fault and ExtraFaultInjector(fault, world)
            try:
                outcome = await run_scenario(
                    executed_scenario,
                    world,
                    injector.install if injector else None,
                    world.app_monitor.capture_states,
                )
                final_app_states = world.app_monitor.copy_states()
                consumer_states = {
                    name: it.disk.read_consumer_states() for name, it in world.machines.items()
                }
            finally:
                trace = world.shut_down()
        if injector:
            if not injector.was_injected:
                raise FaultNotInjectedError(
                    f"{executed_scenario.name}: the steps ended before the commit or time of `extraFault`"
                )
            outcome = ScenarioOutcome()  # The steps were written for a run without this fault.
        outcome.errors += world.errors
        outcome.subscriber_exceptions = world.subscriber_exceptions
        outcome.app_states_by_time = world.app_monitor.states_by_time
        outcome.final_app_states = final_app_states
        outcome.consumer_states = consumer_states
        return trace, outcome

    try:
        trace, outcome, nondeterminism = run_seeded(main, executed_scenario.seed)
        result = replace(build_result(executed_scenario, trace, outcome, 0), nondeterminism=nondeterminism)
    except BaseExceptionGroup as group:
        error = get_first_exception(group)
        if isinstance(error, DocumentError):  # invalid settings in a scenario built in Python
            raise ScenarioError(str(error)) from None
        raise error from error.__cause__  # unwrapped, so that `except KeyboardInterrupt` works
    if check_result and (failure := call_check("check_result", check_result, result, trace[-1].t)):
        failure = replace(failure, app_states=result.final_app_states, consumer_states=result.consumer_states)
        result = replace(result, errors=[*result.errors, failure])
    result = replace(result, wall_seconds=time.perf_counter() - start_time)
    for observer in run_observers.observers:
        observer(result, arguments)
    return result


def simulate_app_file(scenario: Scenario, app_file: AppFile | None) -> Result:
    """Run `scenario` with the code in `app_file`, if there is one."""
    if app_file is None:
        return simulate(scenario)
    return simulate(
        scenario,
        app=app_file.app,
        agents=dict.fromkeys(scenario.nodes, app_file.agents),
        check_invariant=app_file.check_invariant,
        check_result=app_file.check_result,
    )


def _enforce_limits(world: SimulatedWorld) -> None:
    """End the run with `ScenarioError` if it exceeds a limit that its steps did not reveal at load time.

    This uses a timer, because another task would change the scheduler's choices.
    """

    def check_limits(now: float) -> None:
        if world.has_shut_down:
            return  # trio may still wait for an app's thread
        if len(world.get_trace()) > MAX_TRACE_RECORDS or now > MAX_SIMULATED_S:
            raise ScenarioError(
                f"{world.scenario.name}: the run had not ended after {format_duration(round(now))}; "
                f"the limits are {MAX_TRACE_RECORDS:,} trace records and {format_duration(MAX_SIMULATED_S)}"
            )
        world.clock.call_at(now * _LIMIT_CHECK_GROWTH + _MIN_LIMIT_CHECK_INTERVAL_S, check_limits)

    check_limits(world.now())


def find_unsupported_reason(scenario: Scenario) -> str | None:
    """Return the reason why `scenario` cannot be simulated, or `None` if it can."""
    for node, spec in scenario.nodes.items():
        if spec.command:
            return f"{scenario.name}: `{node}` has a `command`, which needs --real --allow-commands"
    return None
