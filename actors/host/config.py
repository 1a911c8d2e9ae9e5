"""Loads `Settings` from a config file, the environment and the command line.

In increasing order of precedence: the defaults, `MESH_TOKEN` and `API_KEY`, the file, the command line.
"""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from feedmesh.actors.host.dotenv_file import DotenvVariables
from feedmesh.actors.host.file_reader import read_settings_file
from feedmesh.actors.host.workspace import assign_workspaces, convert_to_directory_name
from feedmesh.actors.settings import Settings, SettingsError
from feedmesh.actors.settings.agentx import (
    AGENTX_FILE,
    apply_agentx_local_permissions,
    convert_agentx_document,
)
from feedmesh.actors.settings.document import (
    Document,
    DocumentError,
    build_document,
    convert,
    read_document,
)
from feedmesh.actors.settings.types import Tls
from feedmesh.actors.settings.validation import build_settings
from feedmesh.actors.settings.variables import expand_variables

CONFIG_FILES = ("feedmesh.yaml", "feedmesh.yml", "feedmesh.json", AGENTX_FILE)

_DEFAULT_CONFIG = {"node": {"defaultAgent": "echo"}, "agents": {"echo": {"builtin": "echo"}}}
_SECRET_VARIABLES = {"MESH_TOKEN": ("auth", "token"), "API_KEY": ("audit", "apiKey")}
_COMMAND_LINE = "the command line"

ConfigSource = str | os.PathLike[str] | Mapping[str, Any] | None


@dataclass(frozen=True, slots=True)
class Overrides:
    """Command-line values, which take precedence over the config file."""

    name: str | None = None
    bind: str | None = None
    data_dir: str | None = None
    peers: Sequence[tuple[str, str]] = ()  # name and URL


def find_config() -> Path | None:
    """Return the first of `CONFIG_FILES` that exists in the working directory, or `None`."""
    return next((path for path in map(Path, CONFIG_FILES) if os.path.lexists(path)), None)


class Config:
    """Loads a node's settings. The source is resolved once, so a reload reads the same file."""

    pipe_timeout_s: float | None = None  # how long to wait for a file that is a pipe

    def __init__(
        self,
        source: ConfigSource = None,
        overrides: Overrides | None = None,
        other_agents: Collection[str] = (),
    ) -> None:
        source = find_config() if source is None else source
        self._source = Path(source) if isinstance(source, str | os.PathLike) else source
        self._overrides = overrides or Overrides()
        self._other_agents = other_agents
        self._initial_directory = Path.cwd()
        # Paths in a file are relative to the file.
        self._base_directory = self._initial_directory / (
            self._source.parent if isinstance(self._source, Path) else ""
        )

    def load(self, log: Callable[[str], None] = lambda line: None) -> Settings:
        """Return the settings, with every path absolute and `node.data_dir` set. Raises `SettingsError`."""
        try:
            variables = self._read_variables()
            source_document = self._read_document(variables, log)
            # Check these sections first, because merging would silently replace one that is not a mapping.
            for name, section in convert(source_document, dict[str, Document]).items():
                if name in ("node", "mesh", "auth", "audit"):
                    convert(section, dict[str, Document] | None)
            document = _apply_secret_variables(source_document, variables, log)
            settings = build_settings(self._apply_overrides(document), self._other_agents)
            history = document.get("events", "history")
            if history is None or (history.value is None and history.text):  # absent or `null`
                settings = replace(settings, events=replace(settings.events, history=True))
            settings = _resolve_node_paths(settings, self._base_directory)
            if isinstance(self._source, Path):
                settings = assign_workspaces(settings, document, has_dotenv=variables is not os.environ)
                if self._source.name == AGENTX_FILE:
                    settings = apply_agentx_local_permissions(settings)
        except DocumentError as error:
            raise SettingsError(str(error)) from None
        agents = {
            agent_id: replace(agent, workspace=_resolve_path(self._base_directory, agent.workspace or ""))
            for agent_id, agent in settings.agents.items()
        }
        return replace(settings, agents=agents)

    def _read_variables(self) -> Mapping[str, str]:
        path = self._base_directory / ".env"
        if isinstance(self._source, Mapping) or not os.path.lexists(path):
            return os.environ
        return DotenvVariables(read_settings_file(path, str(path), self.pipe_timeout_s), str(path))

    def _read_document(self, variables: Mapping[str, str], log: Callable[[str], None]) -> Document:
        if self._source is None:
            return build_document({} if self._other_agents else _DEFAULT_CONFIG, "the defaults")
        if isinstance(self._source, Mapping):
            return expand_variables(build_document(self._source, "config"), variables)
        name = str(self._source)
        document = read_document(
            read_settings_file(self._initial_directory / name, name, self.pipe_timeout_s), name
        )
        if document.value is None:  # possibly truncated mid-save; a reload must not drop all peers and tokens
            raise document.make_error("the file is empty")
        if self._source.name == AGENTX_FILE:
            return convert_agentx_document(document, variables, log)
        return expand_variables(document, variables)

    def _apply_overrides(self, document: Document) -> Document:
        overrides = self._overrides
        data_dir = overrides.data_dir and str(self._initial_directory / overrides.data_dir)
        node = {"name": overrides.name, "bind": overrides.bind, "dataDir": data_dir}
        override = build_document({"node": {k: v for k, v in node.items() if v is not None}}, _COMMAND_LINE)
        if overrides.peers:
            override = override.merge_with(_merge_peers(document, overrides.peers))
        return document.merge_with(override)


def _merge_peers(document: Document, peer_overrides: Sequence[tuple[str, str]]) -> Document:
    """Return a `mesh` section with the peers of `document` and those of `peer_overrides`.

    A peer that is in both gets its URL from `peer_overrides`.
    """
    configured_peers = document.get("mesh", "peers")
    peers = convert(configured_peers, list[Document]) if configured_peers else []
    index_by_name = {peer.get_nearest("name").text: index for index, peer in enumerate(peers)}
    for name, url in peer_overrides:
        peer = build_document({"name": name, "url": url}, f"--peer {name}")
        if name in index_by_name:
            peers[index_by_name[name]] = peers[index_by_name[name]].merge_with(peer)
        else:
            peers.append(peer)
    return build_document({"mesh": {"enabled": True, "peers": peers}}, _COMMAND_LINE)


def _apply_secret_variables(
    document: Document, variables: Mapping[str, str], log: Callable[[str], None]
) -> Document:
    for name, (section, key) in _SECRET_VARIABLES.items():
        configured = document.get(section, key)
        if name not in variables or (configured and convert(configured, str | None) is not None):
            continue
        if variables[name] == "":
            log(f"warning: the variable {name} is empty, so it is not used")
        else:
            document = document.merge_with(
                build_document({section: {key: variables[name]}}, f"the variable {name}")
            )
    return document


def _resolve_path(base_directory: Path, path: str) -> str:
    return str(base_directory / os.path.expanduser(path))  # noqa: PTH111, as `Path` raises for an unknown user


def _resolve_node_paths(settings: Settings, base_directory: Path) -> Settings:
    resolve_path = partial(_resolve_path, base_directory)
    node, mesh = settings.node, settings.mesh
    return replace(
        settings,
        node=replace(
            node,
            data_dir=resolve_path(node.data_dir or f".feedmesh/{convert_to_directory_name(node.name)}"),
            tls=node.tls and Tls(cert=resolve_path(node.tls.cert), key=resolve_path(node.tls.key)),
        ),
        mesh=replace(mesh, ca=mesh.ca and resolve_path(mesh.ca)),
    )
