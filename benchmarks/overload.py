"""One node with default settings and a 1 GiB memory cap, under every kind of load and misbehaviour at once.

The node and its database processes must stay under 512 MB, and it must keep responding. All is on loopback.
"""

import json
import random
import resource
import socket
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from itertools import count
from urllib.parse import urlsplit

import psutil
import trio

from benchmarks.harness import Measurement, ServerProcess, run_node
from benchmarks.stream_sockets import open_idle_streams
from feedmesh.actors.host.file_limits import raise_open_file_limit

SLOW = True

DURATION_S = 60
MEMORY_CAP_BYTES = 1 << 30
MEMORY_TARGET_MB = 512

# They take about half of the memory pool, so that the other loads compete for the rest.
_IDLE_STREAM_COUNT = 5000

_PEER_KINDS = ("huge-card", "endless-card", "malformed-events", "large-data")
_CONNECTION_ERRORS = (OSError, trio.BrokenResourceError)
_FEED_HEAD = b"HTTP/1.0 200 OK\r\nx-agentx-feed: 1\r\nx-feedmesh-feed: 1\r\n\r\n: feed %b\nid: b.0\n\n"
_API_KEY = "benchmark-key"
_SETTINGS = {
    "audit": {"apiKey": _API_KEY},
    "agents": {
        "echo": {"builtin": "echo"},
        **{
            f"verbose{number}": {
                "command": ["sh", "-c", "yes | head -c 4000000; seq 2000 >&2; sleep 3"],
                "workspace": ".",
            }
            for number in range(3)
        },
    },
    "workflows": {
        "waiting": {"steps": [{"waitFor": "never"}]},
        "working": {"steps": [{"agent": "verbose0", "message": "go"}, {"waitFor": "never"}]},
    },
}
_DENSE_DATA: dict[str, object] = {"items": [{}] * 5000}  # 15 KB as JSON, and over 20 times that when decoded


def cap_memory(process: psutil.Process) -> None:
    process.rlimit(resource.RLIMIT_AS, (MEMORY_CAP_BYTES, MEMORY_CAP_BYTES))


def measure_megabytes(node_process: psutil.Process) -> float:
    """Return the resident memory of a node and its database processes. Shared pages count for each."""
    # Until a new child calls `exec`, it has the node's command line and reports the node's own memory.
    children = [
        child for child in node_process.children() if child.cmdline() not in ([], node_process.cmdline())
    ]
    return float(sum(it.memory_info().rss for it in (node_process, *children)) / 1e6)


def _encode_json(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def _build_request(path: str, body: bytes | None = None) -> bytes:
    head = f"{path} HTTP/1.0\r\nHost: localhost\r\n"
    if path.startswith("/api/events"):
        head += f"Authorization: Bearer {_API_KEY}\r\n"
    if body is None:
        return f"GET {head}\r\n".encode()
    return f"POST {head}Content-Length: {len(body)}\r\n\r\n".encode() + body


def _build_websocket_request(message: bytes = b"") -> bytes:
    """Return a handshake, followed by `message` as one text frame with a mask of zeros."""
    handshake = (
        b"GET /events/ws?cursor=start HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\n"
        b"Connection: Upgrade\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
    )
    return handshake + (message and b"\x81\xff" + len(message).to_bytes(8) + bytes(4) + message)


async def _serve_peer(stream: trio.SocketStream) -> None:
    """Respond as the peer whose kind is the first segment of the request's path."""
    with suppress(*_CONNECTION_ERRORS):
        request = bytes(await stream.receive_some())
        kind = request.partition(b"/")[2].partition(b"/")[0]
        if kind.endswith(b"-card"):
            await stream.send_all(b'HTTP/1.0 200 OK\r\n\r\n{"name":"p","channels":[')
            for _ in range(600) if kind == b"huge-card" else count():
                await stream.send_all(b"{}," * 30_000)
            await stream.send_all(b"{}]}")
        elif b"/events" in request:
            await stream.send_all(_FEED_HEAD % kind)
            fields = {"node": kind.decode(), "kind": "k", "type": "t", "at": "2027-01-01T00:00:00.000Z"}
            fields |= {"summary": "", "rootId": "root"}
            for number in count(1):
                data = _DENSE_DATA if kind == b"large-data" else None
                event = _encode_json({"id": f"{kind.decode()}-{number}", **fields, "data": data})
                frames = b"id: b.%d\nevent: envelope\ndata: %b\n\n" % (number, event)
                await stream.send_all(frames if data else (frames + b"event: envelope\ndata: {}\n\n") * 50)
                await trio.sleep(0.05)


async def _send_request(
    port: int, request: bytes, stall_s: float = 0, source_address: str | None = None
) -> str:
    """Send `request`, read nothing for `stall_s`, and return the response's status, or "" if there is none."""
    with suppress(*_CONNECTION_ERRORS):
        async with await trio.open_tcp_stream("127.0.0.1", port, local_address=source_address) as stream:
            if stall_s:
                stream.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            await stream.send_all(request)
            await trio.sleep(stall_s)
            with trio.move_on_after(30):
                return (await stream.receive_some())[9:12].decode()
    return ""


def _list_callers() -> list[tuple[int, bytes, float]]:
    """Return the count, the request and the stall time in seconds of each kind of misbehaving caller."""
    events = [{"kind": "k", "type": f"t{number % 100}", "summary": "s" * 280} for number in range(5000)]
    large_events = [{"kind": "k", "type": "t0", "summary": "", "data": {"text": "x" * 16_000}}] * 400
    large_task = _build_request("/task", _encode_json({"agent": "echo", "message": "x" * 4_000_000}))
    audit_entry = {"category": "tool", "event": "tool.start", "source": "worker", "data": {"a": "x" * 15_000}}
    large_message = _build_websocket_request(_encode_json({"seq": 1, "publish": large_events}))
    run_request = _encode_json({"input": {"items": [{}] * 20_000}})
    return [
        (50, _build_websocket_request(), 20),
        (2, large_message, 5),
        (10, large_message[:-1], 5),  # a message that never completes
        (2, _build_request("/api/events/batch", _encode_json({"events": [audit_entry] * 500})), 0),
        (10, _build_request("/api/events?limit=1000"), 5),
        (100, _build_request("/workflows/waiting/runs", run_request), 0),
        (5, _build_request("/workflows/working/runs", b"{}"), 0),
        *((8, _build_request("/task", b'{"agent":"verbose%d","message":"m"}' % n), 5) for n in range(3)),
        *((1, _build_request(f"/events?format=envelope&cursor=start&skip=t{n}"), 30) for n in range(100)),
        (20, _build_request("/events/recent"), 10),
        (2, _build_request("/events/publish", _encode_json({"events": events})), 0),
        (2, _build_request("/events/publish", _encode_json({"events": large_events})), 0),
        (2, _build_request("/events/publish", b'{"events":[' + b"{}," * 2_500_000 + b"{}]}"), 0),
        (5, large_task, 5),
        (10, large_task[:-1], 5),  # an upload that never completes
        (200, b"GET / HTTP/1.1\r\nCookie: " + b"x" * 60_000, 5),  # a head that never completes
        (2500, b"", 10),  # an idle connection
    ]


async def _run_load(node: ServerProcess, peer_socket: socket.socket, seconds: float) -> list[Measurement]:
    port, process = urlsplit(node.url).port or 0, psutil.Process(node.pid)
    statuses, health_statuses, peak_mb = Counter[str](), Counter[str](), 0.0

    async def repeat_request(request: bytes, stall_s: float, rng: random.Random) -> None:
        while True:
            await trio.sleep(rng.uniform(1, 10))
            source_address = f"127.0.0.{rng.randint(2, 9)}"  # One caller could use only half of a budget.
            statuses[await _send_request(port, request, stall_s, source_address)] += 1

    async def probe_health() -> None:
        while True:
            # It is a caller of its own: the address that holds the idle streams may get 429 for its share.
            health_statuses[await _send_request(port, _build_request("/health"), 0, "127.0.0.10")] += 1
            await trio.sleep(0.5)

    async with trio.open_nursery() as nursery:
        listener = trio.SocketListener(trio.socket.from_stdlib_socket(peer_socket))
        nursery.start_soon(partial(trio.serve_listeners, _serve_peer, [listener]))
        nursery.start_soon(probe_health)
        rng = random.Random(1)
        for caller_count, request, stall_s in _list_callers():
            for _ in range(caller_count):
                nursery.start_soon(repeat_request, request, stall_s, rng)
        end_time = time.monotonic() + seconds
        while time.monotonic() < end_time:
            with suppress(psutil.NoSuchProcess):
                peak_mb = max(peak_mb, measure_megabytes(process))
            await trio.sleep(0.05)
        nursery.cancel_scope.cancel()
    print(
        f"overload: responses by status: {dict(statuses)}; to health probes: {dict(health_statuses)}",
        file=sys.stderr,
    )
    if not (statuses["200"] and health_statuses):
        raise RuntimeError("too few requests finished to measure anything: the machine is too busy")
    failed_probe_count = health_statuses.total() - health_statuses["200"]
    return [
        Measurement("Overload: peak memory, with database processes", peak_mb, "MB", MEMORY_TARGET_MB),
        Measurement("Overload: failed health probes", failed_probe_count, "requests", 0),
        Measurement("Overload: internal errors", statuses["500"], "responses", 0),
        Measurement(
            "Overload: requests refused with 429 or 503", statuses["429"] + statuses["503"], "responses"
        ),
    ]


def collect_measurements(seconds: float = DURATION_S) -> Iterator[Measurement]:
    raise_open_file_limit()
    with socket.create_server(("127.0.0.1", 0)) as peer_socket:
        url = f"http://127.0.0.1:{peer_socket.getsockname()[1]}"
        peers = [{"name": kind, "url": f"{url}/{kind}"} for kind in _PEER_KINDS]
        with run_node("overloaded", mesh={"peers": peers}, **_SETTINGS) as node, ExitStack() as stack:
            cap_memory(psutil.Process(node.pid))
            open_idle_streams(node.url, "/events?format=envelope&kind=none", _IDLE_STREAM_COUNT, stack)
            yield from trio.run(_run_load, node, peer_socket, seconds)
