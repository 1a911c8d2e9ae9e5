"""Opens many streams on plain sockets, which cost the benchmark's own process little."""

import socket
from contextlib import ExitStack
from urllib.parse import urlsplit

from benchmarks.load import TIMEOUT_S

_CONNECT_BATCH_SIZE = 50


def open_readers(url: str, path: str, count: int) -> list[socket.socket]:
    readers = [socket.create_connection(("127.0.0.1", urlsplit(url).port), TIMEOUT_S) for _ in range(count)]
    for reader in readers:
        reader.sendall(f"GET {path} HTTP/1.1\r\nhost: localhost\r\n\r\n".encode())
    return readers


def open_idle_streams(url: str, path: str, count: int, stack: ExitStack) -> list[socket.socket]:
    """Return `count` sockets, which `stack` closes. Raises `RuntimeError` if the node rejects a stream."""
    readers: list[socket.socket] = []
    while len(readers) < count:
        batch = [stack.enter_context(it) for it in open_readers(url, path, _CONNECT_BATCH_SIZE)]
        for reader in batch:
            if not (head := reader.recv(4096)).startswith(b"HTTP/1.1 200"):
                raise RuntimeError(f"a stream after the first {len(readers):,} got {head[:400]!r}")
        readers += batch
    return readers
