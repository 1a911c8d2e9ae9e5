"""Tests of where a config's secrets may go: to which URLs, and into which agent's working directory."""

import json
from pathlib import Path

import pytest

from feedmesh.actors.host.config import Config
from feedmesh.actors.host.workspace import create_private_workspaces
from feedmesh.actors.settings import SettingsError
from feedmesh.actors.settings.permissions import get_local_permissions
from feedmesh.discovery import resolve_node_address

pytestmark = pytest.mark.usefixtures("empty_directory")


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        (None, "ours"),
        ("localhost:5000/", "ours"),
        ("http://127.0.0.1:5001", None),
        ("https://B.example:443/mesh", "theirs"),
        ("http://b.example/mesh", None),
        ("https://b.example/other", None),
        ("http://c.example", "ours"),
    ],
)
def test_config_token_is_used_only_for_urls_that_config_names(url, expected):
    peers = [
        {"name": "b", "url": "https://b.example/mesh/", "token": "theirs"},
        {"name": "c", "url": "http://c.example"},
    ]
    config = {"node": {"bind": "0.0.0.0:5000"}, "auth": {"token": "ours"}, "mesh": {"peers": peers}}
    Path("feedmesh.json").write_text(json.dumps(config))
    assert resolve_node_address(url, None, None).token == expected


@pytest.mark.parametrize(
    ("config", "dotenv"),
    [("", "MESH_TOKEN=secret"), ("auth: {token: secret}", ""), ("audit: {apiKey: '${KEY}'}", "KEY=secret")],
)
def test_command_agent_needs_workspace_if_config_directory_holds_secret(config, dotenv):
    Path(".env").write_text(dotenv)
    Path("feedmesh.yaml").write_text(f"{config}\nagents: {{x: {{command: [cat]}}}}")
    with pytest.raises(SettingsError, match="set `workspace`"):
        Config().load()
    Path("feedmesh.yaml").write_text(f"{config}\nagents: {{x: {{command: [cat], workspace: .}}}}")
    assert Path(Config().load().agents["x"].workspace) == Path.cwd()


def test_command_agent_gets_private_workspace_if_only_config_file_holds_secret():
    Path("feedmesh.yaml").write_text(
        "node: {dataDir: d}\nauth: {token: secret}\nagents: {x: {command: [cat]}}"
    )
    settings, log_lines = Config().load(), []
    create_private_workspaces(settings, log_lines.append)
    assert Path(settings.agents["x"].workspace).samefile("d/workspaces/x")
    assert "set its `workspace`" in log_lines[0]


def test_command_agent_needs_no_workspace_if_secret_is_in_environment(monkeypatch):
    monkeypatch.setenv("MESH_TOKEN", "secret")
    Path("feedmesh.yaml").write_text("agents: {x: {command: [cat]}}")
    assert Config().load().auth.token == "secret"


def test_agentx_config_allows_local_execute_but_not_admin():
    Path(".env").write_text("MESH_TOKEN=secret")
    Path("agentx.json").write_text("{}")
    assert get_local_permissions(Config().load()) == {"read", "publish", "execute"}
