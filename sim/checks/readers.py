"""Checks that an external reader gets each matching event once and in order, or a gap, across reconnects.

Each stream is verified from the position that its cursor had when the node sent that cursor.
"""

import math
from collections import deque
from collections.abc import Iterator
from itertools import chain
from urllib.parse import parse_qsl

import msgspec

from feedmesh.sim.checks.digests import iter_digest_failures
from feedmesh.sim.checks.liveness import get_delivery_timeout_s
from feedmesh.sim.checks.remote_consumers import CONSUMER_PATH
from feedmesh.sim.checks.results import CheckContext, CheckFailure, Finding, describe_event
from feedmesh.sim.checks.served import (
    CursorRange,
    HiddenGapError,
    ServedBus,
    ServedBuses,
    WrongResponseError,
    is_checkable,
)
from feedmesh.sim.trace.records import Wrote
from feedmesh.sim.trace.views import BusEntry, Call, TraceView
from feedmesh.sim.trace.views.frames import convert_message_to_sse, iter_frames
from feedmesh.sim.trace.views.selection import QueryFilter

# A node disconnects a reader whose backlog exceeds this.
MAX_BACKLOG_BYTES = 16 * 1024 * 1024
# In a run on real processes, a write is recorded only after it has passed through the node's socket buffer.
_SOCKET_BUFFER_BYTES = 512 * 1024


def check_reader_complete(context: CheckContext) -> Iterator[Finding]:
    failures = chain(iter_stream_failures(context), iter_digest_failures(context))
    return (it for it, error in failures if not isinstance(error, HiddenGapError))


def iter_stream_failures(context: CheckContext) -> Iterator[tuple[CheckFailure, WrongResponseError]]:
    view, buses = context.view, ServedBuses(context.view)
    follower_streams = {attempt.stream for feed in context.feeds for attempt in feed.attempts}
    cursors_by_filter: dict[object, dict[str, CursorRange]] = {}
    consumer_starts: dict[object, CursorRange] = {}  # by the cursor that the node stored for `start`
    for call in view.calls.values():
        if call.opened.path.startswith(CONSUMER_PATH):
            consumer_starts |= _find_consumer_start(buses, call)
        is_websocket = call.opened.path == "/events/ws"
        is_stream = is_websocket or (call.opened.path == "/events" and call not in follower_streams)
        if not is_stream or not is_checkable(call):
            continue
        assert call.server
        # The recorder puts `Last-Event-ID` first, and it takes precedence over the `cursor` parameter.
        query = dict(reversed(parse_qsl(call.opened.query)))
        cursor = query.pop("cursor", None)
        has_envelopes = query.get("events") != "none" if is_websocket else query.get("format") == "envelope"
        if not has_envelopes or not call.response_sent:
            continue
        cursors = cursors_by_filter.setdefault((call.server.node, *sorted(query.items())), {})
        if cursor and cursor in consumer_starts:
            cursors.setdefault(cursor, consumer_starts[cursor])
        stream = _StreamVerifier(view, buses[call.server], call, QueryFilter(query, call.server.name))
        try:
            if call.status in (101, 200):
                stream.verify_stream(cursor, cursors)
            elif call.status == 400 and cursor in cursors:
                raise WrongResponseError("rejects a cursor that the node sent")
        except WrongResponseError as error:
            message = f"its stream to a reader on {call.opened.source} {error}"
            yield CheckFailure(call.server, stream.t, message, (error.entry, call.opened)), error


def _find_consumer_start(buses: ServedBuses, call: Call) -> dict[object, CursorRange]:
    """If `call` set a remote consumer to `start`, return the position of its cursor, by that cursor."""
    if not (call.succeeded and is_checkable(call) and call.parse_request_body().get("cursor") == "start"):
        return {}
    assert call.server
    assert call.response_sent
    position = buses[call.server].get_start_range(QueryFilter({}, call.server.name), call.response_sent.t)
    return {call.parse_response_body().get("cursor"): position}


class _StreamVerifier:
    """Verifies the frames that the node wrote to one connection. Raises `WrongResponseError`."""

    def __init__(self, view: TraceView, served: ServedBus, call: Call, selector: QueryFilter) -> None:
        assert call.response_sent
        self.t = call.response_sent.t  # of the frame that is being verified
        self._previous_write_time = self.t  # the last time before `t` at which a frame was written
        self._view = view
        self._served = served
        self._call = call
        self._selector = selector
        # The write time and size of each earlier frame that the node may have had queued with later ones.
        self._backlog: deque[tuple[float, int]] = deque()
        self._backlog_bytes = 0

    def verify_stream(self, cursor: str | None, cursors: dict[str, CursorRange]) -> None:
        """Verify the stream that was requested with `cursor`, and add the cursors in it to `cursors`."""
        served, selector = self._served, self._selector
        position = cursors.get(cursor or "") or self._get_start_position(cursor)
        is_gap_checkable = cursor in (None, "start", "boot") or cursor in cursors
        chunks = self._call.written_chunks
        if self._call.status == 101:
            chunks = [Wrote(it.t, it.call, convert_message_to_sse(it.data)) for it in chunks]
        previous_id = None
        for t, _, fields in iter_frames(chunks):
            if t > self.t:
                self._previous_write_time, self.t = self.t, t
            if fields.get(b"event") == b"envelope":
                entry = served.verify_event(_parse_envelope(fields.get(b"data", b"")), selector, position.low)
                position = served.advance_to_event(selector, position, entry)
                self._verify_backlog(entry, len(fields[b"data"]))
                if previous_id and fields.get(b"id") == previous_id:
                    raise WrongResponseError(
                        f"has the same cursor before and after {describe_event(entry)}", entry
                    )
            elif fields.get(b"event") == b"gap" and b'"upstream"' in fields.get(b"data", b"").split(b",")[0]:
                position = served.advance_over_upstream_gap(selector, position, t)
            elif fields.get(b"event") == b"gap":
                position = served.advance_over_gap(selector, position, t, needs_cause=is_gap_checkable)
            if id_ := fields.get(b"id"):
                cursors[id_.decode(errors="replace")], previous_id = position, id_
        self._verify_caught_up(position)

    def _get_start_position(self, cursor: str | None) -> CursorRange:
        served, call, boot = self._served, self._call, self._served.boot
        assert call.handled
        match cursor:
            case None:
                return CursorRange(
                    boot, served.count_entries_before(call.handled.t), call.bus_length_at_response
                )
            case "start":
                return served.get_start_range(self._selector, self.t)
            case "boot":
                start = served.get_start_range(self._selector, self.t)
                return start._replace(high=served.machine.boots[boot.resumes_from].first_index)
        return CursorRange(boot, served.first_index, call.bus_length_at_response)

    def _verify_backlog(self, entry: BusEntry, size: int) -> None:
        """Verify the amount that was queued for the reader when `entry` was published."""
        # A replay reads each page after its previous write. An event that the node no longer had by then can
        # only have come from the reader's queue. With a history, any event can have come from the disk.
        evicted_before = self._served.machine.get_evicted_before_index(
            self._served.boot,
            self._previous_write_time - self._view.tolerance_s,
            shared=not self._selector.is_local,
        )
        if entry.index < evicted_before:
            self._backlog.append((self.t, size))
            self._backlog_bytes += size
        while self._backlog and self._backlog[0][0] <= entry.t + self._view.tolerance_s:
            self._backlog_bytes -= self._backlog.popleft()[1]
        limit_bytes = min(self._view.backlog_limit_bytes or MAX_BACKLOG_BYTES, MAX_BACKLOG_BYTES)
        if self._backlog_bytes > limit_bytes + (_SOCKET_BUFFER_BYTES if self._view.tolerance_s else 0):
            raise WrongResponseError(f"stayed open with over {limit_bytes:,} bytes queued", entry)

    def _verify_caught_up(self, position: CursorRange) -> None:
        """Verify that a stream that is open and fully read at the end of the run lacks no event."""
        call, view = self._call, self._view
        written, delivered = (
            sum(len(chunk.data) for chunk in chunks)
            for chunks in (call.written_chunks, call.delivered_chunks)
        )
        is_closed = call.closed and call.closed.t < view.end
        if is_closed or self._served.boot.end < math.inf or view.settled_time is None or written != delivered:
            return
        # The node may have closed the stream since its last write without the reader having noticed.
        end = self._served.count_entries_before(min(self.t, view.end) - get_delivery_timeout_s(view))
        self._served.verify_none_skipped(self._selector, position.high, end)
        self._served.verify_gaps_reported(self._selector, max(position.high, position.reported_index), end)


def _parse_envelope(data: bytes) -> dict[str, object]:
    try:
        return msgspec.json.decode(data, type=dict[str, object])
    except ValueError, msgspec.DecodeError:
        raise WrongResponseError("has an envelope that is not a JSON object") from None
