"""Generates steady traffic for the demo's nodes through their public HTTP routes."""

from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import NamedTuple

import trio

from feedmesh.sim.demo.mesh import DemoMesh
from feedmesh.transport import TransportError

# Longer than any of the demo's tasks takes.
_REQUEST_TIMEOUT_S = 10
_ANNOUNCEMENTS = (
    "Maintenance tonight at 22:00",
    "The staging database is back",
    "Code freeze starts tomorrow",
)


class _TrafficSource(NamedTuple):
    interval_s: float
    node: str
    path: str
    build_body: Callable[[int], object]  # takes the request's sequence number


def _build_status_event(summary: str) -> object:
    return {"kind": "status", "type": "status", "summary": summary}


_SOURCES = (
    # These two are numbered, so that a reader can see which are missing after a gap.
    _TrafficSource(1, "c", "/events/publish", lambda n: _build_status_event(f"reading {n}")),
    _TrafficSource(3, "b", "/events/publish", lambda n: _build_status_event(f"backup {n} is done")),
    _TrafficSource(
        7, "a", "/mesh/task", lambda n: {"peer": "b", "agent": "coder", "message": f"Fix bug {n}"}
    ),
    _TrafficSource(
        11, "a", "/channels/chat/messages", lambda n: {"chatId": f"ticket-{n}", "text": "It is slow"}
    ),
    _TrafficSource(19, "a", "/workflows/release/runs", lambda n: {}),
    _TrafficSource(181, "a", "/workflows/deploy/runs", lambda n: {"input": {"version": f"1.{n}"}}),
    _TrafficSource(
        61,
        "b",
        "/mesh/announce",
        lambda n: {"by": "ops", "text": _ANNOUNCEMENTS[(n - 1) % len(_ANNOUNCEMENTS)]},
    ),
)


async def generate_traffic(mesh: DemoMesh) -> None:
    async def send_request(source: _TrafficSource, n: int) -> None:
        with suppress(TransportError):  # Expected: the user may have stopped the node.
            await mesh.make_client(source.node).fetch(
                source.path, body=source.build_body(n), timeout_s=_REQUEST_TIMEOUT_S
            )

    async def send_periodically(source: _TrafficSource) -> None:
        for n in count(1):
            nursery.start_soon(send_request, source, n)
            await trio.sleep(source.interval_s)

    async with trio.open_nursery() as nursery:
        for source in _SOURCES:
            nursery.start_soon(send_periodically, source)
