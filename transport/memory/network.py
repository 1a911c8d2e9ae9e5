"""The simulated network: named hosts and the links between them."""

import random
from collections.abc import Mapping
from functools import lru_cache, partial
from ipaddress import IPv6Address
from typing import NoReturn
from urllib.parse import quote, unquote, urlsplit

import trio

from feedmesh.transport import error_messages
from feedmesh.transport.interface import TransportError
from feedmesh.transport.memory.connection import MemoryConnection
from feedmesh.transport.memory.host import Host
from feedmesh.transport.memory.link import Jitter, Latency, NetworkLink
from feedmesh.transport.memory.observer import Call, Observer
from feedmesh.transport.memory.timers import Timers

_PORT = 18800
_LOOPBACK = "127.0.0.1"


class Network:
    """Creates hosts and links, and routes each new connection to its target host."""

    def __init__(
        self,
        rng: random.Random,
        *,
        latency: Latency = (0.001, 0.001),
        split: bool = False,
        observer: Observer | None = None,
        timers: Timers | None = None,
    ) -> None:
        self._timers = timers or Timers()
        self._jitter = Jitter(rng)
        self._latency = latency
        self._split_rng = rng if split else None
        self._observer = observer or Observer()
        self._hosts: dict[str, Host] = {}
        self._addresses: dict[str, str] = {}
        self._links: dict[tuple[str, str], NetworkLink] = {}
        self._call_count = 0

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> NoReturn:
        """Deliver data until cancelled. Nothing is delivered unless this task is running."""
        task_status.started()
        await self._timers.run()

    @staticmethod
    def get_url(name: str) -> str:
        """Return the URL of host `name`. A host can also reach itself at `http://127.0.0.1:18800`."""
        return f"http://{quote(name, safe='')}:{_PORT}"

    def attach(self, name: str) -> Host:
        """Boot and return the host `name`, replacing any earlier host with that name."""
        self._addresses.setdefault(name, _make_documentation_address(len(self._addresses) + 1))
        host = self._hosts[name] = Host(
            self.get_url(name), self._observer, partial(self._create_connection, name)
        )
        return host

    def get_link(self, source: str, target: str) -> NetworkLink:
        """Return the link that carries both directions of the connections `source` opens to `target`."""
        link = self._links.get((source, target))
        if link is None:
            latency = (0.0, 0.0) if source == target else self._latency
            link = self._links[source, target] = NetworkLink(
                self._timers, self._jitter, latency, self._split_rng
            )
        return link

    def get_connections(self, source: str, target: str) -> list[MemoryConnection]:
        """Return the open connections from `source` to `target`, oldest first."""
        connections = self.get_link(source, target).connections
        return [connection for connection in connections if isinstance(connection, MemoryConnection)]

    def heal(self) -> None:
        for link in self._links.values():
            link.heal()

    def _create_connection(
        self, source: str, method: str, url: str, headers: Mapping[str, str], body: bytes
    ) -> MemoryConnection:
        authority, target, path, query = _split_url(url)
        if target in (_LOOPBACK, "localhost"):
            target = source
        request_headers = {"host": authority, **{name.lower(): value for name, value in headers.items()}}
        self._call_count += 1
        call = Call(self._call_count, source, target, method, path, query, request_headers, body)
        return MemoryConnection(call, self.get_link(source, target), self._observer, self._accept_connection)

    def _accept_connection(self, connection: MemoryConnection) -> bool:
        source, target = connection.call.source, connection.call.target
        remote_address = _LOOPBACK if source == target else self._addresses[source]
        return target in self._hosts and self._hosts[target].server.accept(connection, remote_address)


def _make_documentation_address(number: int) -> str:
    return f"192.0.2.{number}" if number < 255 else str(IPv6Address("2001:db8::") + number)


@lru_cache(maxsize=1024)
def _split_url(url: str) -> tuple[str, str, str, str]:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.netloc:
        raise TransportError(error_messages.INVALID_URL)
    return parts.netloc, unquote(parts.netloc.partition(":")[0]), parts.path or "/", parts.query
