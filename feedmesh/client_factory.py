"""`feedmesh.connect`: creates a client for a running node, on real sockets."""

import logging
import random
import time
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from feedmesh.actors.client.client import Client, open_client
from feedmesh.actors.client.responses import NodeError
from feedmesh.actors.client.subscription import ClientRuntime
from feedmesh.actors.events.lineage import Lineage
from feedmesh.actors.feed import ClockReading
from feedmesh.actors.mesh.peer_client import PeerClient
from feedmesh.discovery import get_caller_context, resolve_node_address
from feedmesh.transport import TransportError
from feedmesh.transport.http.client import HttpClient

_LOGGER = logging.getLogger("feedmesh")


@asynccontextmanager
async def connect(
    url: str | None = None,
    *,
    token: str | None = None,
    ca: str | None = None,
    log: Callable[[str], None] = _LOGGER.warning,
) -> AsyncIterator[Client]:
    """Connect to a node, under asyncio or trio.

    An omitted `url`, `token` or `ca` is resolved as it is by the command line.

    `ca` is the path of a file of CA certificates to trust. `log` is called with a message when the connection
    to the node is lost, and when it is restored.
    """
    address, caller = resolve_node_address(url, token, ca), get_caller_context()
    origin = Lineage(caller.root_id, caller.parent_id) if caller.root_id else None
    runtime = ClientRuntime(
        lambda: ClockReading(time.time(), time.monotonic()), random.random, lambda: str(uuid.uuid4()), log
    )
    try:
        http = HttpClient(ca=address.ca)
    except TransportError as error:
        raise NodeError(str(error)) from None
    async with (
        http,
        open_client(PeerClient(http, address.url, address.token), runtime, origin, caller.agent_id) as client,
    ):
        yield client
