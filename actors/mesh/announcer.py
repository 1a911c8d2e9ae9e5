"""Announcements: short messages to the whole mesh. Each is one event, which peers read from the feed."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import trio

from feedmesh.actors.events import lineage
from feedmesh.actors.events.bus import Bus
from feedmesh.actors.events.envelope import Draft, Envelope
from feedmesh.actors.settings import Settings
from feedmesh.transport.channels import drain_channel, send_without_yielding

# AgentX's limits.
MAX_TEXT_CHARS = 2000
MAX_AUTHOR_CHARS = 100


@dataclass(slots=True)
class AnnounceRequest:
    draft: Draft
    caller_lineage: lineage.Lineage | None
    envelope: Envelope | None = None  # stays `None` if the node stops first
    finished: trio.Event = field(default_factory=trio.Event)


class Announcer:
    """Validates announcements and publishes them on the bus, in the order of their arrival."""

    def __init__(
        self,
        bus: Bus,
        settings: Callable[[], Settings],
        request_sender: trio.MemorySendChannel[AnnounceRequest],
    ) -> None:
        self._bus = bus
        self._settings = settings
        self._request_sender = request_sender

    async def run(self, requests: trio.MemoryReceiveChannel[AnnounceRequest]) -> None:
        batch: list[AnnounceRequest] = []
        with requests:
            try:
                async for first in requests:
                    batch = [first, *drain_channel(requests)]
                    await self._bus.wait_for_capacity()
                    for request in batch:
                        with lineage.use_lineage(request.caller_lineage):
                            [request.envelope] = self._bus.create_envelopes([request.draft])
                        request.finished.set()
            finally:
                for request in batch + drain_channel(requests):
                    request.finished.set()

    async def announce(self, text: str, by: str | None = None) -> Envelope:
        """Publish `text`, with `by` as its author.

        Raises `ValueError` if `text` is blank or too long, and `trio.ClosedResourceError` after shutdown.
        """
        if not text.strip():
            raise ValueError("`text` is blank")
        if len(text) > MAX_TEXT_CHARS:
            raise ValueError(f"`text` has {len(text):,} characters; the limit is {MAX_TEXT_CHARS:,}")
        draft = Draft("announce", "announce", *attribute_to_author(text, by, self._settings()))
        request = AnnounceRequest(draft, lineage.current.get())
        with suppress(trio.BrokenResourceError):
            await send_without_yielding(self._request_sender, request)
            await request.finished.wait()
        if request.envelope is None:
            raise trio.ClosedResourceError("this node has stopped")
        return request.envelope


def attribute_to_author(text: str, by: str | None, settings: Settings) -> tuple[str, str | None]:
    """Return an event's summary and agent id. An author `by` that is not an agent becomes a prefix."""
    by = (by or "").strip()[:MAX_AUTHOR_CHARS]
    if by in settings.agents:
        return text, by
    return f"{by}: {text}" if by else text, None
