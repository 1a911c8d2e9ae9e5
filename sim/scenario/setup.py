"""Builds the settings that a node boots with from its description in a scenario."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Annotated

from msgspec import Meta, field
from msgspec.structs import replace as replace_fields

from feedmesh.actors.settings import Seconds, Settings
from feedmesh.actors.settings.document import Document, build_document, convert
from feedmesh.actors.settings.document.converter import get_fields
from feedmesh.actors.settings.permissions import ALL_PERMISSIONS
from feedmesh.actors.settings.types import AgentSettings, Name, Section
from feedmesh.actors.settings.validation import build_settings
from feedmesh.sim.scenario.steps import Version
from feedmesh.sim.scenario.types import FEEDMESH, Scenario
from feedmesh.sim.trace import PRIVATE_MARKER
from feedmesh.sim.trace.records import CONSUMER_KIND, ConsumerScript

# Enough `task:step` events to evict every other event from a ring of any typical size.
MAX_SCRIPTED_STEPS = 100_000

_BASE_SETTINGS = build_document(
    {
        "auth": {"token": f"{PRIVATE_MARKER}-token", "localPermissions": sorted(ALL_PERMISSIONS)},
        "audit": {"apiKey": f"{PRIVATE_MARKER}-key"},
    },
    "scenario",
)

# Takes a source node and a target node, and returns the URL at which the source reaches the target.
UrlResolver = Callable[[str, str], str]


class AgentScript(Section, frozen=True):
    """The behaviour of a stub agent on every task: its duration, its step count, and whether it fails."""

    takes_s: Seconds = field(default=Seconds(1), name="takes")
    steps: Annotated[int, Meta(ge=0, le=MAX_SCRIPTED_STEPS)] = 0
    fails: bool = False


@dataclass(frozen=True)
class NodeSetup:
    """Everything that is needed to boot one node."""

    node: str  # its name in the scenario, which `settings.node.name` may differ from
    version: Version
    command: tuple[str, ...] | None
    settings: Settings
    scripts: Mapping[str, AgentScript]
    document: Document  # the source of `settings` and `scripts`

    @property
    def consumers(self) -> dict[str, ConsumerScript]:
        """The consumers that start with the node. AgentX has none."""
        return _parse_consumers(self.document, self.settings) if self.version == FEEDMESH else {}

    def apply_change(self, change: Document, scenario: Scenario, resolve_url: UrlResolver) -> NodeSetup:
        """Return a copy with `change` merged into the settings. Raises `DocumentError`."""
        document = self.document
        if change.get("mesh", "peers"):
            document = document.drop_keys("peers")
        document = document.merge_with(change)
        settings, scripts = _resolve_settings(self.node, document, scenario, resolve_url)
        return replace(self, settings=settings, scripts=scripts, document=document)


def get_placeholder_url(_source: str, _target: str) -> str:
    """A `UrlResolver` for settings that are only inspected, never run."""
    return "http://peer.invalid"


def build_initial_setup(
    scenario: Scenario, node: str, resolve_url: UrlResolver, document: Document | None = None
) -> NodeSetup:
    """Build the setup for the first boot of `node`. Raises `DocumentError` if its settings are invalid.

    Pass the node's settings as parsed from a file in `document` to get line numbers in the error.
    """
    spec = scenario.nodes[node]
    if document is None:
        peers = {} if spec.peers is None else {"peers": spec.peers}
        node_document = build_document({**spec.settings, **peers}, node)
        document = build_document(scenario.defaults, "defaults").merge_with(node_document)
    document = _BASE_SETTINGS.merge_with(document)
    return NodeSetup(
        node, spec.version, spec.command, *_resolve_settings(node, document, scenario, resolve_url), document
    )


def _resolve_settings(
    node: str, document: Document, scenario: Scenario, resolve_url: UrlResolver
) -> tuple[Settings, dict[str, AgentScript]]:
    _check_keys(document, Settings, "version", "peers", "command", "consumers")
    scripts = {}
    agents = {}
    for name, agent in document.entries.get("agents", _EMPTY_DOCUMENT).entries.items():
        if agent.value is False:  # A merge cannot remove a key, so this value removes the agent.
            continue
        if command := agent.get("command"):
            raise command.make_error(
                "`command` is not allowed, because a scenario's agents are scripted: use `takes`, `steps` or `fails`"
            )
        _check_keys(agent, AgentSettings, *get_fields(AgentScript))
        agents[name] = agent.drop_keys(*get_fields(AgentScript))
        if not agent.get("builtin"):
            scripts[name] = convert(agent.drop_keys(*get_fields(AgentSettings)), AgentScript)
    config = document.drop_keys("peers", "consumers")
    if document.entries.get("agents", _EMPTY_DOCUMENT).entries:
        config = config.drop_keys("agents").merge_with(_wrap_entries(agents=_wrap_entries(**agents)))
    peers = replace_fields(_EMPTY_DOCUMENT, value=_resolve_peers(node, document, scenario, resolve_url))
    completed = _wrap_entries(node=build_document({"name": node}, node), mesh=_EMPTY_DOCUMENT).merge_with(
        config
    )
    if isinstance(completed.get_nearest("mesh").value, dict):
        completed = completed.merge_with(_wrap_entries(mesh=_wrap_entries(peers=peers)))
    settings = build_settings(completed)
    _parse_consumers(document, settings)
    return settings, scripts


def _parse_consumers(document: Document, settings: Settings) -> dict[str, ConsumerScript]:
    if not (section := document.get("consumers")):
        return {}
    consumers = convert(section, dict[Name, ConsumerScript])
    if consumers and not settings.events.history_limits:
        raise section.make_error("a consumer needs `events: {history: true}`")
    if any(script.kind == CONSUMER_KIND for script in consumers.values()):
        raise section.make_error(f"a consumer cannot read the kind `{CONSUMER_KIND}`, which it publishes")
    return consumers


def _resolve_peers(
    node: str, document: Document, scenario: Scenario, resolve_url: UrlResolver
) -> list[Document]:
    """Build the `mesh.peers` entries of `node`, with their URLs.

    The names come from `peers`, else from `mesh.peers`, else they are all the other nodes. `mesh.peers` can
    also set a token for each peer.
    """
    listed = {}
    if entries := document.get("mesh", "peers"):
        for entry in convert(entries, list[Document]):
            if entry.entries and not entry.get("name"):
                raise entry.make_error("`name` is missing")
            listed[_parse_peer_name(entry.get_nearest("name"), node, scenario)] = entry
    if peer_names := document.get("peers"):
        names = [_parse_peer_name(name, node, scenario) for name in convert(peer_names, list[Document])]
    else:
        names = list(listed) if entries else [name for name in scenario.nodes if name != node]
    return [
        listed.get(name, _EMPTY_DOCUMENT).merge_with(
            build_document({"name": name, "url": resolve_url(node, name)}, node)
        )
        for name in dict.fromkeys(names)
    ]


def _parse_peer_name(document: Document, node: str, scenario: Scenario) -> str:
    name: str = convert(document, Name)
    if name not in scenario.nodes:
        raise document.make_unknown_name_error("node", name, scenario.nodes)
    if name == node:
        raise document.make_error(f"`{node}` cannot follow itself")
    return name


def _check_keys(document: Document, section: type[Section], *extra_keys: str) -> None:
    """Reject unknown keys here, so that the error can also suggest the scenario-only `extra_keys`."""
    for key in document.entries:
        if key not in get_fields(section) and key not in extra_keys:
            raise document.make_unknown_key_error(key, [*get_fields(section), *extra_keys])


def _wrap_entries(**entries: Document) -> Document:
    return Document(entries, "scenario")


_EMPTY_DOCUMENT = _wrap_entries()
