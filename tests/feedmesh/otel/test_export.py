"""`feedmesh export otlp` between two real nodes and a receiver that decodes with the official protobuf package."""

import json
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from click.testing import CliRunner
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Status

from feedmesh.cli import main
from tests.processes.harness import SHORT_FEED_TIMEOUTS, TIMEOUT_S, NodeProcess, wait_until

SECRET = "private-text"
RELEASE_STEPS = [
    {"agent": "builder", "peer": "b", "message": "{{note}}"},
    {"userTask": "Sign {{note}}"},
    {"agent": "failing", "message": "{{note}}"},
]
EXPECTED_TREE = {
    "run release": ("a", None, Status.STATUS_CODE_ERROR),
    "forward builder": ("a", "run release", Status.STATUS_CODE_OK),
    "task builder": ("b", "forward builder", Status.STATUS_CODE_OK),
    "approval": ("a", "run release", Status.STATUS_CODE_OK),
    "task failing": ("a", "run release", Status.STATUS_CODE_ERROR),
}


class Receiver(ThreadingHTTPServer):
    """Stores the request bodies that it accepts, and responds with `status`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _ReceiverHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.status, self.bodies, self.rejection_count = 200, [], 0

    def list_spans(self, root_id):
        return [
            (
                next(it.value.string_value for it in group.resource.attributes if it.key == "service.name"),
                span,
            )
            for body in self.bodies
            for group in ExportTraceServiceRequest.FromString(body).resource_spans
            for scope in group.scope_spans
            for span in scope.spans
            if span.trace_id.hex() == root_id.replace("-", "")
        ]

    def build_tree(self, root_id):
        spans = self.list_spans(root_id)
        names = {span.span_id: span.name for _, span in spans} | {b"": None}
        assert all(0 < span.start_time_unix_nano <= span.end_time_unix_nano for _, span in spans)
        return {span.name: (node, names[span.parent_span_id], span.status.code) for node, span in spans}


class _ReceiverHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        status = self.server.status if self.path == "/v1/traces" else 404
        if status == 200:
            self.server.bodies.append(body)
        else:
            self.server.rejection_count += 1
        self.send_response(status)
        self.send_header("content-length", "0")
        self.end_headers()


@pytest.fixture
def receiver():
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def a(tmp_path_factory):
    directory = tmp_path_factory.mktemp("nodes")
    with (
        NodeProcess(directory, "b", agents={"builder": {"builtin": "echo"}}) as b,
        NodeProcess(
            directory,
            "a",
            mesh={"peers": [{"name": "b", "url": b.url}], "feed": SHORT_FEED_TIMEOUTS},
            agents={"failing": {"command": ["sh", "-c", "cat >&2; exit 1"]}},
            workflows={"release": {"steps": RELEASE_STEPS}},
        ) as a,
    ):
        a.wait_until_feed_state("b", "up")
        yield a


def start_release(a):
    """Return the root id and the user task's id, once the run waits and `a` has the events of `b`."""
    run = a.post("/workflows/release/runs", input={"note": SECRET})
    [user_task] = wait_until(lambda: a.get("/user-tasks", runId=run["runId"])["userTasks"])
    wait_until(lambda: a.get_events(root=run["rootId"], type="task:completed"))
    return run["rootId"], user_task["taskId"]


def finish_release(a, root_id, user_task_id):
    a.post(f"/user-tasks/{user_task_id}/submit")
    wait_until(lambda: a.get_events(root=root_id, type="failed"))


def invoke_export(a, *arguments):
    return CliRunner().invoke(main, ["export", "otlp", "--node", a.url, *arguments], catch_exceptions=False)


@contextmanager
def run_exporter(a, receiver):
    argv = [sys.executable, "-m", "feedmesh", "export", "otlp", "--node", a.url, "--endpoint", receiver.url]
    with subprocess.Popen(argv) as process:
        try:
            yield
        finally:
            process.terminate()
        assert process.wait(TIMEOUT_S) == 0


def test_root_is_one_trace_with_the_right_parents_and_nothing_private(a, receiver):
    root_id, user_task_id = start_release(a)
    assert invoke_export(a, "--endpoint", receiver.url, "--root", root_id).exit_code == 0
    assert receiver.build_tree(root_id)["run release"] == ("a", None, Status.STATUS_CODE_UNSET)
    finish_release(a, root_id, user_task_id)
    result = invoke_export(a, "--endpoint", receiver.url, "--root", root_id, "--json")
    assert json.loads(result.stdout) == {"spanCount": 5, "traceId": root_id.replace("-", ""), "gap": False}
    assert receiver.build_tree(root_id) == EXPECTED_TREE
    assert len({span.span_id for _, span in receiver.list_spans(root_id)}) == 5
    assert SECRET.encode() not in b"".join(receiver.bodies)


def test_unknown_root_bad_endpoint_and_rejection_are_errors(a, receiver):
    root_id, _ = start_release(a)
    for arguments, status, message in (
        ((receiver.url, "--root", "unknown"), 1, "no stored event with root id unknown"),
        ((f"{receiver.url}/wrong", "--root", root_id), 1, "404"),
        (("localhost:4318", "--root", root_id), 2, "invalid --endpoint"),
        ((receiver.url, "--root", ""), 2, "is empty"),
    ):
        result = invoke_export(a, "--endpoint", *arguments)
        assert (result.exit_code, message in result.stderr) == (status, True), result.stderr


def test_consumer_loses_no_span_across_restarts_and_a_rejecting_receiver(a, receiver):
    root_id, user_task_id = start_release(a)
    with run_exporter(a, receiver):
        wait_until(lambda: len(receiver.list_spans(root_id)) == 2)
        wait_until(lambda: a.get("/consumers/otlp")["lag"] == 0)
        receiver.status = 400
        finish_release(a, root_id, user_task_id)
        wait_until(lambda: receiver.rejection_count)
    receiver.status = 200
    with run_exporter(a, receiver):
        wait_until(lambda: len(receiver.list_spans(root_id)) == 5)
    assert receiver.build_tree(root_id) == EXPECTED_TREE
