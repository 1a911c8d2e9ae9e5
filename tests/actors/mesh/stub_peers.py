"""Stub peers that are not feedmesh nodes, so that a test can make a peer misbehave in one specific way."""

import json

import trio

from feedmesh.actors.events.timestamps import format_timestamp
from feedmesh.transport import Response

SSE_HEADERS = {"content-type": "text/event-stream"}
FEED_HEADERS = SSE_HEADERS | {"x-agentx-feed": "1"}
RESUMABLE_HEADERS = FEED_HEADERS | {"x-feedmesh-feed": "1"}
OPENING_FRAME = b": feed b\nid: boot.0\n\n"


def make_envelope(id_, **fields):
    return {
        "id": id_,
        "node": "b",
        "kind": "status",
        "type": "status",
        "at": format_timestamp(0),
        "summary": id_,
    } | fields


def encode_frame(event):
    return b"event: envelope\ndata: %b\n\n" % json.dumps(event).encode()


def make_stream_handler(headers, *chunks, then=trio.sleep_forever):
    """Return a handler that sends `chunks`, then awaits `then`. Its `calls` attribute lists request times."""

    async def write(send):
        for chunk in chunks:
            await send(chunk)
        await then()

    async def handle(request):
        handle.calls.append(trio.current_time())
        return Response(200, headers, write)

    handle.calls = []
    return handle


def make_response_handler(status, body=b"", headers=None):
    async def handle(request):
        return Response(status, headers or {}, body)

    return handle


class StubAgentXPeer:
    """A minimal AgentX peer: a ring for catch-up requests, a stream of new events, and an uptime."""

    def __init__(self, size=1000):
        self.size, self.ring, self.streams, self.count, self.name = size, [], [], 0, "b"
        self.booted_at = -100
        self.catch_up_status = 200
        self.before_catch_up = lambda: None
        self.routes = {
            "GET /events": self._handle_stream,
            "GET /events/recent": self._handle_recent,
            "GET /health": self._handle_health,
        }

    def publish(self, count=1, **fields):
        ids = []
        for _ in range(count):
            self.count += 1
            event = make_envelope(f"e{self.count}", at=format_timestamp(self.count), node=self.name) | fields
            self.ring = [*self.ring, event][-self.size :]
            ids.append(event["id"])
            for stream, query in self.streams:
                if self._matches_query(event, query):
                    stream.send_nowait(encode_frame(event))
        return ids

    def restart(self):
        self.ring, self.booted_at = [], trio.current_time()

    def _matches_query(self, event, query):
        is_foreign = query.get("origin") == "local" and event["node"] != self.name
        return not is_foreign and event["type"] not in query.get("skip", "").split(",")

    async def _handle_stream(self, request):
        stream, frames = trio.open_memory_channel(float("inf"))
        self.streams.append((stream, request.query))

        async def write(send):
            try:
                await send(f": feed {self.name}\n\n".encode())
                while True:
                    chunk = b": ping\n\n"
                    with trio.move_on_after(15):
                        chunk = await frames.receive()
                    await send(chunk)
            finally:
                self.streams.remove((stream, request.query))

        return Response(200, FEED_HEADERS, write)

    async def _handle_recent(self, request):
        query = request.query
        if "origin" in query:
            self.before_catch_up()
        ids = [event["id"] for event in self.ring]
        since = query.get("since")
        events = [
            e
            for e in self.ring[ids.index(since) + 1 if since in ids else 0 :]
            if self._matches_query(e, query)
        ]
        body = {"events": events[-int(query.get("limit", 0)) :]} | (
            {"gap": True} if since and since not in ids else {}
        )
        return Response(self.catch_up_status, {}, json.dumps(body).encode())

    async def _handle_health(self, request):
        return Response(200, {}, json.dumps({"uptime": trio.current_time() - self.booted_at}).encode())
