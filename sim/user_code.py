"""Validates the code that is passed to `simulate`, and assigns it to the nodes."""

from collections.abc import Mapping
from typing import Any

from feedmesh.actors.host.app_file import validate_functions
from feedmesh.actors.settings.document import Document
from feedmesh.sim.scenario import Scenario, ScenarioError
from feedmesh.sim.world.machine import UserCode


def assign_user_code(
    scenario: Scenario, *, app: Any, apps: Any, agents: Any, parts: Any, **checks: Any
) -> dict[str, UserCode]:
    """Return the code of each node. Raises `ScenarioError`, with an example of the right call."""
    first_node = next(iter(scenario.nodes))
    apps = {} if apps is None else apps
    if not isinstance(apps, Mapping):
        raise ScenarioError(
            f"`apps` must map node names to apps, got {apps!r:.60}. Write simulate(scenario, app=app) "
            f"to run one app on every node, or simulate(scenario, apps={{{first_node!r}: app}})"
        )
    if isinstance(app, Mapping):
        raise ScenarioError(
            f"`app` is one function for every node. Write simulate(scenario, apps={{{first_node!r}: app}}) "
            "to choose an app by node"
        )
    try:
        validate_functions(app=app, **checks)
    except TypeError as error:
        raise ScenarioError(str(error)) from None
    _check_node_names("apps", apps, scenario)
    for node, node_app in apps.items():
        _require_callable(node_app, f"apps: the app on `{node}`")
    agents_by_node = _group_agents_by_node({} if agents is None else agents, scenario)
    return {
        node: UserCode(agents_by_node.get(node, {}), apps.get(node, app), parts) for node in scenario.nodes
    }


def _group_agents_by_node(agents: Any, scenario: Scenario) -> Mapping[str, Any]:
    if not isinstance(agents, Mapping):
        raise ScenarioError(
            f"`agents` must map agent ids to functions, got {agents!r:.60}. "
            "Write simulate(scenario, agents={'coder': coder})"
        )
    if all(map(callable, agents.values())) and scenario.nodes.keys().isdisjoint(agents):
        return dict.fromkeys(scenario.nodes, agents)
    _check_node_names("agents", agents, scenario)
    for node, node_agents in agents.items():
        if not isinstance(node_agents, Mapping):
            raise ScenarioError(
                f"agents: the value for `{node}` must be a mapping from agent id to function, "
                f"as in {{{node!r}: {{'coder': coder}}}}"
            )
        for name, agent in node_agents.items():
            _require_callable(agent, f"agents: `{name}` on `{node}`")
    return agents


def _check_node_names(argument: str, by_node: Mapping[str, object], scenario: Scenario) -> None:
    for node in by_node:
        if node not in scenario.nodes:
            raise ScenarioError(
                str(Document(None, argument).make_unknown_name_error("node", str(node), scenario.nodes))
            )


def _require_callable(function: object, description: str) -> None:
    if not callable(function):
        raise ScenarioError(f"{description} must be an `async def` function, not {function!r:.60}")
