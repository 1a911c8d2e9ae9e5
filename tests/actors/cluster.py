"""Real nodes on the simulated network, for tests that call one route or stub one misbehaving peer."""

import json
import random
import uuid
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from urllib.parse import urlencode

import trio

from feedmesh.actors.events.sse import SseParser
from feedmesh.actors.events.timestamps import format_timestamp
from feedmesh.actors.host.assets import read_asset
from feedmesh.actors.host.memory_database import MemoryDatabase
from feedmesh.actors.node import Node
from feedmesh.actors.runtime import CommandError, Runtime
from feedmesh.actors.settings.document import build_document
from feedmesh.actors.settings.permissions import ALL_PERMISSIONS
from feedmesh.actors.settings.validation import build_settings
from feedmesh.sim.world.faulty_database import FaultyDatabase, FaultyMarker, MemoryMarker
from feedmesh.transport import Route, TransportError
from feedmesh.transport.background import open_background_nursery
from feedmesh.transport.memory import Network

TOKEN = "mesh-token"
API_KEY = "api-key"
EPOCH_S = 1_800_000_000
LOOPBACK_URL = "http://127.0.0.1:18800"


@dataclass
class BufferedResponse:
    """An HTTP response whose body has been read completely."""

    status: int
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class CrashableDatabase:
    """The database handle of one boot. Once `crashed` is set, every commit fails."""

    def __init__(self, database):
        self.database, self.crashed = database, False
        self.migrate, self.query = database.migrate, database.query

    async def commit(self, transactions):
        await trio.lowlevel.checkpoint()
        return ["crashed"] * len(transactions) if self.crashed else await self.database.commit(transactions)


class NodeFixture:
    """One node under test, with its config, and the database, events and log that persist across restarts."""

    def __init__(self, cluster, name, config, functions):
        self.cluster, self.name, self.config, self.functions = cluster, name, config, functions
        self.disk = MemoryDatabase()
        self.database = FaultyDatabase(self.disk)
        self.marker = MemoryMarker()
        self.dispatched = []  # across restarts
        self.log = []
        self.skew_s = 0

    def build_settings(self):
        auth = {"token": TOKEN, "localPermissions": sorted(ALL_PERMISSIONS)}
        base = {"node": {"name": self.name}, "auth": auth, "audit": {"apiKey": API_KEY}}
        document = build_document(base, "test").merge_with(build_document(self.config, "test"))
        return build_settings(document, other_agents=self.functions)

    async def start(self):
        async def reject_command(command):
            raise CommandError("the cluster fixture does not run commands")

        async def read_settings():
            return self.build_settings()

        rng = self.cluster.rng
        self.host = self.cluster.network.attach(self.name)
        database = self._crashable_database = CrashableDatabase(self.database)
        runtime = Runtime(
            server=self.host.server,
            client=self.host.client,
            database=database,
            history_marker=FaultyMarker(self.marker, self.database),
            now=lambda: EPOCH_S + trio.current_time() + self.skew_s,
            monotonic=trio.current_time,
            random=rng.random,
            new_id=lambda: str(uuid.UUID(int=rng.getrandbits(128), version=4)),
            log=self.log.append,
            record_batch=lambda events: database.crashed or self.dispatched.extend(events),
            run_command=reject_command,
            read_settings=read_settings,
            read_asset=read_asset,
            sleep=trio.sleep,
        )
        self.node = Node(self.build_settings(), runtime, self.functions)
        self.bus = self.node.bus
        self._scope, self._stopped = trio.CancelScope(), trio.Event()

        async def run_node(task_status):
            with self._scope:
                await self.node.run(task_status=task_status)
            self._stopped.set()

        await self.cluster.nursery.start(run_node)
        return self

    async def stop(self, *, crash=False):
        if crash:
            self._crashable_database.crashed = True
            self.host.detach()
        marker_text = self.marker.text
        self._scope.cancel()
        await self._stopped.wait()
        if crash:  # A killed process would not have changed it.
            self.marker.text = marker_text

    async def restart(self, *, crash=False, down_s=1):
        await self.stop(crash=crash)
        await trio.sleep(down_s)
        await self.start()

    async def reload(self, **sections):
        self.config = self.config | sections
        return await self.post("/reload")

    async def send_request(self, method, path, body=b"", headers=None, *, from_remote_host=False):
        """Send a request over simulated loopback, or from another host if `from_remote_host` is set."""
        client, base = (
            (self.cluster.remote_client, Network.get_url(self.name))
            if from_remote_host
            else (self.host.client, LOOPBACK_URL)
        )
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        async with client.request(method, base + path, headers or {}, body) as response:
            received = b""
            while chunk := await response.receive():
                received += chunk
            return BufferedResponse(response.status, dict(response.headers), received)

    async def get(self, path, **query):
        return await self.send_request("GET", f"{path}?{urlencode(query)}")

    async def post(self, path, **body):
        return await self.send_request("POST", path, body)

    @asynccontextmanager
    async def open_stream(self, headers=None, **query):
        async with self.host.client.request(
            "GET", f"{LOOPBACK_URL}/events?{urlencode(query)}", headers or {}
        ) as response:
            yield FrameReader(response)

    async def publish(self, count=1, kind="status", type="status", summary="event", **fields):  # noqa: A002
        first = len(self.dispatched)
        drafts = [
            {"kind": kind, "type": type, "summary": f"{summary} {first + n}", **fields} for n in range(count)
        ]
        envelopes = await self.bus.publish_many(drafts)
        await self.bus.flush()
        return envelopes

    def get_events(self, **fields):
        """Return the dispatched events that match `fields`. Omit audit events unless `kind` is given."""
        found = [
            e for e in self.dispatched if all(getattr(e, name) == value for name, value in fields.items())
        ]
        return [e for e in found if e.kind != "audit" or "kind" in fields]

    def get_timestamp(self):
        """Return the node's wall clock time, in the format of an event's `at`."""
        return format_timestamp(self.node.runtime.get_time_ms())

    def get_event_types(self, **fields):
        return [event.type for event in self.get_events(**fields)]

    def get_feed_changes(self):
        """Return this node's `feed:*` events, as `down`, `up` and `gap`."""
        return [type_[5:] for type_ in self.get_event_types(node=self.name) if type_.startswith("feed:")]


class FrameReader:
    """Reads SSE frames from a streaming response."""

    def __init__(self, response):
        self.response, self._parser, self._frames = response, SseParser(), []

    async def read_frames(self, count):
        while len(self._frames) < count:
            chunk = await self.response.receive()
            assert chunk, "the stream ended"
            self._frames += self._parser.feed(chunk)
        frames, self._frames = self._frames[:count], self._frames[count:]
        return frames


class ClusterFixture:
    """A simulated network on which a test starts nodes and stub servers."""

    def __init__(self, nursery, network):
        self.nursery, self.network, self.rng = nursery, network, random.Random(1)
        self.remote_client = network.attach("remote-client").client

    async def start_node(self, name="a", *, follows=(), functions=None, **config):
        peers = [{"name": peer, "url": Network.get_url(peer)} for peer in follows]
        config["mesh"] = {"peers": peers, **config.get("mesh", {})}
        return await NodeFixture(self, name, config, functions or {}).start()

    async def wait_for_convergence(self):
        """Sleep until messages in flight have arrived. Of the feed's timers, only backoff can expire."""
        await trio.sleep(2)

    def call_in_background(self, call):
        """Await `call` in a background task, ignoring its result and any `TransportError`."""

        async def await_call():
            with suppress(TransportError):
                await call

        self.nursery.start_soon(await_call)

    async def serve_routes(self, name, routes):
        """Start a stub server on the host `name`. `routes` has the form `{"GET /path": handler}`."""
        host = self.network.attach(name)
        table = [Route(*key.split(), handler) for key, handler in routes.items()]
        await self.nursery.start(host.server.serve, table)
        return host


def get_ids(events):
    """Return the ids of `events`, which are envelopes or decoded JSON."""
    return [event["id"] if isinstance(event, dict) else event.id for event in events]


async def read_for(events, seconds=5):
    """Return the items that the async iterator `events` yields within `seconds`."""
    items = []
    with trio.move_on_after(seconds):
        async for event in events:
            items.append(event)
    return items


@asynccontextmanager
async def open_cluster():
    async with open_background_nursery() as nursery:
        network = Network(random.Random(1), latency=(0.005, 0.005))
        await nursery.start(network.run)
        yield ClusterFixture(nursery, network)
