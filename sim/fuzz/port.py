"""Generates and runs examples for another implementation, on real processes.

A real run takes seconds where a simulated one takes milliseconds. The examples are therefore short, and half of
them make a follower miss about as many events as its peer retains, where the gap rule decides.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from feedmesh.actors.settings import Seconds
from feedmesh.sim.fuzz.faults import FAULTS, draw_episode
from feedmesh.sim.fuzz.generator import DrawIndex, FuzzConfig, StepGenerator, draw_choice
from feedmesh.sim.fuzz.preconditions import enforce_preconditions
from feedmesh.sim.fuzz.restoration import build_initial_settings
from feedmesh.sim.real.adapt import COMMAND_SPEED, compute_constant_speed
from feedmesh.sim.real.features import Features, detect_features
from feedmesh.sim.real.plan import apply_subject_file, estimate_duration_s, find_unsupported_reason
from feedmesh.sim.real.run import run_attempt, run_until_conclusive
from feedmesh.sim.result import Result
from feedmesh.sim.scenario import NodeSpec, Scenario, ScenarioError, steps
from feedmesh.sim.scenario.steps import Step

# The simulator cannot reach a port's clock or disk, and a port has one version.
PORT_FAULTS = tuple(kind for kind in FAULTS if kind not in ("skew", "diskFault", "upgrade"))
_TRAFFIC = ("publish", "publish", "skipped_publish", "background_publish", "announce", "recent_request")
# Below 5, a port's first events may be evicted before the runner has read them.
_RING_SIZES = (5, 8, 12)
# These shorten the guarantees' deadline from 60 s to 24 s. `answerTimeout` must stay above the allowed lag.
_DEFAULTS = {"mesh": {"feed": {"heartbeat": 4, "idleTimeout": 12, "backoffMax": 4, "oldPeerRetry": 30}}}
_MAX_DURATION_S = 100
# At least one draw in ten is supported, unless the subject file's settings rule out all of them.
_MAX_DRAW_COUNT = 500


@dataclass(frozen=True, slots=True)
class Port:
    """The implementation that a subject file describes. Its examples have `feedmesh` nodes in its place."""

    path: Path
    features: Features

    @classmethod
    def load(cls, path: Path) -> Self:
        """Start the command once, to detect its features. Raises `ScenarioError`."""
        return cls(path, detect_features(apply_subject_file(Scenario(nodes={"a": NodeSpec()}), path)))

    def run_until_conclusive(self, scenario: Scenario) -> Result:
        return run_until_conclusive(apply_subject_file(scenario, self.path), self.features)

    def run_once(self, scenario: Scenario) -> Result:
        scenario = apply_subject_file(scenario, self.path)
        return run_attempt(scenario, self.features, compute_constant_speed(scenario))

    def generate_example(self, draw: DrawIndex, faults: tuple[str, ...] | None) -> Scenario:
        """Draw a short scenario that needs only the port's features. Raises `ScenarioError`."""
        for _ in range(_MAX_DRAW_COUNT):
            scenario = _draw_scenario(draw, faults or PORT_FAULTS)
            adapted = apply_subject_file(scenario, self.path)
            reason = find_unsupported_reason(adapted, allow_commands=True, features=self.features)
            if (
                not reason
                and compute_constant_speed(scenario) == COMMAND_SPEED
                and estimate_duration_s(scenario) <= _MAX_DURATION_S
            ):
                return scenario
        raise ScenarioError(f"{self.path}: no generated scenario can run: {reason or 'each is too long'}")


def _draw_scenario(draw: DrawIndex, faults: tuple[str, ...]) -> Scenario:
    nodes = {
        name: NodeSpec(settings={"events": {"ringSize": draw_choice(draw, _RING_SIZES)}})
        for name in "abc"[: draw_choice(draw, (2, 2, 2, 3))]
    }
    if draw(5) == 4:
        nodes["b"] = replace(nodes["b"], version="agentx-0.55")
    scenario = Scenario(name="Fuzzed", seed=1 + draw(99), defaults=_DEFAULTS, nodes=nodes)
    settings = build_initial_settings(scenario)
    generator = StepGenerator(draw, FuzzConfig(settings, (), faults, _TRAFFIC, allowed_faults=faults))
    outage_faults = [kind for kind in ("cut", "stop") if kind in faults]
    if outage_faults and draw(2):
        step_list = _draw_boundary_episode(generator, draw_choice(draw, outage_faults))
    else:
        step_list = draw_episode(generator)
    return replace(scenario, steps=tuple(enforce_preconditions(scenario, settings, step_list)))


def _draw_boundary_episode(generator: StepGenerator, fault_kind: str) -> list[Step]:
    """Draw an outage in which the peer publishes its ring size in events, or one more or fewer."""
    follower, peer = generator.draw_link()
    ring_size = generator.config.settings[peer].events.ring_size
    return [
        steps.Publish(node=peer, count=generator.draw_choice(1, 2, ring_size)),
        steps.Wait(duration_s=Seconds(5)),
        steps.Cut(from_=follower, to=peer, mode="reset")
        if fault_kind == "cut"
        else steps.Stop(node=follower),
        steps.Publish(node=peer, count=ring_size + generator.draw_choice(0, 1, -1)),
    ]
