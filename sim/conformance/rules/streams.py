"""Rules for the two streams of `GET /events`: the envelope stream (the mesh feed) and the legacy stream."""

import re
from typing import Any

import trio

from feedmesh.actors.events.sse import Frame
from feedmesh.sim.conformance.rules.announcements import (
    GRACE_PERIOD_S,
    MATCHING_FEED_PATHS,
    NON_MATCHING_FEED_PATHS,
    SENDER_NAME,
    run_announcement_probe,
)
from feedmesh.sim.conformance.rules.schemas import (
    FEED_PATH,
    RECENT_PATH,
    Schema,
    add_query,
    decode_envelopes,
    get_ids,
    require_envelopes,
)
from feedmesh.sim.conformance.target import (
    REQUEST_TIMEOUT_S,
    NotCheckedError,
    NotOfferedError,
    Reply,
    RuleViolationError,
    TargetNode,
    make_unique_name,
)

PUBLISH_PATH = "/events/publish"
HEARTBEAT_S = 15
_HEARTBEAT_TOLERANCE_S = 5


class _Status(Schema):
    node: str
    agents: int
    active: list[Any]
    mesh: list[Any]


class _LegacyEvent(Schema):
    id: str
    at: str
    kind: str
    root_id: str
    node: str


async def _read_first_frame(target: TargetNode, path: str) -> Reply:
    async with target.open_request(path) as stream:
        await stream.require_offered().wait_until(lambda: stream.frames)
    return stream


async def probe_feed(target: TargetNode) -> Reply:
    """Open the envelope stream and read up to its first frame."""
    stream = await _read_first_frame(target, FEED_PATH)
    if "x-agentx-feed" not in stream.headers and stream.frames and stream.frames[0].event == b"status":
        raise NotOfferedError("the node returned its legacy stream, as AgentX did before 0.55", stream)
    return stream


def _expect_stream(stream: Reply) -> None:
    stream.expect_status(200)
    stream.expect(stream.is_stream, "the content type is not text/event-stream")


async def check_feed_header(target: TargetNode) -> None:
    """`/events?format=envelope` is an event stream with the header `x-agentx-feed: 1`."""
    try:
        stream = await target.run_once(probe_feed)
    except NotOfferedError as error:
        if "feed" in target.allowed_missing_topics:
            raise
        reason = f"the node has no feed: {error}. To accept an older node, add --allow-missing feed"
        raise RuleViolationError(reason, error.reply or Reply(f"GET {FEED_PATH}")) from None
    _expect_stream(stream)
    stream.expect(
        stream.headers.get("x-agentx-feed") == "1",
        "`x-agentx-feed: 1` is missing, so AgentX treats the node as old",
    )


async def check_feed_opening(target: TargetNode) -> None:
    """The feed opens immediately with the comment `: feed <name>`, and its lines end in LF or CRLF."""
    stream = await target.run_once(probe_feed)
    stream.expect(stream.frames, f"no complete frame arrived within {REQUEST_TIMEOUT_S} s")
    stream.expect(
        (stream.frames[0].comment or b"").startswith(b"feed "), "the first frame is not a `: feed` comment"
    )
    stream.expect(
        not re.search(rb"\r[^\n]", stream.body), "a line ends in a lone CR, which AgentX parses incorrectly"
    )


async def check_feed_catch_up(target: TargetNode) -> None:
    """A node with the feed serves `/events/recent` too, from which followers catch up."""
    await target.run_once(probe_feed)
    (await target.get(add_query(RECENT_PATH, limit=1))).expect_status(200)


async def check_feed_live(target: TargetNode) -> None:
    """A new event is sent immediately, exactly once, as an `envelope` frame."""
    await target.run_once(probe_feed)
    probe = await target.run_once(run_announcement_probe)
    stream = probe.streams[FEED_PATH]
    sent = [event for event in decode_envelopes(stream) if event.id == probe.event.id]
    stream.expect(len(sent) == 1, f"the announcement {probe.event.id} was sent {len(sent)} times")
    stream.expect(
        sent == [probe.event], "the streamed announcement differs from the one in the POST response"
    )


async def check_feed_filters(target: TargetNode) -> None:
    """The feed supports the filters `kind`, `skip`, `origin` and `agent`."""
    await target.run_once(probe_feed)
    probe = await target.run_once(run_announcement_probe)
    if probe.event.id not in get_ids(decode_envelopes(probe.streams[FEED_PATH])):
        raise NotCheckedError("even with no filter, the feed sent nothing")
    for path in (*MATCHING_FEED_PATHS, *NON_MATCHING_FEED_PATHS):
        stream = probe.streams[path]
        was_sent = probe.event.id in get_ids(decode_envelopes(stream))
        stream.expect(
            was_sent == (path in MATCHING_FEED_PATHS), f"an announcement was {'' if was_sent else 'not '}sent"
        )


async def check_feed_heartbeat(target: TargetNode) -> None:
    """An idle feed sends a comment every 15 seconds."""
    await target.run_once(probe_feed)
    if not target.heartbeats:
        raise NotCheckedError("needs --heartbeats")
    timeout_s = HEARTBEAT_S + _HEARTBEAT_TOLERANCE_S
    async with target.open_request(add_query(FEED_PATH, kind=make_unique_name())) as stream:
        await trio.sleep(GRACE_PERIOD_S)
        initial_length = len(stream.body)
        has_heartbeat = await stream.wait_until(
            lambda: re.search(rb"(?m)^:", stream.body[initial_length:]), timeout_s
        )
    stream.expect(has_heartbeat, f"no heartbeat arrived within {timeout_s} s")


def _find_legacy_frames(stream: Reply, marker: bytes) -> list[Frame]:
    """Return the frames that contain `marker`, except for AgentX's `log` frames, which quote events."""
    return [frame for frame in stream.frames if frame.event != b"log" and marker in (frame.data or b"")]


async def check_legacy_status(target: TargetNode) -> None:
    """`/events` opens with a `status` frame, whatever the filter."""
    for path in ("/events", "/events?type=run"):
        stream = await _read_first_frame(target, path)
        _expect_stream(stream)
        first = next((frame for frame in stream.frames if frame.data is not None), None)
        stream.expect(first and first.event == b"status", "the first frame is not `event: status`")
        assert first
        stream.decode(first.data, _Status)


async def check_legacy_kinds(target: TargetNode) -> None:
    """The legacy stream omits the kinds that only envelopes have, such as `announce`."""
    probe = await target.run_once(run_announcement_probe)
    stream = probe.streams["/events"].require_offered()
    stream.expect(
        not _find_legacy_frames(stream, probe.marker.encode()), "the legacy stream sent an announcement"
    )


async def run_publish_probe(target: TargetNode) -> tuple[Reply, bytes, list[Reply]]:
    """Publish a `status` event while three legacy streams are open.

    Return the reply, the event's unique marker, and the streams: unfiltered, matching and non-matching.
    """
    target.require_write()
    marker = make_unique_name().encode()
    draft = {"kind": "status", "type": "status", "summary": f"A test by {SENDER_NAME}, {marker.decode()}"}
    async with (
        target.open_request("/events") as unfiltered,
        target.open_request("/events?type=run,status") as matching,
        target.open_request("/events?type=run") as non_matching,
    ):
        for stream in (unfiltered, matching, non_matching):
            await stream.wait_until(lambda: stream.frames)  # noqa: B023 (called immediately)
        reply = await target.post(PUBLISH_PATH, draft)
        if reply.status == 200:
            await unfiltered.wait_until(lambda: _find_legacy_frames(unfiltered, marker))
            await trio.sleep(GRACE_PERIOD_S)
    return reply, marker, [unfiltered, matching, non_matching]


async def _probe_legacy_streams(target: TargetNode) -> tuple[bytes, list[Reply]]:
    reply, marker, streams = await target.run_once(run_publish_probe)
    streams[0].require_offered()
    if reply.status != 200:
        raise NotCheckedError(f"without POST {PUBLISH_PATH}, the check cannot publish to the legacy stream")
    return marker, streams


async def check_legacy_frames(target: TargetNode) -> None:
    """A legacy frame is named for its kind, and contains `id`, `at`, `kind`, `rootId` and `node`."""
    await require_envelopes(target)
    marker, (stream, *_) = await _probe_legacy_streams(target)
    frames = _find_legacy_frames(stream, marker)
    stream.expect(
        [frame.event for frame in frames] == [b"status"],
        "expected exactly one `status` frame for the published event",
    )
    stream.decode(frames[0].data, _LegacyEvent)


async def check_legacy_filter(target: TargetNode) -> None:
    """On the legacy stream, `type` lists the kinds to send."""
    marker, (_, matching, non_matching) = await _probe_legacy_streams(target)
    matching.expect(_find_legacy_frames(matching, marker), "a `status` event was not sent")
    non_matching.expect(not _find_legacy_frames(non_matching, marker), "a `status` event was sent")
