"""Fault injection for the connections that one host opens to another. Faults accumulate until `heal`."""

import random
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Protocol

from feedmesh.transport.memory.timers import Timers

Latency = tuple[float, float]  # minimum and maximum one-way delay, in seconds


@dataclass(frozen=True, slots=True)
class Proxy:
    """A simulated proxy between two hosts. It applies to the first `times` requests that match `path`."""

    status: int | None = None  # respond with this status and an HTML page instead of forwarding
    buffer_bytes: int | None = None  # buffer the response body until it reaches this size or ends
    close_after_s: float | None = None
    authorization: str | None = None  # replaces the request's Authorization header
    path: str | None = None  # a glob over the whole path
    times: int | None = None
    body: bytes | None = None  # with `status`, replaces the HTML page
    headers: tuple[tuple[str, str], ...] = ()  # with `status`


class LinkConnection(Protocol):
    """The methods that a link calls on its open connections."""

    def reset(self) -> None: ...

    def handle_link_healed(self) -> None: ...


class Jitter:
    """Chooses the position of a latency within its range, as a fraction from 0 to 1.

    One random value is drawn per timestamp, so that data sent at the same time arrives at the same time. A
    simulation's cost is proportional to its number of distinct timestamps, and the scheduler still shuffles
    the tasks that run at the same timestamp.
    """

    def __init__(self, rng: random.Random) -> None:
        self._rng = rng
        self._timestamp = -1.0
        self._fraction = 0.0

    def get_fraction(self, timestamp: float) -> float:
        if timestamp != self._timestamp:
            self._timestamp, self._fraction = timestamp, self._rng.random()
        return self._fraction


class NetworkLink:
    """The open connections from one host to another, and the faults that currently apply to them."""

    def __init__(
        self, timers: Timers, jitter: Jitter, latency: Latency, split_rng: random.Random | None
    ) -> None:
        self.split_rng = split_rng  # if set, it chooses the bytes at which reads are split
        self.timers = timers
        self.connections: dict[LinkConnection, None] = {}  # an ordered set
        self._jitter = jitter
        self._default_latency = latency
        self.heal()

    def heal(self) -> None:
        """Clear every fault. Data delayed by `drop` or buffered by a proxy is then delivered."""
        self.dropping = False
        self.refusing = False
        self._added_latency: Latency | None = None
        self.bandwidth: float | None = None
        self.slice_bytes: int | None = None
        self.break_after_bytes: int | None = None
        self.proxies: list[Proxy] = []
        self._proxy_request_counts: list[int] = []  # parallel to `proxies`
        for connection in list(self.connections):
            connection.handle_link_healed()

    def drop(self) -> None:
        """Stop delivering data, connects and closes in both directions until `heal`. No error is raised."""
        self.dropping = not self.refusing

    def reset(self) -> None:
        """Reset the open connections, and refuse new ones until `heal`."""
        self.dropping, self.refusing = False, True
        self._reset_connections()

    def degrade(
        self,
        *,
        latency: Latency | None = None,
        bandwidth: float | None = None,
        slice_bytes: int | None = None,
        break_after_bytes: int | None = None,
    ) -> None:
        """Add latency or limits to the link.

        Added latencies are summed, and the sum replaces the default latency. If a limit is already set, the
        stricter value applies. Each limit is per connection. `break_after_bytes` counts the bytes of the
        response body that arrive after this call.
        """
        if latency:
            min_s, max_s = self._added_latency or (0, 0)
            self._added_latency = min_s + latency[0], max_s + latency[1]
        self.bandwidth = _get_stricter_limit(self.bandwidth, bandwidth)
        self.slice_bytes = _get_stricter_limit(self.slice_bytes, slice_bytes)
        self.break_after_bytes = _get_stricter_limit(self.break_after_bytes, break_after_bytes)

    def add_proxy(self, proxy: Proxy) -> None:
        """Add `proxy`, and reset the open connections, since they do not pass through it."""
        self.proxies.append(proxy)
        self._proxy_request_counts.append(0)
        self._reset_connections()

    def select_proxies(self, path: str) -> list[Proxy]:
        """Return the proxies that apply to a request for `path`, up to the first that responds itself.

        The request counts toward the `times` limit of each proxy returned.
        """
        selected = []
        for index, proxy in enumerate(self.proxies):
            if self._proxy_request_counts[index] != proxy.times and fnmatchcase(path, proxy.path or "*"):
                self._proxy_request_counts[index] += 1
                selected.append(proxy)
                if proxy.status is not None:
                    break
        return selected

    def get_arrival_time(self) -> float:
        """Return the arrival time of data that is sent now, rounded to the millisecond."""
        now = self.timers.now()
        min_s, max_s = self._added_latency or self._default_latency
        return (now + min_s + (max_s - min_s) * self._jitter.get_fraction(now) + 0.0005) // 0.001 / 1000

    def _reset_connections(self) -> None:
        for connection in list(self.connections):
            connection.reset()


def _get_stricter_limit[Limit: float](old: Limit | None, new: Limit | None) -> Limit | None:
    return min((limit for limit in (old, new) if limit is not None), default=None)
