"""The client commands, called in this process against two real nodes: `a`, which follows `b`."""

import errno
import json
import signal
import socket
import subprocess
import sys
import uuid

import pytest
from click.testing import CliRunner
from mcp import Client, StdioServerParameters

from feedmesh.cli import main
from feedmesh.cli.mcp import build_mcp_server
from feedmesh.cli.output import print_agent_output
from feedmesh.cli.remote import RemoteNode
from feedmesh.discovery import resolve_node_address
from tests.processes.harness import SHORT_FEED_TIMEOUTS, TOKEN, NodeProcess, wait_until

CONTROL_SEQUENCES = "\x1b[2J\x9b31m\u202e"
FEEDMESH = [sys.executable, "-m", "feedmesh"]

AGENTS = {
    "echo": {"builtin": "echo"},
    "failing": {"command": ["sh", "-c", "echo thinking >&2; cat; exit 3"]},
    "nested": {"command": [*FEEDMESH, "publish", "status", "status", "from inside"]},
    "reader": {"subscriptions": [{"kinds": ["for-mcp"]}]},
}
WORKFLOWS = {
    "release": {
        "steps": [{"waitFor": "go"}, {"userTask": "Sign"}, {"agent": "echo", "message": "{{v}} {{n}} {{w}}"}]
    },
    "approval": {"steps": [{"userTask": "Sign"}]},
    "gated": {"steps": [{"sleep": "1h"}, {"waitFor": "verified"}]},
}


@pytest.fixture(scope="module")
def a(tmp_path_factory):
    directory = tmp_path_factory.mktemp("nodes")
    with NodeProcess(directory, "b", agents={"remote": {"builtin": "echo"}}) as b:
        mesh = {"peers": [{"name": "b", "url": b.url}], "feed": SHORT_FEED_TIMEOUTS}
        with NodeProcess(
            directory, "a", mesh=mesh, agents=AGENTS, workflows=WORKFLOWS, events={"ringSize": 10_000}
        ) as a:
            a.wait_until_feed_state("b", "up")
            a.peer = b
            yield a


@pytest.fixture
def run_cli(a, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_cli(*args, status=0, stdin=None, **env):
        result = CliRunner().invoke(main, args, stdin, {"FEEDMESH_URL": a.url, **env}, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run_cli


@pytest.fixture
def kind():
    """An event kind that no other test publishes."""
    return uuid.uuid4().hex


def parse_json_lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_published_events_are_listed_and_each_filter_applies(run_cli, a, kind):
    first = run_cli("publish", kind, "one", "first", "--agent", "x", "--ref", "r1").stdout.strip()
    [second] = json.loads(run_cli("publish", kind, "two", "second", "--json").stdout)["ids"]
    [third] = a.peer.publish(kind=kind, type="three")
    wait_until(lambda: a.get_events(kind=kind, type="three"))

    def list_event_ids(*options):
        return [
            event["id"] for event in parse_json_lines(run_cli("events", "--kind", kind, "--json", *options))
        ]

    assert list_event_ids() == list_event_ids("--since", "10m") == [first, second, third]
    assert (
        list_event_ids("--type", "one", "--type", "three,four")
        == list_event_ids("--skip", "two")
        == [first, third]
    )
    assert (list_event_ids("--agent", "x"), list_event_ids("--from", "b")) == ([first], [third])
    assert list_event_ids("--since", first) == list_event_ids("--limit", "2") == [second, third]
    assert f"first  agent=x  ref=r1  root={first}" in run_cli("events", "--kind", kind).stdout


def test_gap_omitted_events_and_empty_result_are_reported_on_stderr(run_cli, a, kind):
    first, *_ = a.publish(3, kind=kind)
    assert "were evicted" in run_cli("events", "--kind", kind, "--since", "unknown-id").stderr
    assert "omitted 1" in run_cli("events", "--kind", kind, "--since", first, "--limit", "1").stderr
    nothing = run_cli("events", "--kind", "nothing")
    assert (nothing.stdout, nothing.stderr) == ("", "no events match\n")


def test_control_characters_from_node_are_escaped(run_cli, a, kind):
    a.publish(
        kind=kind, type=CONTROL_SEQUENCES, summary=CONTROL_SEQUENCES, ref=CONTROL_SEQUENCES + "\nforged"
    )
    task = json.loads(run_cli("send", "echo", CONTROL_SEQUENCES, "--json").stdout)
    assert task["content"] == CONTROL_SEQUENCES
    for args in (
        ("events", "--kind", kind),
        ("events", "--kind", kind, "--json"),
        ("trace", "show", task["taskId"]),
    ):
        output = run_cli(*args).stdout
        assert "31m" in output
        assert not {"\x1b", "\x9b", "\u202e"} & set(output)
        assert "\nforged" not in output
    assert "\x9b" not in run_cli("send", CONTROL_SEQUENCES, "hi", status=1).stderr


def test_send_writes_output_unchanged_to_pipe_and_escaped_to_terminal(run_cli, capsys, monkeypatch):
    text = f"10\u2009km\r\n{CONTROL_SEQUENCES}"
    assert run_cli("send", "echo", text).stdout_bytes == f"{text}\n".encode()
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    print_agent_output(text)
    output = capsys.readouterr().out
    assert "31m" in output
    assert not {"\x1b", "\x9b", "\u202e"} & set(output)


def test_the_tree_of_a_forwarded_task_spans_both_nodes(run_cli, a):
    task = json.loads(run_cli("send", "remote", "hello", "--peer", "b", "--json").stdout)
    assert task["response"] == "hello"
    [done] = wait_until(lambda: a.get_events(root=task["rootId"], type="task:completed"))
    tree = run_cli("events", "--root", task["rootId"]).stdout
    assert tree.startswith("a  mesh forward  forwarded to remote on b")
    assert "─ b  agent task:started" in tree
    assert "─ b  agent task:completed" in tree
    assert run_cli("events", "--root", done["id"]).stdout == tree
    assert "no recent event with root id" in run_cli("events", "--root", "unknown", status=1).stderr


def test_publish_accepts_json_lines_with_bom_crlf_and_blank_lines(run_cli, a, kind):
    lines = [
        json.dumps({"kind": kind, "type": "t", "summary": f"é\u2028{n}"}, ensure_ascii=False)
        for n in range(2500)
    ]
    stdin = ("\ufeff" + "\r\n\r\n".join(lines)).encode()
    ids = json.loads(run_cli("publish", "-", "--json", "--agent", "x", stdin=stdin).stdout)["ids"]
    retained = [(event["id"], event["summary"], event["agentId"]) for event in a.get_events(kind=kind)]
    assert retained == [(id_, f"é {n}", "x") for n, id_ in enumerate(ids)]
    assert len(ids) == 2500


@pytest.mark.parametrize(
    ("invalid_line", "cause"),
    [
        (b"{oops", "malformed"),
        (b'{"kind": "k"}', "`type`"),
        (b'{"kind":"mesh","type":"t","summary":""}', "only the node"),
        ("{}".encode("utf-16"), "utf-8"),
    ],
)
def test_invalid_line_is_reported_and_only_preceding_lines_are_published(
    run_cli, a, kind, invalid_line, cause
):
    valid_line = json.dumps({"kind": kind, "type": "t", "summary": ""}).encode()
    result = run_cli("publish", "-", stdin=b"\n".join([valid_line, invalid_line, valid_line]), status=2)
    assert (result.stdout, len(a.get_events(kind=kind))) == ("published 1\n", 1)
    assert "line 2: " in result.stderr
    assert cause in result.stderr


def test_follow_prints_recent_then_live_events_and_exits_0_on_sigint(a, kind):
    past = a.publish(3, kind=kind)
    argv = [*FEEDMESH, "events", "--node", a.url, "--kind", kind, "--limit", "2", "--follow", "--json"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            shown = [json.loads(process.stdout.readline())["id"] for _ in range(2)]
            live = a.peer.publish(kind=kind)
            shown.append(json.loads(process.stdout.readline())["id"])
        finally:
            process.send_signal(signal.SIGINT)
        assert (process.communicate(), process.returncode) == ((b"", b""), 0)
    assert shown == past[1:] + live


def test_consumer_resumes_and_can_be_listed_rewound_and_deleted(run_cli, a, kind):
    def list_lags():
        return [it["lag"] for it in json.loads(run_cli("consumer", "list", "--json").stdout)["consumers"]]

    def follow_first_event():
        argv = [*FEEDMESH, "events", "--node", a.url, "--kind", kind, "--consumer", "c", "-f", "--json"]
        with subprocess.Popen(argv, stdout=subprocess.PIPE) as process:
            try:
                event_id = json.loads(process.stdout.readline())["id"]
                wait_until(lambda: list_lags() == [0])
            finally:
                process.kill()
        return event_id

    ids = a.publish(2, kind=kind)
    assert follow_first_event() == ids[0]
    [new_id] = a.publish(kind=kind)
    assert follow_first_event() == new_id
    assert run_cli("consumer", "rewind", "c", ids[0]).stdout.startswith("moved c to ")
    assert follow_first_event() == ids[1]
    assert run_cli("consumer", "list").stdout.splitlines()[1].split()[:2] == ["c", "remote"]
    assert json.loads(run_cli("consumer", "delete", "c", "--json").stdout) == {"deleted": "c"}
    assert "no consumer is named 'c'" in run_cli("consumer", "delete", "c", status=1).stderr
    assert "--follow" in run_cli("events", "--consumer", "c", status=2).stderr


def test_announcement_includes_author_and_reaches_follower(run_cli, a):
    assert (
        run_cli("mesh", "announce", "Back at ten", "--by", "ops", "--node", a.peer.url).stdout
        == "announced: ops: Back at ten\n"
    )
    assert wait_until(lambda: a.get_events(kind="announce"))[0]["node"] == "b"
    run_cli("mesh", "announce", " ", status=2)


def test_the_mesh_list_shows_each_peers_health_and_feed(run_cli, a):
    wait_until(lambda: a.get("/mesh")[0]["healthy"])
    _, row = run_cli("mesh", "list").stdout.splitlines()
    assert row.split()[:5] + row.split()[6:] == ["b", a.peer.url, "healthy", "up", "no", "ago", "remote", "-"]
    assert json.loads(run_cli("mesh", "list", "--json").stdout)[0]["feed"]["state"] == "up"


def test_a_message_can_come_from_standard_input(run_cli):
    assert run_cli("send", "echo", "-", stdin="two\n\tlines\n").stdout == "two\n\tlines\n"


def test_empty_chat_option_uses_default_chat(run_cli):
    assert run_cli("send", "echo", "hi", "--chat", "").stdout == "hi\n"


def test_output_write_error_is_reported_without_traceback(run_cli, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("click.echo", raise_disk_full)
    assert "No space left on device" in run_cli("mesh", "list", status=1).stderr


def test_unencodable_character_is_escaped_and_json_stays_utf_8(a, kind):
    a.publish(kind=kind, summary="é 😀")
    args = ["events", "--kind", kind, "--node", a.url]
    latin = CliRunner(charset="latin-1")
    assert "é \\U0001f600" in latin.invoke(main, args).stdout
    assert json.loads(latin.invoke(main, [*args, "--json"]).stdout_bytes)["summary"] == "é 😀"


def test_closed_stdin_reads_as_empty_and_surrogate_in_root_id_is_replaced(run_cli, a):
    closed = subprocess.run(
        ["sh", "-c", '"$@" <&-', "sh", *FEEDMESH, "publish", "-", "--node", a.url],
        capture_output=True,
        check=True,
    )
    assert closed.stdout == b"published 0\n"
    assert (
        json.loads(run_cli("send", "echo", "hi", "--json", FEEDMESH_ROOT_ID="\udcff").stdout)["rootId"]
        == "\ufffd"
    )


def test_a_failed_task_exits_1_and_its_trace_has_the_message_steps_and_error(run_cli, a):
    assert "3" in run_cli("send", "failing", "try this", status=1).stderr
    trace_id = a.get_events(agent="failing", type="task:completed")[0]["ref"]
    shown = run_cli("trace", "show", trace_id).stdout
    assert all(
        part in shown for part in ("status    error", "message:\n  try this", "1. thinking", "error:\n")
    )
    assert trace_id in run_cli("trace", "list").stdout


def test_command_run_by_agent_inherits_task_root_id(run_cli, a):
    task = json.loads(run_cli("send", "nested", "go", "--json").stdout)
    [started] = a.get_events(root=task["rootId"], type="task:started")
    [inner] = a.get_events(root=task["rootId"], kind="status")
    assert (inner["id"], inner["parentId"], inner["agentId"]) == (task["content"], started["id"], "nested")


@pytest.mark.parametrize(
    "args",
    [
        ("send", "echo", "hi"),
        ("mesh", "announce", "hi"),
        ("workflow", "start", "approval"),
        ("workflow", "signal", "x"),
        ("publish", "-"),
    ],
    ids=" ".join,
)
def test_commands_propagate_caller_root_and_parent_ids(run_cli, a, kind, args):
    run_cli(
        *args,
        stdin='{"kind": "k", "type": "t", "summary": ""}',
        FEEDMESH_ROOT_ID=kind,
        FEEDMESH_PARENT_ID="cause",
    )
    assert a.get_events(root=kind)[0]["parentId"] == "cause"


def test_a_run_is_started_signalled_and_submitted_with_its_values(run_cli, a):
    run_id = run_cli("workflow", "start", "release", "--set", "v=1.10").stdout.strip()
    assert run_cli("workflow", "signal", "go", "--set", "n=[1, 2]").stdout == "runs resumed: 1\n"
    task_id = json.loads(run_cli("workflow", "show", run_id, "--json").stdout)["steps"][1]["taskId"]
    assert task_id in run_cli("workflow", "show", run_id).stdout
    run_cli("workflow", "submit", task_id, "--by", "ops", "--set", "w=a=b")
    wait_until(lambda: a.get(f"/runs/{run_id}")["status"] == "completed")
    assert "1.10 [1,2] a=b" in a.get(f"/runs/{run_id}")["steps"][2]["values"].values()
    assert "already ended" in run_cli("workflow", "cancel", task_id, status=1).stderr


def test_early_signal_needs_run_option_and_cancel_takes_run_or_reminder(run_cli, a):
    run_id = run_cli("workflow", "start", "gated").stdout.strip()
    assert "--run" in run_cli("workflow", "signal", "verified", status=1).stderr
    assert "stored" in run_cli("workflow", "signal", "verified", "--run", run_id).stdout
    assert run_cli("cancel", run_id).stdout == f"canceled run {run_id}\n"
    assert "already ended" in run_cli("cancel", run_id, status=1).stderr
    a.post("/reminders", id="renewal", title="Renew", agent="echo", due="2099-01-01")
    assert json.loads(run_cli("cancel", "renewal", "--json").stdout)["kind"] == "reminder"
    assert "no run, task or reminder" in run_cli("cancel", "unknown", status=1).stderr


def test_cancelling_a_user_task_fails_its_run(run_cli, a):
    run_id = run_cli("workflow", "start", "approval").stdout.strip()
    run_cli("workflow", "cancel", a.get(f"/runs/{run_id}")["steps"][0]["taskId"])
    assert "status    failed" in run_cli("workflow", "show", run_id).stdout


@pytest.mark.parametrize(
    ("args", "status", "cause"),
    [
        (("send", "nobody", "hi"), 1, "nobody"),
        (("send", "remote", "hi", "--peer", "nowhere"), 1, "nowhere"),
        (("trace", "show", "a/b?c"), 1, "no trace a/b?c"),
        (("trace", "show", ""), 2, "is empty"),
        (("workflow", "start", "nothing"), 1, "configured workflows: release, approval"),
        (("workflow", "start", "approval", "--set", "x"), 2, "NAME=VALUE"),
        (("publish", "status", "status", "not", "quoted"), 2, "in quotes"),
        (("publish", "mesh", "feed:up", "forged"), 2, "only the node"),
        (("events", "--limit", "0"), 2, "--limit"),
        (("events", "--node", "ftp://x"), 2, "a URL such as http://"),
        (("events", "--node", "http://me:secret@127.0.0.1:1"), 2, "must not contain a password"),
    ],
)
def test_failure_reports_its_cause_on_stderr(run_cli, args, status, cause):
    result = run_cli(*args, status=status)
    assert (result.stdout, cause in result.stderr, "secret" in result.stderr) == ("", True, False)


@pytest.mark.parametrize("args", [("events",), ("events", "--follow"), ("publish", "-")], ids=" ".join)
def test_unreachable_node_error_includes_url(run_cli, args):
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{non_listening_socket.getsockname()[1]}"
        assert (
            run_cli(*args, "--node", url, status=1).stderr
            == f"Error: cannot reach {url}: connection refused\n"
        )


def test_the_token_comes_from_the_option_the_environment_or_the_config(run_cli, a, tmp_path):
    a.peer.reload(auth={"trustLoopback": False})
    try:
        peer_args = ("events", "--limit", "1", "--node", a.peer.url)
        assert "401" in run_cli(*peer_args, status=1).stderr
        run_cli(*peer_args, "--token", TOKEN, MESH_TOKEN="wrong")
        run_cli(*peer_args, MESH_TOKEN=TOKEN)
        (tmp_path / ".env").write_text(f"MESH_TOKEN={TOKEN}\n")
        (tmp_path / "feedmesh.yaml").write_text(f"node: {{bind: '0.0.0.0:{a.peer.port}'}}")
        assert run_cli("send", "remote", "found", FEEDMESH_URL=None).stdout == "found\n"
    finally:
        a.peer.http.headers["authorization"] = f"Bearer {TOKEN}"
        a.peer.reload(auth={"trustLoopback": True})


def test_invalid_config_fails_only_when_node_url_is_not_set(run_cli, tmp_path):
    (tmp_path / "feedmesh.yaml").write_text("nod: {}")
    run_cli("mesh", "list")
    assert "feedmesh.yaml:1" in run_cli("mesh", "list", FEEDMESH_URL=None, status=2).stderr


def test_short_command_imports_no_event_loop_server_or_unused_parser(a, tmp_path):
    code = (
        "import sys, feedmesh.cli as cli\n"
        "for name in 'events publish mesh send trace workflow'.split(): cli.main.get_command(None, name)\n"
        f"cli.main(['events', '--node', '{a.url}', '--kind', 'none'], standalone_mode=False)\n"
        "print({'trio', 'httpx', 'quart', 'rich', 'hypothesis', 'ruamel.yaml', 'dotenv'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True, cwd=tmp_path) == "set()\n"


async def test_the_mcp_tool_reads_each_of_its_own_agents_events_once(a):
    env = {"FEEDMESH_URL": a.url, "AGENTX_AGENT_ID": "reader"}
    server = StdioServerParameters(command=sys.executable, args=[*FEEDMESH[1:], "mcp"], env=env)

    async def call_tool(**arguments):
        return (await client.call_tool("agentx_events", arguments)).content[0].text.splitlines()

    a.publish(kind="for-mcp", summary="first")
    async with Client(server) as client:
        [tool] = (await client.list_tools()).tools
        assert set(tool.input_schema["properties"]) == {"since", "limit", "agentId"}
        first, cursor = await call_tool(agentId="someone-else")
        a.publish(2, kind="for-mcp", summary="second")
        second, later = await call_tool(since=cursor.removeprefix("next: "), limit=1)
        *rest, last = await call_tool(since=later.removeprefix("next: "))
        nothing, _ = await call_tool(since=last.removeprefix("next: "))
    assert ("first" in first, "second" in second, len(rest), nothing) == (True, True, 1, "no new events")


@pytest.mark.parametrize(
    ("since", "has_gap"), [("null", False), ("1ms", False), (str(uuid.UUID(int=1)), True)]
)
async def test_mcp_tool_reports_the_gap_of_its_pull_and_no_other(a, since, has_gap):
    async with Client(build_mcp_server(RemoteNode(resolve_node_address(a.url, TOKEN, None)))) as client:
        result = await client.call_tool("agentx_events", {"agentId": "reader", "since": since})
    assert (result.is_error, result.content[0].text.startswith("gap")) == (False, has_gap)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "AGENTX_AGENT_ID"),
        ({"agentId": "x"}, "no agent x"),
        ({"agentId": "reader", "since": "today"}, "`since`"),
    ],
)
async def test_mcp_tool_error_reports_its_cause(a, arguments, cause):
    async with Client(build_mcp_server(RemoteNode(resolve_node_address(a.url, TOKEN, None)))) as client:
        result = await client.call_tool("agentx_events", arguments)
    assert (result.is_error, cause in result.content[0].text) == (True, True)


def test_data_is_published_from_option_and_for_lines_that_exceed_one_message(run_cli, a, kind):
    run_cli("publish", kind, "t", "s", "--data", '{"version":\n2}')
    assert [event["data"] for event in a.get_events(kind=kind)] == [{"version": 2}]
    assert (
        "--data must be a JSON object" in run_cli("publish", kind, "t", "s", "--data", "[]", status=2).stderr
    )
    data = {"text": "x" * 16_000}
    lines = (json.dumps({"kind": kind, "type": "t", "summary": ""}) + "\n") * 600
    result = run_cli("publish", "-", "--data", json.dumps(data), stdin=lines.encode())
    assert result.stdout == "published 600\n"
    assert a.get_events(kind=kind)[-1]["data"] == data
