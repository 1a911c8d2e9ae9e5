"""Finds out which optional features an external command has, by starting it once and calling their routes."""

from contextlib import suppress
from enum import StrEnum
from functools import cache

import trio

from feedmesh.actors.feed_sse import RESUMABLE_HEADER
from feedmesh.sim.real.signals import run_until_signal
from feedmesh.sim.real.world import open_world
from feedmesh.sim.scenario import NodeSpec, Scenario, ScenarioError
from feedmesh.sim.world.context import REQUEST_TIMEOUT_S, RunContext
from feedmesh.sim.world.interface import StepError
from feedmesh.transport import TransportError


class Feature(StrEnum):
    """An optional part of a node. The value is the route or the response header that shows it."""

    RESUME = RESUMABLE_HEADER
    PUBLISH = "/events/publish"
    TASKS = "/task"
    TRACES = "/traces"
    SUBSCRIPTIONS = "/agents/echo/events"
    HISTORY = "/events/history"
    CONSUMERS = "/consumers"
    AUDIT = "/api/events"


type Features = frozenset[Feature]

_ROUTE_PREFIXES = {feature: feature.value for feature in Feature} | {Feature.SUBSCRIPTIONS: "/agents/"}
_POST_BODIES = {
    Feature.PUBLISH: {"events": [{"kind": "status", "type": "status", "summary": "probe"}]},
    Feature.TASKS: {"agent": "echo", "message": "probe"},
}
_PROBE_SETTINGS = {"agents": {"echo": {"subscriptions": [{"kinds": ["*"]}]}}, "events": {"history": True}}


def find_route_feature(path: str) -> Feature | None:
    """Return the optional feature that serves `path`, if any."""
    if path == "/mesh/task":
        return Feature.TASKS
    return next((feature for feature, prefix in _ROUTE_PREFIXES.items() if path.startswith(prefix)), None)


def detect_features(scenario: Scenario) -> Features:
    """Return the features that every command in `scenario` has. Raises `ScenarioError` if one does not start."""
    commands = {spec.command for spec in scenario.nodes.values() if spec.command}
    return frozenset(Feature).intersection(*map(_probe_command, commands))


@cache
def _probe_command(command: tuple[str, ...]) -> Features:
    scenario = Scenario(
        name=" ".join(command), nodes={"probe": NodeSpec(settings=_PROBE_SETTINGS, command=command)}
    )

    async def main() -> Features | StepError:
        async with open_world(scenario, recording=False) as world, trio.open_nursery() as nursery:
            run = RunContext(scenario, world, nursery)
            try:
                await world.start_nodes(list(run.setups.values()))
                return frozenset([feature for feature in Feature if await _is_served(run, feature)])
            except StepError as error:
                return error

    if isinstance(features := run_until_signal(main), StepError):
        raise ScenarioError(f"`{scenario.name}`: {features}")
    return features


async def _is_served(run: RunContext, feature: Feature) -> bool:
    if feature is Feature.RESUME:
        return await _is_feed_resumable(run)
    settings, body = run.setups["probe"].settings, _POST_BODIES.get(feature)
    token = settings.audit.api_key if feature is Feature.AUDIT else settings.auth.token
    response = await run.send_request("probe", "probe", "POST" if body else "GET", feature, body, token)
    return response.status == 200


async def _is_feed_resumable(run: RunContext) -> bool:
    url = run.world.get_url("probe", "probe") + "/events?format=envelope"
    headers = {"authorization": f"Bearer {run.setups['probe'].settings.auth.token}"}
    with trio.move_on_after(REQUEST_TIMEOUT_S), suppress(TransportError):
        async with run.world.get_client("probe").request("GET", url, headers) as stream:
            return RESUMABLE_HEADER in stream.headers
    return False
