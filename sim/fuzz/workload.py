"""Mixes the steps of the user's `workload_strategy` into a generated scenario."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from hypothesis import strategies as st
from hypothesis.errors import HypothesisException, InvalidArgument
from msgspec.structs import replace as replace_fields

from feedmesh.actors.host.user_traceback import format_location, get_user_frames
from feedmesh.actors.settings import Seconds
from feedmesh.sim.fuzz.faults import FAULTS, draw_episode
from feedmesh.sim.fuzz.generator import StepGenerator
from feedmesh.sim.scenario import Scenario, ScenarioError, load_scenario, steps
from feedmesh.sim.scenario.steps import Step

type WorkloadStrategy = st.SearchStrategy[Mapping[str, Any]]

APP_NODES = ("a", "b", "c")
# The default ring, and two that a generated burst overflows.
_RING_SETTINGS: tuple[dict[str, Any], ...] = ({}, {"ringSize": 20}, {"ringSize": 5})
# The delay after a workload step: none, less than a round trip, or enough for an app's timer to expire.
_DELAYS_S = (0, 0.002, 0.1, 1, 3, 5, 8, 15, 15, 40)
# These delay events, which is what apps most often fail to handle.
_DELAYING_FAULTS = ("cut", "partition", "pause")
_EXAMPLE = 'st.just({"publish": {"node": "a", "kind": "vote"}})'


def build_app_meshes(agent_ids: Collection[str] = ()) -> list[Scenario]:
    """Return the base scenarios for an app that has none: three feedmesh nodes that follow each other."""
    agents: dict[str, Any] = {"agents": {agent_id: {} for agent_id in agent_ids}} if agent_ids else {}
    return [
        load_scenario({"nodes": APP_NODES, "defaults": {"events": {"history": True} | ring} | agents})
        for ring in _RING_SETTINGS
    ]


def parse_workload(strategy: WorkloadStrategy, nodes: Collection[str]) -> st.SearchStrategy[Step]:
    """Return a strategy of the `Step`s that the dicts of `strategy` describe. Raises `ScenarioError`."""
    if not isinstance(strategy, st.SearchStrategy):
        raise ScenarioError(
            f"`workload_strategy` must be a hypothesis strategy of one step, such as {_EXAMPLE}, "
            f"got {strategy!r:.60}" + (": call it, to get its strategy" if callable(strategy) else "")
        )

    parsed_steps: dict[str, Step] = {}  # by `repr`, because validation takes longer than a draw

    def parse_step(value: object) -> Step:
        prefix = f"workload_strategy produced {value!r:.200}"
        if not isinstance(value, Mapping):
            raise ScenarioError(f"{prefix}; it must produce one step as a dict, as {_EXAMPLE} does")
        try:
            [step] = load_scenario({"nodes": list(nodes), "steps": [value]}).steps
        except ScenarioError as error:
            raise ScenarioError(f"{prefix}: {str(error).removeprefix('scenario: ')}") from None
        if isinstance(step, steps.Expect):
            raise ScenarioError(f"{prefix}; an `expect` can fail under any fault, so use `check_result`")
        return replace_fields(step, label=None)  # a second draw would repeat the label

    @st.composite
    def draw_step(draw: st.DrawFn) -> Step:
        try:
            value = draw(strategy)
        except HypothesisException as error:
            if not isinstance(error, InvalidArgument):
                raise  # such as a failed `assume`, which hypothesis handles
            raise ScenarioError(f"workload_strategy is invalid: {error}") from None
        except Exception as error:
            location = format_location(get_user_frames(error))
            raise ScenarioError(f"{location}workload_strategy raised {error!r}") from error
        if (key := repr(value)) not in parsed_steps:
            parsed_steps[key] = parse_step(value)
        return parsed_steps[key]

    return draw_step()


def draw_workload_episode(generator: StepGenerator, draw_step: Callable[[], Step]) -> list[Step]:
    """Draw an episode in which the workload runs before, during and after a fault."""

    def draw_workload(*counts: int) -> list[Step]:
        step_list = []
        for _ in range(generator.draw_choice(*counts)):
            step_list.append(draw_step())
            if delay_s := generator.draw_choice(*_DELAYS_S):
                step_list.append(steps.Wait(duration_s=Seconds(delay_s)))
        return step_list

    if not generator.config.faults or generator.draw_one_in(5):
        # The node's own episodes add other traffic, long outages and a second fault during recovery.
        episode_steps = draw_episode(generator)
        for _ in range(generator.draw_choice(1, 2, 4)):
            index = generator.draw_choice(*range(len(episode_steps) + 1))
            episode_steps[index:index] = draw_workload(1)
        return episode_steps
    delaying_kinds = [kind for kind in _DELAYING_FAULTS if kind in generator.config.allowed_faults]
    kinds = generator.draw_choice(generator.config.faults, delaying_kinds or generator.config.faults)
    fault = FAULTS[generator.draw_choice(*kinds)](generator, *generator.draw_link())
    return [
        *draw_workload(0, 1, 2),
        fault.begin,
        *draw_workload(1, 2, 3, 5, 8, 12),
        *([fault.end] if fault.end else []),
        *draw_workload(0, 1, 2, 3),
    ]
