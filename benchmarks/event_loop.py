"""The longest time for which one task holds a node's event loop, under the largest legal inputs."""

import json
import socket
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from secrets import token_hex
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit
from urllib.request import urlopen

from benchmarks import instrumented_node, large_state_app
from benchmarks.harness import Measurement, ServerProcess, run_node, run_server
from benchmarks.load import ENVELOPE, KeepAliveClient, request_json, wait_until
from feedmesh.actors.host.file_limits import raise_open_file_limit

SLOW = True
TARGET_MS = 50
_RING_SIZE = 300_000
_API_KEY = "benchmark-key"
_SETTINGS = {
    "audit": {"apiKey": _API_KEY},
    "events": {"ringSize": _RING_SIZE},
    "agents": {
        "echo": {"builtin": "echo"},
        "digester": {"builtin": "echo", "subscriptions": [{"kinds": ["*"], "delivery": "digest"}]},
        "chatty": {"command": ["sh", "-c", "seq 500000 >&2"], "workspace": "."},
    },
    "workflows": {"w": {"steps": [{"waitFor": "go"}]}},
}


def _send_request(url: str, path: str, body: object = None) -> None:
    document = None if body is None else json.dumps(body, separators=(",", ":"), ensure_ascii=False).encode()
    with closing(KeepAliveClient(url, _API_KEY if path.startswith("/api/events") else None)) as call:
        call(path, document)


def _build_publish(count: int, **fields: object) -> dict[str, object]:
    return {"events": [{"kind": "k", "type": f"t{n % 100}", "summary": "s", **fields} for n in range(count)]}


def _publish_to_readers(url: str) -> None:
    with ExitStack() as stack:
        for number in range(300):
            reader = stack.enter_context(socket.create_connection(("127.0.0.1", urlsplit(url).port or 0)))
            reader.sendall(
                b"GET /events?format=envelope&skip=t%d HTTP/1.0\r\nHost: localhost\r\n\r\n" % number
            )
            with suppress(ConnectionError):
                reader.recv(1)
        _send_request(url, "/events/publish", _build_publish(10_000))
        _send_request(url, "/events/recent?limit=1")


def _signal_runs(url: str) -> None:
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: _send_request(url, "/workflows/w/runs", {}), range(5000)))
    _send_request(url, "/api/workflows/signal/go", {})


def _follow_peer(follower: ServerProcess, url: str, last_id: str) -> None:
    follower.reload_config(mesh={"peers": [{"name": f"peer{urlsplit(url).port}", "url": url}]})
    wait_until(lambda: last_id in str(request_json(follower.url, "/events/recent?kind=k&limit=1")), 0.1)
    follower.reload_config(mesh={"peers": []})


def _catch_up_with_node(follower: ServerProcess, publish_body: object, publish_count: int) -> None:
    with run_node(f"peer-{token_hex(4)}") as peer:
        responses = [request_json(peer.url, "/events/publish", publish_body) for _ in range(publish_count)]
        _follow_peer(follower, peer.url, responses[-1]["ids"][-1])


def _catch_up_with_agentx(follower: ServerProcess, count: int, **fields: object) -> None:
    name = f"agentx-{token_hex(4)}"
    template = json.loads(ENVELOPE) | {"node": name, "kind": "k", **fields}
    with _serve_agentx_ring(name, [template | {"id": f"{name}-{n}"} for n in range(count)]) as url:
        _follow_peer(follower, url, f"{name}-{count - 1}")


@contextmanager
def _serve_agentx_ring(name: str, events: list[object]) -> Iterator[str]:
    """Serve `events` as an idle AgentX node does, and yield its URL."""
    page, newest = (json.dumps({"events": it}).encode() for it in (events, events[-1:]))
    stopped = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        """Responds to the requests of one catch-up."""

        def do_GET(self) -> None:
            self.wfile.write(b"HTTP/1.0 200 OK\r\nx-agentx-feed: 1\r\n\r\n")
            if self.path.startswith("/events?"):
                self.wfile.write(f": feed {name}\n\n".encode())
                stopped.wait()
            elif self.path.startswith("/events/recent"):
                self.wfile.write(newest if "limit=1" in self.path else page)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            stopped.set()
            server.shutdown()


def _list_history_cases(node: ServerProcess) -> Iterator[tuple[str, Callable[[], object]]]:
    """Yield the cases for a node with default settings."""

    def publish_concurrently(body: object) -> None:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda _: _send_request(node.url, "/events/publish", body), range(8)))

    def replay_stream(type_: str) -> None:
        [last] = request_json(node.url, f"/events/recent?type={type_}&limit=1")["events"]
        with urlopen(f"{node.url}/events?format=envelope&cursor=start&type={type_}", timeout=120) as stream:
            next(line for line in stream if last["id"].encode() in line)

    text_events = [{"type": "text", "data": {"a": token_hex(8000)}} for _ in range(450)]
    dense_events = [{"type": "dense", "data": {"a": [{}] * 4000}}] * 36
    for type_, events in ("text", text_events), ("dense", dense_events):
        body = {"events": [{"kind": "k", "summary": "s", **event} for event in events]}
        yield f"Storing events with 16 KB of {type_} `data`", partial(publish_concurrently, body)
        yield "... a range of them", partial(_send_request, node.url, f"/events/history?type={type_}")
        yield "... a stream of them from disk", partial(replay_stream, type_)
        yield "... a catch-up of them", partial(_catch_up_with_node, node, body, 4)
    yield "A catch-up of 200,000 events", partial(_catch_up_with_node, node, _build_publish(10_000), 20)
    yield "A catch-up of 100,000 events from AgentX", partial(_catch_up_with_agentx, node, 100_000)
    yield "... of 60 MB", partial(_catch_up_with_agentx, node, 3700, data={"a": "x" * 16_000})


def _list_cases(node: ServerProcess) -> list[tuple[str, Callable[[], object]]]:
    url = node.url

    def make_case(path: str, body: object = None) -> Callable[[], None]:
        return partial(_send_request, url, path, body)

    publish = partial(make_case, "/events/publish")
    audit_entry = {"category": "tool", "event": "tool.start", "source": "worker"}
    fill_step = publish(_build_publish(10_000))
    return [
        ("10,000 events, long summaries", publish(_build_publish(10_000, summary="é \n" * 140))),
        ("10,000 events with `data`", publish(_build_publish(10_000, data={"a": [1, {}, "x" * 600]}))),
        ("500 events with 16 KB of text", publish(_build_publish(500, data={"a": "é" * 8000}))),
        ("290,000 JSON values", publish(_build_publish(58, data={"a": [[]] * 2490}))),
        ("A task of 4 MB", make_case("/task", {"agent": "echo", "message": '"😀\n' * 1_000_000})),
        ("500,000 lines of stderr", make_case("/task", {"agent": "chatty", "message": "m"})),
        (
            "500 audit events",
            make_case("/api/events/batch", {"events": [audit_entry | {"data": {"a": "x" * 16_000}}] * 500}),
        ),
        ("A page of 8 MB of audit events", make_case("/api/events?limit=1000")),
        ("10,000 events to 300 distinct filters", partial(_publish_to_readers, url)),
        ("One signal to 5,000 runs", partial(_signal_runs, url)),
        (f"Filling a ring of {_RING_SIZE:,}", lambda: [fill_step() for _ in range(_RING_SIZE // 8000)]),
        ("A digest of it", make_case("/task", {"agent": "digester", "message": "m"})),
        (
            "An audit event's parent in it",
            make_case("/api/events", audit_entry | {"parentEventId": "0" * 36}),
        ),
        ("A read of it by time", make_case("/events/recent?since=2001-01-01")),
        ("A read of it by root", make_case("/events/recent?root=none")),
        ("A read of it by type", make_case("/events/recent?skip=t1")),
        ("A pull from it", make_case("/agents/digester/events?since=2001-01-01")),
    ]


def collect_measurements() -> Iterator[Measurement]:
    raise_open_file_limit()
    yield from _measure_cases(_list_cases, **_SETTINGS)
    yield from _measure_cases(_list_history_cases)
    yield _measure_large_state()


def _measure_large_state() -> Measurement:
    command = instrumented_node.__file__, "serve", "--bind", "127.0.0.1:0", "--app", large_state_app.__file__
    with TemporaryDirectory() as directory, run_server(*command, directory=Path(directory)) as node:
        instrumented_node.pop_longest_step(node)  # start-up
        _send_request(node.url, "/events/publish", _build_publish(2))
        wait_until(lambda: request_json(node.url, "/events/recent?kind=done")["events"], 0.1)
        step_ms, _ = instrumented_node.pop_longest_step(node)
    return Measurement("Committing and loading 250,000 keys of a consumer's state", step_ms, "ms", TARGET_MS)


def _measure_cases(
    list_cases: Callable[[ServerProcess], Iterable[tuple[str, Callable[[], object]]]], **settings: object
) -> Iterator[Measurement]:
    with run_node("a", (instrumented_node.__file__,), **settings) as node:
        instrumented_node.pop_longest_step(node)  # start-up
        for label, run_case in list_cases(node):
            run_case()
            _send_request(node.url, "/health")
            step_ms, task_name = instrumented_node.pop_longest_step(node)
            if step_ms > TARGET_MS:
                print(f"event_loop: the slow task is {task_name}", file=sys.stderr)
            yield Measurement(label, step_ms, "ms", TARGET_MS)
