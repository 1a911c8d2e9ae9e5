"""Generates examples from a seed, and classifies and shrinks their failures."""

import random
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from operator import attrgetter

import hypothesis
from hypothesis import strategies as st
from hypothesis.errors import Unsatisfiable

from feedmesh.actors.host.user_traceback import format_location, get_user_frames
from feedmesh.sim.fuzz.app_shrink import shrink_app_scenario
from feedmesh.sim.fuzz.shrink import shrink_scenario
from feedmesh.sim.fuzz.strategy import generate_scenario
from feedmesh.sim.fuzz.target import FuzzTarget
from feedmesh.sim.result import Result
from feedmesh.sim.scenario import Scenario, ScenarioError, dump_scenario
from feedmesh.sim.scenario.load import parse_scenario
from feedmesh.sim.scenario.steps import Version
from feedmesh.sim.scenario.types import FEEDMESH
from feedmesh.sim.world.context import Failure

# Used as the guarantee name of a failure that is not a violation: a node raised an exception, or a step failed.
ERROR = "error"

# After ten examples hypothesis mostly mutates earlier ones, which rarely adds coverage here. It is therefore
# restarted with a new seed after this many.
_EXAMPLES_PER_RESTART = 10
_DEFAULT_TARGET = FuzzTarget()


def generate_examples(seed: str, subject: Version = FEEDMESH) -> Iterator[Scenario]:
    """Yield an infinite sequence of scenarios that is determined by `seed` and `subject`."""
    return draw_examples(seed, FuzzTarget(subject))


def draw_examples(seed: str, target: FuzzTarget) -> Iterator[Scenario]:
    strategy = target.build_strategy()  # This also validates the target's arguments.
    for start in count():
        if target.app_file:  # An app's workload is a hypothesis strategy.
            yield from _draw_batch(f"{seed}/{start}", strategy)
        elif target.port:
            yield target.port.generate_example(random.Random(f"{seed}/{start}").randrange, target.faults)
        else:
            rng = random.Random(f"{seed}/{start}")
            yield generate_scenario(rng.randrange, target.base, target.subject, target.faults)


def _draw_batch(seed: str, strategy: st.SearchStrategy[Scenario]) -> list[Scenario]:
    batch: list[Scenario] = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=_EXAMPLES_PER_RESTART,
        phases=[hypothesis.Phase.generate],
        database=None,
        derandomize=False,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(strategy)
    def collect_example(scenario: Scenario) -> None:
        batch.append(scenario)

    try:
        collect_example()
    except Unsatisfiable:
        raise ScenarioError("workload_strategy produced no step: its filters reject every value") from None
    return batch[2:]  # The first two examples are minimal ones, whatever the seed.


def get_error_messages(result: Result) -> list[str]:
    """Return the messages of the errors and failed expectations in `result`."""
    return [failure.message for failure in (*result.errors, *result.failed_expectations)]


def get_violated_guarantees(result: Result) -> list[str]:
    """Return the guarantees violated in `result`, plus `ERROR` if it has any other failure."""
    if result.inconclusive_reason:
        return []
    guarantees = [violation.guarantee for violation in result.violations]
    return [*guarantees, ERROR] if get_error_messages(result) else guarantees


def shrink_failure(
    scenario: Scenario,
    guarantee: str,
    should_continue: Callable[[], bool] = lambda: True,
    target: FuzzTarget = _DEFAULT_TARGET,
) -> Scenario:
    """Return the smallest scenario found that fails like `scenario` and can be loaded again from its YAML."""
    original_errors = get_error_keys(target.run_example(scenario))
    reproduces_failure = partial(is_failure_reproduced, target.run_example, guarantee, original_errors)
    if target.app_file:
        return shrink_app_scenario(scenario, target, reproduces_failure, should_continue)
    return shrink_scenario(scenario, reproduces_failure, should_continue)


def is_failure_reproduced(
    run: Callable[[Scenario], Result], guarantee: str, original_errors: set[str], candidate: Scenario
) -> bool:
    """Return whether `candidate` violates `guarantee` with no new error, and can be loaded again from its YAML."""
    try:
        result = run(candidate)
        failures = sorted((*result.errors, *result.failed_expectations), key=attrgetter("t"))
        # An error may cause later ones, so only the first must be an original error.
        checked_failures = failures[:1] if guarantee == ERROR else failures
        return (
            guarantee in get_violated_guarantees(result)
            and original_errors.issuperset(map(_get_error_key, checked_failures))
            and bool(parse_scenario(dump_scenario(candidate).encode(), ""))
        )
    except ScenarioError:  # The candidate refers to a node, label or setting that was removed.
        return False


def get_error_keys(result: Result) -> set[str]:
    return set(map(_get_error_key, (*result.errors, *result.failed_expectations)))


def _get_error_key(failure: Failure) -> str:
    """Return the line of user code that raised the error, or else the start of its message.

    Removing steps can make other steps fail, and such a new error must not count as the original failure.
    """
    if failure.cause and (location := format_location(get_user_frames(failure.cause))):
        return f"{location}{type(failure.cause)}"
    return failure.message[:40]
