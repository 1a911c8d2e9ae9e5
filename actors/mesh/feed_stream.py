"""The HTTP requests of a follower: the SSE stream, and the requests of an AgentX catch-up."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Protocol

from msgspec import Raw, Struct

from feedmesh.actors import feed
from feedmesh.actors.events.decoding import MAX_REQUEST_VALUES, decode_normalized_envelopes
from feedmesh.actors.events.sse import MAX_FRAME_BYTES, Frame, SseParser
from feedmesh.actors.events.stepwise_decoding import decode_json_in_steps
from feedmesh.actors.feed_sse import RESUMABLE_HEADER, decode_event, decode_frame, detect_stream_kind
from feedmesh.actors.mesh.duplicates import DuplicateFilter
from feedmesh.actors.mesh.peer_client import (
    PeerClient,
    describe_status,
    parse_retry_after,
    reserve_response_bytes,
)
from feedmesh.actors.settings import FeedSettings
from feedmesh.transport import ClientResponse
from feedmesh.transport.budget import Reservation, estimate_json_bytes
from feedmesh.transport.concurrency import get_async_library

_STREAM_HEADERS = {"accept": "text/event-stream", "cache-control": "no-cache"}

# Servers and proxies limit a request line to about 8 KiB, and percent-encoding can triple a cursor's size.
MAX_CURSOR_BYTES = 2048

# Decoding this many bytes of events takes a few milliseconds. Then other tasks can run.
_DECODE_STEP_BYTES = 256 * 1024

# A full read of events has fewer lines than this. One of tiny frames would block the event loop, so it is
# parsed in small steps.
_MAX_STEP_LINES = 5000
_DENSE_STEP_BYTES = 16 * 1024

# Enough for a ring of 100,000 envelopes.
_MAX_CATCH_UP_VALUES = 1_200_000


class _RecentBody(Struct):
    events: list[Raw]
    gap: bool = False


class _HealthBody(Struct):
    uptime: float


class FeedStream(Protocol):
    """The response to `OpenStream`, over SSE or a WebSocket."""

    result: feed.StreamResult

    @property
    def requested_delay_s(self) -> float:
        """The delay that the peer requests before the next attempt."""

    @property
    def is_mid_frame(self) -> bool:
        """Whether the last `read_frames` was cancelled with part of a frame received."""

    async def read_frames(self) -> feed.FramesReceived | feed.StreamClosed | feed.ProtocolViolated: ...


@dataclass(frozen=True, slots=True)
class FeedSource:
    """The peer, filters and settings of one attempt. A failed connection raises `TransportError`."""

    peer_client: PeerClient
    filters: Mapping[str, str]  # as query parameters
    settings: FeedSettings
    read_clocks: Callable[[], feed.ClockReading]
    catch_up_reservation: Reservation | None = None  # grows with each large response; its owner releases it

    @asynccontextmanager
    async def open_sse_stream(self, request: feed.OpenStream) -> AsyncIterator[FeedStream]:
        query = {"format": "envelope", **self.filters, "cursor": request.cursor}
        if request.after:
            query["after"] = request.after if is_sendable(request.after) else feed.AGENTX
        async with self.peer_client.request("/events", query, headers=_STREAM_HEADERS) as response:
            yield SseFeedStream(response, parse_retry_after(response.headers, self.read_clocks().wall_s))

    async def fetch_recent(self, request: feed.SendRequest) -> feed.ResponseReceived | feed.ProtocolViolated:
        since = {"since": request.since} if request.since else {}
        query = (
            {**since, "limit": "1"} if request.kind is feed.RequestKind.PROBE else {**self.filters, **since}
        )
        headers: dict[str, str] = {}
        status, body = await self.peer_client.fetch(
            "/events/recent", query, timeout_s=self.settings.answer_timeout_s, on_headers=headers.update
        )
        if status != 200:
            return feed.ProtocolViolated(f"its catch-up answered {describe_status(status)}")
        if self.catch_up_reservation and len(body) > _DECODE_STEP_BYTES:  # larger than one read of a stream
            await _reserve_decoding_bytes(self.catch_up_reservation, body)
        try:
            recent = await decode_json_in_steps(body, _RecentBody, _MAX_CATCH_UP_VALUES)
        except ValueError:
            return feed.ProtocolViolated("its catch-up did not answer with a list of events")
        frames = await _decode_page_events(recent.events)
        return feed.ResponseReceived(feed.RecentPage(tuple(frames), recent.gap, RESUMABLE_HEADER in headers))

    async def fetch_uptime(self) -> feed.ResponseReceived:
        request_time = self.read_clocks()
        status, body = await self.peer_client.fetch("/health", timeout_s=self.settings.answer_timeout_s)
        try:
            seconds = (await decode_json_in_steps(body, _HealthBody, MAX_REQUEST_VALUES)).uptime
        except ValueError:
            return feed.ResponseReceived(None)
        uptime = feed.Uptime(seconds, request_time, self.read_clocks())
        return feed.ResponseReceived(uptime if status == 200 else None)


class SseFeedStream:
    """Decodes an SSE response to frames, and drops the frames that it repeats."""

    def __init__(self, response: ClientResponse, retry_after_s: float) -> None:
        self.result = _classify_response(response)
        self._response = response
        self._retry_after_s = retry_after_s
        self._parser = SseParser()
        self._duplicate_filter = DuplicateFilter()
        self._is_receiving = False
        self._unparsed = b""

    @property
    def requested_delay_s(self) -> float:
        return self._retry_after_s or self._parser.retry_s

    @property
    def is_mid_frame(self) -> bool:
        return self._is_receiving and self._parser.has_partial_frame

    async def read_frames(self) -> feed.FramesReceived | feed.StreamClosed | feed.ProtocolViolated:
        """Return at a complete frame or keep-alive line only, so that a slow stream still times out."""
        while not self._parser.overflowed:
            self._is_receiving = True
            chunk = await self._receive_chunk()
            self._is_receiving = False
            if not chunk:
                return feed.StreamClosed()
            if sse_frames := self._parser.feed(chunk):
                return feed.FramesReceived(tuple(self._decode_new_frames(sse_frames)))
            if (b"\n" in chunk or b"\r" in chunk) and not self._parser.has_partial_frame:
                return feed.FramesReceived(())
        return feed.ProtocolViolated(f"it sent a frame of more than {MAX_FRAME_BYTES >> 10} KiB")

    async def _receive_chunk(self) -> bytes:
        """Return the next read, or a part of it if it has too many lines for one step."""
        if chunk := self._unparsed:
            await get_async_library().lowlevel.checkpoint()
        else:
            chunk = await self._response.receive()
        # `replace` is four times as fast as `count`.
        if len(chunk) > _DENSE_STEP_BYTES and (
            b"\r" in chunk or b"\n" in chunk.replace(b"\n", b"", _MAX_STEP_LINES)
        ):
            chunk, self._unparsed = chunk[:_DENSE_STEP_BYTES], chunk[_DENSE_STEP_BYTES:]
        else:
            self._unparsed = b""
        return chunk

    def _decode_new_frames(self, sse_frames: list[Frame]) -> list[feed.FeedFrame]:
        drop_duplicates = self._duplicate_filter.drop_duplicates
        if self.result == feed.StreamOpened(feed.StreamKind.RESUMABLE):
            return decode_frames(drop_duplicates(sse_frames, lambda it: (it.id, it.event) if it.id else None))
        frames = [frame for sse_frame in sse_frames for frame in decode_frame(sse_frame)]
        return drop_duplicates(frames, _find_event_id)


def is_sendable(cursor: str) -> bool:
    return len(cursor.encode(errors="replace")) <= MAX_CURSOR_BYTES


def decode_frames(sse_frames: list[Frame]) -> list[feed.FeedFrame]:
    """`decode_frame` for a batch. As a fast path, a batch of valid events becomes one `EventsFrame`."""
    last_id = sse_frames[-1].id if sse_frames else None
    documents = [it.data for it in sse_frames if it.event == b"envelope" and it.comment is None and it.data]
    if last_id and len(documents) == len(sse_frames) and (events := decode_normalized_envelopes(documents)):
        return [feed.EventsFrame(events, last_id.decode(errors="replace"))]
    return [frame for sse_frame in sse_frames for frame in decode_frame(sse_frame)]


async def _reserve_decoding_bytes(reservation: Reservation, body: bytes) -> None:
    """Add the memory of `body` and its decoded events to `reservation`, or raise `TransportError`."""
    size = reservation.size
    await reserve_response_bytes(reservation, size + len(body), "/events/recent")
    for start in range(0, len(body), _DECODE_STEP_BYTES):
        size += estimate_json_bytes(body[start : start + _DECODE_STEP_BYTES])
        await get_async_library().lowlevel.checkpoint()
    await reserve_response_bytes(reservation, size, "/events/recent")


async def _decode_page_events(documents: list[Raw]) -> list[feed.FeedFrame]:
    """Decode a catch-up in steps. A full step of valid events is one frame, which is faster to deliver."""
    frames: list[feed.FeedFrame] = []
    step_documents, step_bytes = [], 0
    for document in documents:
        step_documents.append(document)
        step_bytes += len(document)
        if step_bytes >= _DECODE_STEP_BYTES:
            events = decode_normalized_envelopes(step_documents)
            frames += [feed.EventsFrame(events)] if events else map(decode_event, map(bytes, step_documents))
            step_documents, step_bytes = [], 0
            await get_async_library().lowlevel.checkpoint()
    return [*frames, *map(decode_event, map(bytes, step_documents))]


def _find_event_id(frame: feed.FeedFrame) -> str | None:
    if isinstance(frame, feed.EventsFrame):
        return frame.events[0].id
    return frame.event_id if isinstance(frame, feed.GapFrame) else None


def _classify_response(response: ClientResponse) -> feed.StreamResult:
    headers, kind = response.headers, detect_stream_kind(response.headers)
    is_event_stream = headers.get("content-type", "").lower().startswith("text/event-stream")
    if response.status != 200:
        reason = describe_status(response.status)
    elif headers.get("content-encoding", "").lower() not in ("", "identity"):
        reason = "its response is compressed; turn off the proxy's compression for /events"
    elif kind is feed.StreamKind.NO_FEED and not is_event_stream:
        reason = "it answered 200, but not with an event stream; a proxy may be in its place"
    else:
        return feed.StreamOpened(kind)
    return feed.StreamRefused(response.status, reason)
