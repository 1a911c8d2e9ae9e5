"""Keeps a command agent from running by default in a directory that holds the node's secrets."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from feedmesh.actors.host.data_directory import translate_os_errors
from feedmesh.actors.settings import Settings
from feedmesh.actors.settings.document import Document
from feedmesh.actors.settings.permissions import iter_token_grants

_SECRET_VARIABLE_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD", re.IGNORECASE)


def assign_workspaces(settings: Settings, document: Document, *, has_dotenv: bool) -> Settings:
    """Handle the command agents that have no `workspace`, if the config's directory holds a secret.

    Raise `DocumentError` if it has a `.env`, which many programs load from their working directory.
    Otherwise give each such agent a private workspace under `node.data_dir`, which must be set.
    """
    secrets = {grant.token for grant in iter_token_grants(settings)} | {settings.audit.api_key or ""}
    for agent in settings.agents.values():
        secrets |= {value for name, value in agent.env.items() if _SECRET_VARIABLE_NAME.search(name)}
    secrets -= {"", *os.environ.values()}
    agents = dict(settings.agents)
    for agent_id, agent in settings.agents.items():
        if secrets and agent.command and not agent.workspace:
            if has_dotenv:
                raise document.get_nearest("agents", agent_id).make_error(
                    "set `workspace`: the default is the config's directory, where the config file or .env "
                    "holds a token or a key. `workspace: .` runs the command there regardless"
                )
            agents[agent_id] = replace(agent, workspace=str(_get_private_workspace(settings, agent_id)))
    return replace(settings, agents=agents)


def create_private_workspaces(settings: Settings, log: Callable[[str], None]) -> None:
    for agent_id, agent in settings.agents.items():
        if agent.workspace == str(directory := _get_private_workspace(settings, agent_id)):
            with translate_os_errors(directory):
                directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            log(
                f"warning: agent {agent_id} runs in {directory}, because the config file holds a token or a "
                "key: set its `workspace` to run it elsewhere"
            )


def _get_private_workspace(settings: Settings, agent_id: str) -> Path:
    return Path(settings.node.data_dir or "", "workspaces", convert_to_directory_name(agent_id))


def convert_to_directory_name(name: str) -> str:
    return re.sub(r"^\.|/", "_", name)  # prevents path traversal
