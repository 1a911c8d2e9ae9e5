"""A node rejects input over each limit, under a `ulimit` slightly above its initial memory use."""

import json
import re
import resource
import socket
from contextlib import ExitStack, suppress
from itertools import chain, repeat

import psutil
import pytest

from feedmesh.transport.http.admission import CONNECTION_BYTES
from tests.processes.harness import API_KEY, SHORT_FEED_TIMEOUTS, TIMEOUT_S, NodeProcess, wait_until
from tests.processes.relay import Relay

MIB = 1024 * 1024
MEMORY_LIMIT_BYTES = 350 * MIB
STREAM_REQUEST_HEAD = b"GET /events?format=envelope HTTP/1.1\r\nhost: localhost\r\n"
PUBLISH_REQUEST_HEAD = b"POST /events/publish HTTP/1.1\r\nhost: localhost\r\n"
FEED_RESPONSE_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nx-agentx-feed: 1\r\n"
EVENT = {"kind": "status", "type": "status", "summary": "x" * 280}


def connect_and_send(node, first_bytes):
    connection = socket.create_connection(("127.0.0.1", node.port), TIMEOUT_S)
    connection.sendall(first_bytes)
    return connection


def read_until(connection, terminator=None):
    received = bytearray()
    with suppress(ConnectionResetError):
        while not (terminator and terminator in received) and (chunk := connection.recv(MIB)):
            received += chunk
    return bytes(received)


def get_metric(node, name):
    return float(re.search(rf"^feedmesh_{name} (.*)", node.request("GET", "/metrics").text, re.MULTILINE)[1])


@pytest.fixture(scope="module")
def memory_limited_node(tmp_path_factory):
    # The node must raise the soft limit on file descriptors itself.
    prefix = ["sh", "-c", f'ulimit -S -n 256; ulimit -d {MEMORY_LIMIT_BYTES // 1024}; exec "$@"', "sh"]
    with NodeProcess(
        tmp_path_factory.mktemp("limits"), "a", prefix=prefix, mesh={"feed": SHORT_FEED_TIMEOUTS}
    ) as node:
        # These requests time out after 10 s, so they are sent now and checked after the other tests.
        partial_requests = [b"", b"GET /hea", PUBLISH_REQUEST_HEAD + b"content-length: 100\r\n\r\n{"]
        with ExitStack() as stack:
            node.partial_connections = [
                stack.enter_context(connect_and_send(node, partial_request))
                for partial_request in partial_requests
            ]
            yield node


@pytest.fixture
def node(memory_limited_node):
    log_offset = len(memory_limited_node.log)
    yield memory_limited_node
    assert memory_limited_node.publish()
    assert "Traceback" not in memory_limited_node.log[log_offset:]


def test_oversized_content_length_is_rejected_before_reading_body(node):
    with connect_and_send(
        node, PUBLISH_REQUEST_HEAD + b"content-length: %d\r\n\r\n" % (1000 * MIB)
    ) as connection:
        assert re.fullmatch(rb"(?s)HTTP/1.1 413 .*limit of 8 MiB.*", read_until(connection, b"}"))


def test_chunked_body_is_rejected_at_size_limit(node):
    with connect_and_send(node, PUBLISH_REQUEST_HEAD + b"transfer-encoding: chunked\r\n\r\n") as connection:
        for _ in range(9):
            connection.sendall(b"100000\r\n" + b" " * MIB + b"\r\n")
        assert read_until(connection, b"}").startswith(b"HTTP/1.1 413")


@pytest.mark.parametrize(
    ("path", "body", "limit"),
    [
        ("/events/publish", lambda: "[" * (8 * MIB), "JSON|Expected"),
        ("/events/publish", lambda: '{"x":' * 65 + "1" + "}" * 65, "64 levels"),
        ("/api/events", lambda: '{"data":' + "[" * (3 * MIB) + "]" * (3 * MIB) + "}", "64 levels"),
        ("/events/publish", lambda: json.dumps({"events": [EVENT] * 10_001}), "10,000"),
        (
            "/api/events/batch",
            lambda: json.dumps(
                {"events": [{"category": "tool", "event": "tool.end", "source": "api"}] * 501}
            ),
            "500",
        ),
        ("/mesh/announce", lambda: json.dumps({"text": "\\" * (3 * MIB)}), "2,000"),
    ],
    ids=["unclosed", "nesting", "deep nesting", "one publish", "one audit batch", "escapes"],
)
def test_request_over_count_limit_is_rejected_without_publishing(node, path, body, limit):
    before = get_metric(node, "events_total")
    response = node.request("POST", path, content=body(), headers={"authorization": f"Bearer {API_KEY}"})
    assert response.status_code == 400
    assert re.search(limit, response.json()["error"])
    assert get_metric(node, "events_total") == before


def build_endless_frame(request):
    return chain(
        [FEED_RESPONSE_HEAD + b"x-feedmesh-feed: 1\r\n\r\n: feed b\nid: 0123456789ab.0\n\ndata: "],
        repeat(b"x" * MIB),
    )


def build_endless_catch_up(request):
    if b"format=envelope" in request:
        return FEED_RESPONSE_HEAD + b"\r\n: feed b\n\n"
    return chain([b'HTTP/1.1 200 OK\r\n\r\n{"events": ['], repeat(b" " * MIB))


@pytest.mark.parametrize(
    ("build_response", "limit"), [(build_endless_frame, "64 KiB"), (build_endless_catch_up, "64 MiB")]
)
def test_endless_peer_response_is_aborted_at_size_limit(node, build_response, limit):
    with Relay(node) as peer:
        peer.intercept = lambda request: b"" if b"agent-card" in request else build_response(request)
        node.reload(mesh={"peers": [{"name": limit, "url": peer.url}], "feed": {"backoffMin": 30}})
        wait_until(lambda: limit in str(node.get_feed_status(limit)["reason"]))
        node.reload(mesh={"peers": [], "feed": SHORT_FEED_TIMEOUTS})


def test_fault_11_stalled_reader_without_history_is_disconnected_and_receives_gap_on_resume(tmp_path):
    with NodeProcess(tmp_path, "a", events={"history": False}) as node:
        with connect_and_send(node, STREAM_REQUEST_HEAD + b"\r\n") as stalled:
            cursor = re.search(rb"id: (\S+)", read_until(stalled, b"\n\n"))[1]
            wait_until(lambda: node.publish(10_000, **EVENT) and get_metric(node, "readers_cut_off_total"))
            assert get_metric(node, "backlog_bytes") == 0
        with connect_and_send(node, STREAM_REQUEST_HEAD + b"last-event-id: %b\r\n\r\n" % cursor) as resumed:
            assert b'event: gap\ndata: {"reason":"evicted"}' in read_until(resumed, b"event: envelope")


def test_many_stalled_readers_share_one_backlog(node):
    with ExitStack() as stack:
        for _ in range(100):  # with one copy each, they would need several times MEMORY_LIMIT_BYTES
            read_until(stack.enter_context(connect_and_send(node, STREAM_REQUEST_HEAD + b"\r\n")), b"\n\n")
        for _ in range(2):
            node.publish(10_000, **EVENT)
        assert get_metric(node, "readers") == 100


def test_1000_streams_are_served_and_release_their_memory_and_descriptors(node):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
    node.reload(mesh={"feed": {}})  # avoid frequent heartbeats on 1,000 streams
    wait_until(lambda: get_metric(node, "readers") == 0)
    connection_bytes = 'budget_used_bytes{budget="connections"}'
    with ExitStack() as stack:
        readers = [
            stack.enter_context(connect_and_send(node, STREAM_REQUEST_HEAD + b"\r\n")) for _ in range(1000)
        ]
        wait_until(lambda: get_metric(node, "readers") == 1000)
        assert get_metric(node, connection_bytes) >= 1000 * CONNECTION_BYTES
        node.publish(summary="to all")
        assert all(b"to all" in read_until(reader, b"to all") for reader in readers)
    wait_until(lambda: get_metric(node, "readers") == 0)
    wait_until(lambda: psutil.Process(node.process.pid).num_fds() < 50)
    assert get_metric(node, connection_bytes) < 50 * CONNECTION_BYTES


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("events: {ringSize: 1000001}", "1000000"),
        ("#" * MIB + "\n{}", "1 MiB"),
        ("".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 10 if n else 'x'}]\n" for n in range(20)), "1 MiB"),
    ],
    ids=["ring", "file", "aliases"],
)
def test_config_over_limit_is_rejected_on_reload(node, text, limit):
    (node.directory / "feedmesh.yaml").write_text(text)
    response = node.request("POST", "/reload")
    assert (response.status_code, limit in response.text) == (400, True)


def test_half_sent_requests_time_out(node):
    silent, partial_head, partial_body = node.partial_connections
    assert read_until(silent) == read_until(partial_head) == b""
    assert read_until(partial_body, b"}").startswith(b"HTTP/1.1 408")


def test_stalled_reader_does_not_block_shutdown(tmp_path):
    with (
        NodeProcess(tmp_path, "a") as node,
        connect_and_send(node, STREAM_REQUEST_HEAD + b"\r\n") as stalled,
        connect_and_send(node, PUBLISH_REQUEST_HEAD),
    ):
        read_until(stalled, b"\n\n")
        wait_until(lambda: node.publish(10_000, **EVENT) and get_metric(node, "backlog_bytes") > 4 * MIB)
        assert node.stop() == 0
        assert "Traceback" not in node.log
