"""NATS JetStream doing the feed's job: acknowledged publishes to a stream on disk, mirrored to a second server.

JetStream acknowledges a message once it is written, without a flush. The client speaks the text protocol
directly, with messages that are encoded in advance, so that it takes almost no CPU from the servers.
"""

import json
import re
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.load import ENVELOPE, TIMEOUT_S, find_program, wait_until

_BATCH_SIZE = 1000
# The next batch is sent before the previous one is acknowledged, so the server never waits for the client.
_MAX_UNACKNOWLEDGED = 2 * _BATCH_SIZE


class _NatsClient:
    """One connection, subscribed to a subject of its own for replies."""

    def __init__(self, port: int) -> None:
        self._socket = socket.create_connection(("127.0.0.1", port), TIMEOUT_S)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._reply_subject = b"reply%d" % port
        self._socket.sendall(b'CONNECT {"verbose": false}\r\nSUB %b 1\r\n' % self._reply_subject)
        self._partial_line = b""

    def call_api(self, subject: str, body: object = None) -> Any:
        document = b"" if body is None else json.dumps(body).encode()
        self._socket.sendall(self._encode_message(f"$JS.API.{subject}", document))
        while not (response := re.search(rb"^\{.*", self._receive_lines(), re.MULTILINE)):
            pass
        return json.loads(response[0])

    def publish_messages(self, count: int) -> None:
        """Publish `count` messages, rounded up to whole batches, and wait for all acknowledgements."""
        batch = self._encode_message("events", ENVELOPE) * _BATCH_SIZE
        sent_count = acknowledged_count = 0
        while acknowledged_count < count:
            if sent_count < count and sent_count + _BATCH_SIZE - acknowledged_count <= _MAX_UNACKNOWLEDGED:
                self._socket.sendall(batch)
                sent_count += _BATCH_SIZE
            else:
                acknowledged_count += self._receive_lines().count(b'"seq"')

    def _encode_message(self, subject: str, payload: bytes) -> bytes:
        return b"PUB %b %b %d\r\n%b\r\n" % (subject.encode(), self._reply_subject, len(payload), payload)

    def _receive_lines(self) -> bytes:
        """Read once, and return the lines that are then complete."""
        if not (chunk := self._socket.recv(1 << 20)):
            raise ConnectionError("nats-server closed the connection")
        lines, _, self._partial_line = (self._partial_line + chunk).rpartition(b"\n")
        if b'"error"' in lines or b"-ERR" in lines:
            raise RuntimeError(f"nats-server responded with an error: {lines[:500]!r}")
        if b"PING" in lines:
            self._socket.sendall(b"PONG\r\n")
        return lines

    def close(self) -> None:
        self._socket.close()


@contextmanager
def _run_nats_server(name: str, leaf_config: str) -> Iterator[dict[str, int]]:
    """Yield the server's ports, by the kind of connection: `client`, and `leafnode` if it accepts those."""
    with TemporaryDirectory() as directory:
        config, log = Path(directory, "nats.conf"), Path(directory, "nats.log")
        log.touch()
        config.write_text(
            f'server_name: {name}\nlisten: "127.0.0.1:-1"\nlog_file: "{log}"\n'
            f'jetstream {{ store_dir: "{directory}", domain: {name} }}\nleafnodes {{ {leaf_config} }}\n'
        )
        with subprocess.Popen([find_program("nats-server"), "--config", config]) as process:
            try:
                wait_until(lambda: "Server is ready" in log.read_text())
                ports = re.findall(r"Listening for (\w+) connections on [\d.]+:(\d+)", log.read_text())
                yield {kind: int(port) for kind, port in ports}
            finally:
                process.kill()


def measure_mirror_rate(count: int) -> float:
    """Return messages per second, from the first publish until the mirror has stored all `count`."""
    with ExitStack() as stack:
        ports = stack.enter_context(_run_nats_server("a", 'listen: "127.0.0.1:-1"'))
        remotes = f'remotes: [{{ url: "nats://127.0.0.1:{ports["leafnode"]}" }}]'
        mirror_ports = stack.enter_context(_run_nats_server("b", remotes))
        origin, mirror = (
            stack.enter_context(closing(_NatsClient(it["client"]))) for it in (ports, mirror_ports)
        )
        origin.call_api("STREAM.CREATE.origin", {"name": "origin", "subjects": ["events"], "storage": "file"})
        source = {"name": "origin", "external": {"api": "$JS.a.API"}}
        mirror.call_api("STREAM.CREATE.mirror", {"name": "mirror", "mirror": source, "storage": "file"})

        def publish_and_wait(count: int, total_count: int) -> None:
            origin.publish_messages(count)
            wait_until(lambda: mirror.call_api("STREAM.INFO.mirror")["state"]["messages"] == total_count)

        publish_and_wait(_BATCH_SIZE, _BATCH_SIZE)  # The mirror is then connected.
        start_time = time.perf_counter()
        publish_and_wait(count, _BATCH_SIZE + count)
        return count / (time.perf_counter() - start_time)
