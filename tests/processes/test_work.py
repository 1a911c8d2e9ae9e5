"""Three real nodes in a full mesh, with agents that are real processes."""

import json
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import psutil
import pytest
from click.testing import CliRunner

from feedmesh.cli import main
from tests.processes.harness import API_KEY, SHORT_FEED_TIMEOUTS, TOKEN, NodeProcess, has_exited, wait_until

MARKER = "PRIVATE-MARKER"
HANGING_SCRIPT = "sleep 100 & echo $$ $! > pids.new; mv pids.new pids; wait"


def build_shell_agent(script, **settings):
    return {"command": ["sh", "-c", script], **settings}


AGENTS_OF_B = {
    "coder": build_shell_agent("echo thinking >&2; cat"),
    "rooted": build_shell_agent('echo "$FEEDMESH_ROOT_ID $(cat)"', maxConcurrent=200),
    "leaky": build_shell_agent(f"cat >&2; echo {MARKER}"),
    "dies": build_shell_agent(f"echo {MARKER} >&2; kill -9 $$"),
    "hangs": build_shell_agent(HANGING_SCRIPT, timeout=0.5),
    "floods": build_shell_agent("yes"),
    "absent": {"command": ["no-such-program"]},
    "printenv": build_shell_agent("env"),
    "publishes": {
        "command": [sys.executable, "-m", "feedmesh", "publish", "status", "inner", "from an agent"]
    },
}


@pytest.fixture(scope="module")
def mesh(tmp_path_factory):
    parent = tmp_path_factory.mktemp("mesh")
    agents = {"a": {"echo": {"builtin": "echo"}}, "b": AGENTS_OF_B, "c": {}}
    with ExitStack() as stack:
        nodes = [
            stack.enter_context(NodeProcess(parent, name, agents=node_agents, events={"ringSize": 10_000}))
            for name, node_agents in agents.items()
        ]
        for node in nodes:
            peers = [{"name": other.name, "url": other.url} for other in nodes if other is not node]
            node.reload(mesh={"peers": peers, "feed": SHORT_FEED_TIMEOUTS})
        for node in nodes:
            wait_until(
                lambda node=node: all(p["healthy"] and p["feed"]["state"] == "up" for p in node.get("/mesh"))
            )
        yield nodes


def wait_for_convergence(mesh):
    """Wait until every node has all that the others have published so far."""
    last = {node.publish(kind="last")[0] for node in mesh}
    for node in mesh:
        wait_until(lambda node=node: last <= {event["id"] for event in node.get_events(kind="last")})


def run_cli(node, *args):
    result = CliRunner().invoke(main, [*args, "--node", node.url], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_three_nodes_receive_each_others_events_once_and_in_order(mesh):
    published = {node.name: node.publish(100, kind="chat") for node in mesh}
    wait_for_convergence(mesh)
    for node in mesh:
        received = node.get_events(kind="chat")
        assert {name: [e["id"] for e in received if e["node"] == name] for name in published} == published


def test_a_message_on_one_node_and_its_work_on_another_share_one_root(mesh):
    a, b, _ = mesh
    reply = a.post("/channels/chat/messages", chatId="1", text="@coder hello")
    assert reply["content"] == "@coder hello"
    wait_for_convergence(mesh)
    for node in mesh:
        tree = {event["type"]: event for event in node.get_events(root=reply["rootId"])}
        assert {type_: event["node"] for type_, event in tree.items() if type_ != "task:step"} == {
            "in": "a",
            "message:matched": "a",
            "forward": "a",
            "task:started": "b",
            "task:completed": "b",
            "out": "a",
        }
        assert tree["task:started"]["parentId"] == tree["forward"]["id"]
        assert ("task:step" in tree) == (node is b)
    assert a.request("GET", f"/traces/{tree['task:started']['ref']}").status_code == 404


def test_command_run_by_agent_inherits_root_id(mesh):
    b = mesh[1]
    result = b.post("/task", agent="publishes", message="go")
    assert [event["rootId"] for event in b.get_events(type="inner")] == [result["rootId"]]


def test_secrets_and_prompts_do_not_leak_to_envelopes_logs_or_agent_environment(mesh):
    a, b, _ = mesh
    for agent in ("leaky", "dies"):
        response = a.request(
            "POST", "/channels/chat/messages", json={"chatId": "1", "text": f"@{agent} {MARKER}"}
        )
        assert MARKER in response.text
    environment = b.post("/task", agent="printenv", message="?")["content"]
    assert "FEEDMESH_URL" in environment
    wait_for_convergence(mesh)
    assert MARKER in json.dumps(b.get("/traces"))
    for text in (environment, *(json.dumps(node.get_events()) + node.log for node in mesh)):
        assert not [secret for secret in (MARKER, TOKEN, API_KEY) if secret in text]


def test_two_hundred_concurrent_tasks_keep_their_own_roots(mesh):
    a = mesh[0]

    def send_task(number):
        body = {"peer": "b", "agent": "rooted", "message": str(number), "context": {"chatId": number}}
        # One client for each thread: threads that share a client can close each other's connections.
        return httpx.post(f"{a.url}/mesh/task", json=body, trust_env=False, verify=False, timeout=60).json()

    with ThreadPoolExecutor(200) as callers:
        results = list(callers.map(send_task, range(200)))
    assert [result["response"] for result in results] == [f"{r['rootId']} {n}" for n, r in enumerate(results)]
    wait_for_convergence(mesh)
    events = a.get_events(agent="rooted", skip="task:step", kind="mesh,agent")
    for number, result in enumerate(results):
        events_by_type = {event["type"]: event for event in events if event["rootId"] == result["rootId"]}
        assert sorted(events_by_type) == ["forward", "task:completed", "task:started"]
        assert events_by_type["task:started"]["summary"] == f"started on api {number}"
        assert events_by_type["task:started"]["parentId"] == events_by_type["forward"]["id"]
    assert len(events) == 600


@pytest.mark.parametrize(
    ("path", "body", "status", "error"),
    [
        ("/mesh/task", {"peer": "b", "agent": "hangs"}, 500, "timed out after 500ms"),
        ("/mesh/task", {"peer": "b", "agent": "floods"}, 500, "more than the limit"),
        ("/mesh/task", {"peer": "b", "agent": "dies"}, 500, "killed by signal 9"),
        ("/mesh/task", {"peer": "b", "agent": "absent"}, 500, "could not start: no-such-program"),
        ("/task", {"agent": "nobody"}, 500, "no agent nobody"),
        ("/mesh/task", {"peer": "nowhere", "agent": "coder"}, 500, "nowhere"),
        ("/workflows/nothing/runs", {}, 404, "unknown workflow nothing"),
    ],
    ids=["hangs", "floods", "dies", "no program", "no agent", "no peer", "no workflow"],
)
def test_failed_work_returns_descriptive_error_and_nodes_keep_running(mesh, path, body, status, error):
    a = mesh[0]
    response = a.request("POST", path, json={"message": "go", **body})
    assert (response.status_code, error in response.json()["error"]) == (status, True), response.text
    assert a.post("/mesh/task", peer="b", agent="coder", message="still there")["response"] == "still there"


def test_smoke_checks_from_agentx_docs_pass(mesh):
    a, b, _ = mesh
    assert run_cli(a, "send", "echo", "Reply with a short hello") == "Reply with a short hello\n"
    started, completed = a.get_events(kind="agent", agent="echo", limit=50)
    assert (started["type"], completed["type"]) == ("task:started", "task:completed")
    assert (started["rootId"], started["ref"]) == (completed["rootId"], completed["ref"])
    assert "Reply with a short hello" in run_cli(a, "trace", "show", started["ref"])

    with a.http.stream("GET", f"{a.url}/events") as stream:
        lines = filter(None, stream.iter_lines())
        assert next(lines) == "event: status"
        a.publish(summary="later")
        later = json.loads(next(line for line in lines if "later" in line).removeprefix("data:"))
        assert (later["node"], later["rootId"]) == ("a", later["id"])

    run_cli(b, "mesh", "announce", "Feed check")
    wait_for_convergence(mesh)
    assert [(event["node"], event["summary"]) for event in a.get_events(kind="announce")] == [
        ("b", "Feed check")
    ]


def start_hanging_agent(node):
    """Start the agent `hangs`, and return its process and its child process."""
    (node.directory / "pids").unlink(missing_ok=True)
    node.post("/reminders", id=str(node.process.pid), title="go", agent="hangs", due="2000-01-01")
    wait_until((node.directory / "pids").exists)
    return [psutil.Process(int(pid)) for pid in (node.directory / "pids").read_text().split()]


def test_after_sigkill_run_resumes_with_same_root_and_no_agent_is_left_running(tmp_path):
    steps = [
        {"agent": "counts", "message": "x"},
        {"waitFor": "approved"},
        {"agent": "counts", "message": "y"},
    ]
    agents = {"counts": build_shell_agent("cat >> done"), "hangs": build_shell_agent(HANGING_SCRIPT)}
    with NodeProcess(tmp_path, "a", agents=agents, workflows={"release": {"steps": steps}}) as a:
        run = a.post("/workflows/release/runs")
        wait_until(lambda: a.get_events(kind="run", type="paused"))
        processes = start_hanging_agent(a)
        a.kill()
        wait_until(lambda: all(map(has_exited, processes)))

        a.start()
        wait_until(lambda: [t["status"] for t in a.get("/traces", agentId="hangs")["traces"]] == ["error"])
        assert a.post("/api/workflows/signal/approved")["resumed"] == 1
        wait_until(lambda: a.get_events(kind="run", type="completed"))
        assert (a.directory / "done").read_text() == "xy"
        assert {e["rootId"] for e in a.get_events(kind="run") + a.get_events(agent="counts")} == {
            run["rootId"]
        }

        processes = start_hanging_agent(a)
        assert a.stop(signal.SIGINT) == 0
        wait_until(lambda: all(map(has_exited, processes)))
