"""Runs an external implementation as a node: writes its `agentx.json` and reads its envelope stream."""

import os
from collections.abc import AsyncIterator, Callable, Container, Iterable, Sequence
from pathlib import Path
from typing import Any

import msgspec
import trio

from feedmesh.actors.events.decoding import decode_envelope, decode_json
from feedmesh.actors.events.envelope import Envelope
from feedmesh.actors.events.sse import SseParser
from feedmesh.actors.feed.frames import FEED_HEADER
from feedmesh.actors.settings.agentx import AGENTX_FILE
from feedmesh.sim.real.clock import SharedClock
from feedmesh.sim.real.process import Process
from feedmesh.sim.scenario.setup import NodeSetup
from feedmesh.sim.world.interface import StepError
from feedmesh.transport import ClientResponse, TransportClient, TransportError

# In real seconds. The command may first have to start a virtual machine or run a compiler.
_LISTEN_TIMEOUT_S = 30
_HEALTH_POLL_INTERVAL_S = 0.02


class _RecentResponse(msgspec.Struct):
    events: list[msgspec.Raw]


class CommandProcess(Process):
    """The process of a node that has a `command`. It is observed only through HTTP and its output."""

    def __init__(
        self, directory: Path, setup: NodeSetup, client: TransportClient, clock: SharedClock
    ) -> None:
        assert setup.command
        self._config_path = directory / AGENTX_FILE
        self._client = client
        self._clock = clock
        self._url = f"http://{setup.settings.node.bind}"
        self._ring_size = setup.settings.events.ring_size
        self.write_config(setup)
        secrets = {"MESH_TOKEN": setup.settings.auth.token, "API_KEY": setup.settings.audit.api_key}
        environment = os.environ | {name: value or "" for name, value in secrets.items()}
        argv = [argument.replace("{config}", str(self._config_path)) for argument in setup.command]
        super().__init__(argv, directory / "output", clock, env=environment)

    def write_config(self, setup: NodeSetup) -> None:
        """Write `agentx.json`. Timers are divided by the clock's speed, as the command uses real time."""
        settings = setup.settings
        self._setup = setup
        config = msgspec.to_builtins(settings, enc_hook=lambda seconds: seconds / self._clock.speed)
        config["node"]["id"] = settings.node.id or settings.node.name
        for peer in config["mesh"]["peers"]:
            peer["token"] = peer["token"] or settings.auth.token
        for agent_id in setup.scripts:
            config["agents"][agent_id]["builtin"] = "echo"
        del config["workflows"]  # this key has a different meaning in AgentX
        self._config_path.write_bytes(msgspec.json.format(msgspec.json.encode(_normalize_config(config))))

    @property
    def _headers(self) -> dict[str, str]:
        return {"authorization": f"Bearer {self._setup.settings.auth.token}"}

    async def wait_until_listening(self) -> None:
        with trio.move_on_after(_LISTEN_TIMEOUT_S * self._clock.speed):
            while self.child.poll() is None:
                try:
                    async with self._client.request("GET", f"{self._url}/health", self._headers):
                        return
                except TransportError:
                    await trio.sleep(_HEALTH_POLL_INTERVAL_S * self._clock.speed)
            raise StepError(await self.describe_exit())
        raise StepError(f"no response on `node.bind` ({self._url}) within {_LISTEN_TIMEOUT_S} s")

    async def follow_events(
        self,
        reloaded_ids: Container[str],
        on_events: Callable[[Sequence[Envelope]], None],
        on_incomplete: Callable[[], None],
        *,
        task_status: trio.TaskStatus[None],
    ) -> None:
        """Pass the node's events to `on_events`, from its first event until the stream closes.

        `reloaded_ids` are the events of earlier boots, which a history puts back in the ring at boot.
        Calls `on_incomplete` whenever events may have been missed, which includes the end of the stream.
        """
        started = False
        with trio.move_on_after(_LISTEN_TIMEOUT_S * self._clock.speed) as connect_scope:
            try:
                async with self._client.request(
                    "GET", f"{self._url}/events?format=envelope", self._headers
                ) as stream:
                    if stream.status != 200 or FEED_HEADER not in stream.headers:
                        raise TransportError("the node has no envelope stream")
                    recent_events = await self._fetch_recent_events()
                    connect_scope.deadline, started = float("inf"), True
                    task_status.started()
                    new_events = [event for event in recent_events or () if event.id not in reloaded_ids]
                    if recent_events is None or len(new_events) >= self._ring_size:
                        on_incomplete()
                    async for events in _read_envelope_stream(stream, new_events):
                        await self._publish_scripted_steps(events)
                        on_events(events)
            except TransportError:
                pass
        on_incomplete()
        if not started:
            task_status.started()

    async def _publish_scripted_steps(self, events: Sequence[Envelope]) -> None:
        """Publish the `task:step` events of each task that `events` start, since an echo agent has no steps."""
        for event in events:
            script = self._setup.scripts.get(event.agent_id or "")
            if (
                script
                and script.steps
                and (event.node, event.type) == (self._setup.settings.node.name, "task:started")
            ):
                cause = {"agentId": event.agent_id, "rootId": event.root_id, "parentId": event.id}
                step = {"kind": "agent", "type": "task:step", "summary": "step", **cause}
                body = msgspec.json.encode({"events": [step] * script.steps})
                headers = self._headers | {"content-type": "application/json"}
                async with self._client.request("POST", f"{self._url}/events/publish", headers, body):
                    pass

    async def _fetch_recent_events(self) -> list[Envelope] | None:
        async with self._client.request("GET", f"{self._url}/events/recent", self._headers) as response:
            body = b""
            while data := await response.receive():
                body += data
        try:
            return _decode_envelopes(decode_json(body, _RecentResponse).events)
        except ValueError:
            return None


async def _read_envelope_stream(
    stream: ClientResponse, recent_events: Sequence[Envelope]
) -> AsyncIterator[Sequence[Envelope]]:
    yield recent_events
    recent_ids = {event.id for event in recent_events}  # The stream opened first, so it may repeat these.
    parser = SseParser()
    while not parser.overflowed and (data := await stream.receive()):
        events = _decode_envelopes(
            frame.data or b"" for frame in parser.feed(data) if frame.event == b"envelope"
        )
        yield [event for event in events if event.id not in recent_ids]


def _decode_envelopes(documents: Iterable[bytes | msgspec.Raw]) -> list[Envelope]:
    return list(filter(None, map(decode_envelope, documents)))


def _normalize_config(value: Any, key: str = "") -> Any:
    """Drop the `None` values, and give each `retention` the unit that it requires."""
    if isinstance(value, dict):
        return {name: _normalize_config(item, name) for name, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [_normalize_config(item) for item in value]
    return f"{value:f}s" if key == "retention" and isinstance(value, float) else value
