"""The handler of `startReader`: an external client that follows a node's envelope stream and resumes it."""

import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from urllib.parse import urlencode

import trio

from feedmesh.sim.scenario import steps
from feedmesh.sim.trace import records
from feedmesh.sim.trace.views.frames import convert_message_to_sse, parse_fields
from feedmesh.sim.world.context import StepContext
from feedmesh.sim.world.interface import StepError
from feedmesh.transport import TransportError

# A browser's EventSource waits about this long before it reconnects.
_RETRY_INTERVAL_S = 3
# The step returns after this long even if the stream has not opened, as on a cut link.
_OPEN_TIMEOUT_S = 5


async def run_start_reader(step: steps.StartReader, context: StepContext) -> None:
    reader = _Reader(step, context)
    context.run.request_nursery.start_soon(reader.run)
    with trio.move_on_after(_OPEN_TIMEOUT_S):
        await reader.first_attempt_done.wait()


class _Reader:
    """Reconnects as a browser does: with its newest cursor in `Last-Event-ID`, or for a WebSocket in the URL.

    A remote consumer instead stores its cursor on the node after each read, and loads it for each connection.
    """

    def __init__(self, step: steps.StartReader, context: StepContext) -> None:
        self.first_attempt_done = trio.Event()
        self._step = step
        self._run = context.run
        self._name = step.label or context.marker
        names = ("kind", "type", "skip", "agent", "origin", "cursor")
        self._query = {name: value for name in names if (value := getattr(step, name))}
        if step.root:
            self._query["root"] = context.run.require_labelled_event(step.root, step.node).root_id
        self._last_event_id: str | None = None
        self._stall_s: float = step.stall_s

    async def run(self) -> None:
        while True:
            with suppress(TransportError, StepError), trio.move_on_after(self._step.reconnect_s or math.inf):
                await self._run_connection()
            self.first_attempt_done.set()
            await trio.sleep(_RETRY_INTERVAL_S)

    async def _run_connection(self) -> None:
        step, world = self._step, self._run.world
        source = step.from_ or step.node
        client, node_url = world.get_client(source), world.get_url(source, step.node)
        if step.consumer:
            self._last_event_id = await self._request_cursor("GET") or await self._request_cursor(
                "PUT", "start"
            )
        query, token = dict(self._query), self._run.setups[step.node].settings.auth.token
        headers = {"authorization": f"Bearer {token}"} if token else {}
        if step.websocket:
            query |= {"cursor": self._last_event_id} if self._last_event_id else {}
            async with client.open_socket(f"{node_url}/events/ws?{urlencode(query)}", headers) as messages:

                async def receive_frames() -> bytes:
                    return convert_message_to_sse((await messages.receive()).encode())

                await self._read_stream(receive_frames)
        else:
            headers |= {"last-event-id": self._last_event_id} if self._last_event_id else {}
            url = f"{node_url}/events?{urlencode({'format': 'envelope'} | query)}"
            async with client.request("GET", url, headers, b"") as response:
                if response.status == 200:
                    await self._read_stream(response.receive)

    async def _request_cursor(self, method: str, cursor: str | None = None) -> str | None:
        """Get or put the consumer's cursor. Returns it, or `None` if there is none. Raises `StepError`."""
        step = self._step
        path, token = f"/consumers/{step.consumer}", self._run.setups[step.node].settings.auth.token
        body = {"cursor": cursor} if cursor else None
        response = await self._run.send_request(step.from_ or step.node, step.node, method, path, body, token)
        if (method, response.status) == ("GET", 404):
            return None
        if response.status != 200 or not isinstance(fields := response.parse_json(), dict):
            raise StepError(f"{method} {path} returned {response}")
        return fields.get("cursor")

    async def _read_stream(self, receive: Callable[[], Awaitable[bytes]]) -> None:
        partial_frame = b""
        while chunk := await receive():
            *texts, partial_frame = (partial_frame + chunk).split(b"\n\n")
            if texts:
                previous_id = self._last_event_id
                self._handle_frames([parse_fields(text) for text in texts])
                self.first_attempt_done.set()
                if self._step.consumer and self._last_event_id != previous_id:
                    await self._request_cursor("PUT", self._last_event_id)
                pause_s, self._stall_s = self._stall_s or self._step.delay_s, 0
                if pause_s:
                    await trio.sleep(pause_s)

    def _handle_frames(self, frames: list[dict[bytes, bytes]]) -> None:
        if ids := [frame[b"id"] for frame in frames if b"id" in frame]:
            self._last_event_id = ids[-1].decode(errors="replace")
        types = [frame.get(b"event") for frame in frames]
        event_count, gap_count = types.count(b"envelope"), types.count(b"gap")
        if event_count or gap_count:
            world = self._run.world
            world.add_record(
                records.ReaderReceived(world.now(), self._step.node, self._name, event_count, gap_count)
            )
