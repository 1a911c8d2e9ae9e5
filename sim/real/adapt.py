"""Adapts a scenario that was written for feedmesh in simulated time to an external command in real time."""

import math
from dataclasses import replace

from msgspec.structs import replace as replace_fields

from feedmesh.sim.scenario import Scenario, map_steps, steps, walk_steps

# Idleness cannot be detected in an external command, so with one the clock runs at a constant speed. At this
# speed the response timeout is one real second, which a loaded machine can still meet.
COMMAND_SPEED = 10
# In real seconds: the minimum for a proxy's `closeAfter` and for the interval of background publishing.
_MIN_INTERVAL_S = 0.1

# A scenario longer than this runs twice as fast, or it would take longer than all the others in parallel.
_LONG_SCENARIO_S = 600

STATUS, _ANNOUNCE = "status", "announce"


def compute_constant_speed(scenario: Scenario, duration_s: float = 0) -> float:
    """Return the clock speed, as a multiple of real time, for running `scenario` with a command node."""
    all_steps = [step for _, step in walk_steps(scenario.steps)]
    intervals_s = [step.close_after_s for step in all_steps if isinstance(step, steps.Proxy)]
    intervals_s += [step.every_s for step in all_steps if isinstance(step, steps.Publish) and step.background]
    max_speed = COMMAND_SPEED * (2 if duration_s > _LONG_SCENARIO_S else 1)
    return max(
        1, min([max_speed, *(interval_s / _MIN_INTERVAL_S for interval_s in intervals_s if interval_s)])
    )


def convert_status_to_announce(scenario: Scenario) -> Scenario:
    """Replace `status` with `announce` in all steps, for a command that can publish only announcements."""

    def transform_step(step: steps.Step) -> steps.Step:
        if isinstance(step, steps.Publish | steps.Expect):
            names = (name for name in ("kind", "type") if getattr(step, name) == STATUS)
            return replace_fields(step, **dict.fromkeys(names, _ANNOUNCE))
        if isinstance(step, steps.Request):
            return replace_fields(step, path=step.path.replace(f"kind={STATUS}", f"kind={_ANNOUNCE}"))
        return step

    return replace(scenario, steps=map_steps(scenario.steps, transform_step))


def extend_timeouts(scenario: Scenario, extra_s: float) -> Scenario:
    """Add `extra_s` to each `within`. A faster clock shortens timeouts but not processing time."""

    def transform_step(step: steps.Step) -> steps.Step:
        if isinstance(step, steps.Expect) and step.within_s is not None:
            return replace_fields(step, within_s=step.within_s + extra_s)
        return step

    return replace(scenario, steps=map_steps(scenario.steps, transform_step))


def scale_retry_after(scenario: Scenario, speed: float) -> Scenario:
    """Convert each `retry-after` header that a proxy sends to a command node to real seconds."""

    def transform_step(step: steps.Step) -> steps.Step:
        if not isinstance(step, steps.Proxy) or not step.headers:
            return step
        spec, value = scenario.nodes.get(step.from_), step.headers.get("retry-after", "")
        if not (spec and spec.command and value.isdecimal()):
            return step
        return replace_fields(
            step, headers={**step.headers, "retry-after": str(math.ceil(int(value) / speed))}
        )

    return replace(scenario, steps=map_steps(scenario.steps, transform_step))
