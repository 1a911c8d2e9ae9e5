"""`feedmesh config`: validate a config file without starting a node."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import click

from feedmesh.actors.host.app_file import AppFile
from feedmesh.actors.host.config import CONFIG_FILES, Config, find_config
from feedmesh.actors.settings import Settings, SettingsError
from feedmesh.cli.options import app_option, config_option
from feedmesh.cli.output import InvalidInputError, json_option, print_diagnostic, print_json, print_text
from feedmesh.transport import TransportError
from feedmesh.transport.http.tls import create_client_context, create_server_context


@click.group()
def command() -> None:
    """Validate a config file."""


@command.command("check")
@click.argument("file", required=False)
@config_option
@app_option
@json_option
def check_config(file: str | None, config: str | None, app_file: AppFile | None, as_json: bool) -> None:
    """Validate FILE, with its .env and certificates, as `feedmesh serve` would. Nothing is started or written."""
    if file and config:
        raise InvalidInputError("pass either FILE or --config, not both")
    path = file or config or find_config()
    warnings: list[str] = []
    try:
        if path is None:
            raise SettingsError(f"the working directory has none of {', '.join(CONFIG_FILES)}: pass FILE")
        settings = Config(path, other_agents=list(app_file.agents) if app_file else ()).load(warnings.append)
        if settings.node.tls:
            create_server_context(settings.node.tls.cert, settings.node.tls.key)
        if settings.mesh.ca:
            create_client_context(settings.mesh.ca)
    except (SettingsError, TransportError) as error:
        if as_json:
            print_json({"ok": False, "error": str(error)})
        raise InvalidInputError(error) from None
    warnings += _find_agent_warnings(settings)
    if as_json:
        print_json({"ok": True, "file": str(path), "node": settings.node.name, "warnings": warnings})
        return
    for warning in warnings:
        print_diagnostic(warning)
    print_text(f"{path} is a valid config for node {settings.node.name}")


def _find_agent_warnings(settings: Settings) -> Iterator[str]:
    """These do not stop a node, but fail each task of the agent."""
    for agent_id, agent in settings.agents.items():
        if not agent.command:
            continue
        workspace, program = Path(agent.workspace or ""), agent.command[0]
        if not workspace.is_dir() and not workspace.is_relative_to(settings.node.data_dir or ""):
            yield f"warning: the workspace of agent {agent_id} is not a directory: {workspace}"
        elif not shutil.which(
            workspace / program if os.sep in program else program, path=agent.env.get("PATH")
        ):
            yield f"warning: the program of agent {agent_id} is missing or not executable: {program}"
