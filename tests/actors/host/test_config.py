"""Tests of `Config`: file discovery, precedence, variables, error messages and `agentx.json`."""

import json
import os
from pathlib import Path

import pytest

from feedmesh.actors.host.config import Config, Overrides
from feedmesh.actors.settings import Peer, SettingsError

SECRET = "hunter2"


@pytest.fixture(autouse=True)
def _isolate_directory_and_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("MESH_TOKEN", "API_KEY", "B_TOKEN"):
        monkeypatch.delenv(name, raising=False)


def load_config(text, file="feedmesh.yaml", log=lambda line: None, **overrides):
    Path(file).parent.mkdir(exist_ok=True)
    Path(file).write_text(text)
    return Config(file, Overrides(**overrides)).load(log)


def test_default_config_has_echo_agent_and_data_directory(tmp_path):
    settings = Config().load()
    assert (settings.node.default_agent, settings.agents["echo"].builtin) == ("echo", "echo")
    assert settings.node.data_dir == str(tmp_path / ".feedmesh/feedmesh")
    assert settings.auth.token is None


def test_config_files_are_searched_in_priority_order():
    for name in ("agentx.json", "feedmesh.json", "feedmesh.yaml"):
        Path(name).write_text(json.dumps({"node": {"name": name}}))
        assert Config().load().node.name == name


def test_reload_does_not_fall_back_to_defaults_when_file_is_deleted():
    Path("feedmesh.yaml").write_text("auth: {trustLoopback: false}")
    config = Config()
    Path("feedmesh.yaml").unlink()
    with pytest.raises(SettingsError, match=r"cannot read feedmesh\.yaml: No such file"):
        config.load()


def test_file_paths_are_relative_to_file_and_command_line_paths_to_working_directory(tmp_path):
    text = "node: {dataDir: d, tls: {cert: c, key: /k}}\nmesh: {ca: ca}\nagents: {x: , y: {workspace: w}}"
    settings = load_config(text, "etc/a.yaml")
    etc = tmp_path / "etc"
    paths = settings.node.data_dir, settings.node.tls.cert, settings.node.tls.key, settings.mesh.ca
    assert list(map(Path, paths)) == [etc / "d", etc / "c", Path("/k"), etc / "ca"]
    assert [Path(agent.workspace) for agent in settings.agents.values()] == [etc, etc / "w"]
    assert load_config(text, "etc/a.yaml", data_dir="here").node.data_dir == str(tmp_path / "here")


@pytest.mark.parametrize("name", ["..", "../x", "/etc"])
def test_node_name_cannot_escape_default_data_directory(name, tmp_path):
    assert Path(load_config("{}", name=name).node.data_dir).resolve().parent == tmp_path / ".feedmesh"


def test_command_line_overrides_file_and_adds_peers():
    text = "node: {name: a}\nmesh: {enabled: false, peers: [{name: b, url: 'http://old', token: t}]}"
    Path("feedmesh.yaml").write_text(text)
    settings = Config(None, Overrides(name="z", peers=[("b", "http://new"), ("c", "http://c")])).load()
    assert (settings.node.name, settings.mesh.enabled) == ("z", True)
    assert settings.mesh.peers == (
        Peer(name="b", url="http://new", token="t"),
        Peer(name="c", url="http://c"),
    )


def test_invalid_option_error_names_the_command_line():
    with pytest.raises(SettingsError, match=r"^the command line: node\.bind: write HOST:PORT"):
        load_config("node: {name: a}", bind="18800")
    with pytest.raises(SettingsError, match=r"^--peer b: url: write a URL"):
        load_config("{}", peers=[("b", "localhost:18801")])


def test_variables_come_from_the_environment_and_then_from_the_env_file(monkeypatch):
    Path(".env").write_bytes(
        b"\xef\xbb\xbfMESH_TOKEN=file\r\nexport SIZE='7' # why\r\nB_TOKEN='a: [${b}'\r\n"
    )
    monkeypatch.setenv("MESH_TOKEN", "real")
    settings = load_config("""
        events:
          ringSize: ${SIZE}
        mesh: {peers: [{name: b, url: "http://b:${SIZE}", token: "${B_TOKEN}"}]}
        agents: {x: {command: [sh, -c, "echo $${HOME} $HOME"], env: {N: 1.10}, workspace: .}}
    """)
    assert (settings.auth.token, settings.events.ring_size) == ("real", 7)
    assert settings.mesh.peers == (Peer(name="b", url="http://b:7", token="a: [${b}"),)
    assert (settings.agents["x"].command[2], settings.agents["x"].env) == (
        "echo ${HOME} $HOME",
        {"N": "1.10"},
    )


def test_file_token_overrides_variable_and_empty_variable_is_ignored(monkeypatch):
    monkeypatch.setenv("MESH_TOKEN", "variable")
    monkeypatch.setenv("API_KEY", "")
    lines = []
    settings = load_config("auth: {token: 0123}", log=lines.append)
    assert (settings.auth.token, settings.audit.api_key) == ("0123", None)
    assert lines == ["warning: the variable API_KEY is empty, so it is not used"]


def test_null_token_or_api_key_falls_back_to_environment_variable(monkeypatch):
    monkeypatch.setenv("MESH_TOKEN", "token")
    monkeypatch.setenv("API_KEY", "key")
    settings = load_config("auth: {token: null}\naudit: null")
    assert (settings.auth.token, settings.audit.api_key) == ("token", "key")
    for invalid_text, message in ("auth: {token: }", "needs a value"), ("auth: mine", "expected a mapping"):
        with pytest.raises(SettingsError, match=message):
            load_config(invalid_text)


def make_peers_config(*entries):
    return json.dumps({"mesh": {"peers": [{"name": "b", "url": "http://b", **entry} for entry in entries]}})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nmseh: {}", "feedmesh.yaml:2: unknown key `mseh`; did you mean `mesh`?"),
        ("node: a", "feedmesh.yaml:1: node: expected a mapping"),
        ("", "feedmesh.yaml: the file is empty"),
        ("events:\n  ringSize:\xa05", "feedmesh.yaml:1: events: a no-break space"),
        ('{\n  // why\n  "node": {}}', "a comment starts with `#`"),
        ("just words", "feedmesh.yaml:1: expected a mapping"),
        ("auth:\n  token: ${B_TOKEN}", "feedmesh.yaml:2: auth.token: the variable B_TOKEN is not set"),
        ("auth:\n  token: ${A:-hunter2}", "write a variable as ${NAME}"),
        ("auth: {token: ${B_TOKEN}}", 'write "${NAME}"'),
        ("auth: {token: ''}", "auth.token: must not be empty"),
        ("auth: {token: }", "auth.token: needs a value"),
        ("audit: {apiKey: ' '}", "audit.apiKey: must not be empty"),
        ('auth: {token: "hunter2\\n"}', "sent in an HTTP header"),
        (make_peers_config({"token": "hunter2é"}), "mesh.peers[0].token: must be printable ASCII"),
        (make_peers_config({}, {}), "mesh.peers[1].name: two peers are named `b`"),
        (make_peers_config({"url": "b:18800"}), "write a URL"),
        (make_peers_config({"url": "http://b:99999"}), "write a URL"),
        (make_peers_config({"url": "http://me:hunter2@b"}), "specify the token separately"),
        (make_peers_config({"url": "http://b?token=hunter2"}), "specify the token separately"),
        (make_peers_config({"name": "a\nb"}), "without control characters"),
        ("node: {bind: 'h:70000'}", "write HOST:PORT"),
        ("events: {ringSize: 0}", "events.ringSize: expected a whole number >= 1"),
        ("events: {ringSize: 1000001}", "events.ringSize: expected a whole number <= 1000000"),
        ("mesh: {feed: {heartbeat: 0}}", "mesh.feed.heartbeat: must be at least 1ms"),
        ("mesh: {feed: {backoffMin: 1h}}", "must not be longer than `backoffMax`"),
        ("mesh: {feed: {skipTypes: ['a,b']}}", "without commas"),
        ("mesh: {feed: {skipTypes: ['a ']}}", "surrounding spaces"),
        ("agents: {x: {command: python x.py}}", "agents.x.command: expected a list"),
        (
            "agents: {x: {command: [a], builtin: echo}}",
            "agents.x: `command` and `builtin` are mutually exclusive",
        ),
        ("agents: {x: {env: {A=hunter2: b}}}", "write each variable as"),
        ("node: {defaultAgent: codr}\nagents: {coder: }", "unknown agent `codr`; did you mean `coder`?"),
        ("workflows: {w: {every: 0, steps: [{emit: x}]}}", "workflows.w.every: must be at least 1ms"),
        ("workflows: {w: {steps: [{agent: x, message: m}]}}", "steps[0].agent: unknown agent `x`"),
        ("workflows: {w: {steps: [{agent: x, peer: p, message: m}]}}", "steps[0].peer: unknown peer `p`"),
    ],
)
def test_settings_error_names_the_setting_and_omits_secrets(text, message):
    with pytest.raises(SettingsError) as raised:
        load_config(text)
    assert message in str(raised.value)
    assert SECRET not in str(raised.value)


def test_dict_config_can_reference_agents_defined_in_code():
    config = {
        "node": {"defaultAgent": "mine"},
        "workflows": {"w": {"steps": [{"agent": "mine", "message": 1}]}},
    }
    assert Config(config, other_agents=["mine"]).load().workflows["w"].steps[0].message == "1"


AGENTX = {
    "node": {"id": "mac", "name": "Mac", "bind": "0.0.0.0:18800", "defaultAgent": "coder"},
    "providers": {"claude": {"apiKey": "${UNSET_KEY}"}},
    "agents": {"coder": {"name": "Coder", "tier": "x", "subscriptions": [{"kinds": ["announce"], "new": 1}]}},
    "workflows": {"enabled": True, "dir": "flows"},
    "mesh": {"discovery": "static", "peers": [{"name": "b", "url": "http://b", "token": "${B_TOKEN}"}]},
}


def test_agentx_file_loads_unmodified():
    Path(".env").write_text("MESH_TOKEN=shared")
    lines = []
    settings = load_config(json.dumps(AGENTX), "agentx.json", lines.append)
    assert (settings.node.name, settings.auth.token, settings.mesh.enabled) == ("Mac", "shared", False)
    assert settings.mesh.peers == (Peer(name="b", url="http://b"),)
    assert settings.agents["coder"].subscriptions[0].kinds == ("announce",)
    assert lines == [
        "agentx.json: not used: workflows, providers, agents.coder.tier, agents.coder.subscriptions[0].new,"
        " mesh.discovery",
        "warning: agentx.json:1: mesh.peers[0].token: is empty, so it is not used; is its variable set?",
    ]


def test_unknown_default_agent_in_agentx_file_is_ignored():
    lines = []
    settings = load_config(
        json.dumps({"node": {"name": "a", "defaultAgent": "gone"}}), "agentx.json", lines.append
    )
    assert (settings.node.name, settings.node.default_agent) == ("a", None)
    assert lines == ["agentx.json: not used: node.defaultAgent (no such agent)"]


def test_agentx_keys_are_rejected_in_feedmesh_file():
    with pytest.raises(SettingsError, match="unknown key `providers`"):
        load_config(json.dumps({"providers": {}}), "feedmesh.json")


@pytest.mark.parametrize(
    ("value", "expected"),
    [("${SECRET}-1", "abc-1"), ('"${SECRET}"', "abc"), ("'${SECRET}'", "${SECRET}"), ("pa$word", "pa$word")],
)
def test_env_file_expands_references_outside_single_quotes(value, expected):
    Path(".env").write_text(f'SECRET=abc\nUNUSED=$(date)\nPEM="a\nQUJD==\n"\nMESH_TOKEN={value}\n')
    assert load_config("{}").auth.token == expected


@pytest.mark.parametrize(
    "lines",
    [
        *(
            f"MESH_TOKEN={value}"
            for value in ("${hidden}", "$hidden", "$(hidden)", "`hidden`", "${A:-hidden}")
        ),
        'A="hidden\nMESH_TOKEN=b',
        "A='hidden\nMESH_TOKEN=b\n# the teams'",
        "MESH_TOKEN hidden",
        "MESH_TOKEN:hidden",
    ],
)
def test_invalid_env_file_line_is_named_without_its_value(lines):
    Path(".env").write_text(f"FIRST=1\n\n{lines}\n")
    with pytest.raises(SettingsError, match=r"\.env:3: ") as raised:
        load_config("{}")
    assert "hidden" not in str(raised.value)


def test_env_pipe_without_writer_times_out():
    os.mkfifo(".env")
    config = Config()
    config.pipe_timeout_s = 0.01
    with pytest.raises(SettingsError, match="timed out waiting for the pipe's writer"):
        config.load()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('mesh: {peers: [{name: b, url: "http://b..invalid"}]}', "url: write a URL"),
        ("audit: {retention: 90}", "audit.retention: needs a unit, such as 90d"),
        ('node: {dataDir: "~a\\0"}', "node.dataDir: must not contain a NUL"),
        ("workflows: {w: {steps: [{emit: a, if: env == prod}]}}", "there are no expressions"),
        ("workflows: {w: {steps: [{emit: a, if: true}]}}", "there are no expressions"),
    ],
)
def test_value_that_would_be_misread_is_rejected(text, message):
    with pytest.raises(SettingsError, match=message):
        load_config(text)


def test_condition_keeps_the_spelling_of_numbers():
    settings = load_config(
        "workflows: {w: {steps: [{emit: a, if: {a: 1.10, b: 007, c: .nan, d: 2, e: true}}]}}"
    )
    assert settings.workflows["w"].steps[0].condition == {
        "a": "1.10",
        "b": "007",
        "c": ".nan",
        "d": 2,
        "e": True,
    }
