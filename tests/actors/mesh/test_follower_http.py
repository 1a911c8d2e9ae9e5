"""Black-box tests of the follower's HTTP and SSE behaviour: rejected cursors, slow responses and retry hints."""

from email.utils import formatdate
from functools import partial

import pytest
import trio

from feedmesh.transport import Response
from tests.actors.cluster import EPOCH_S
from tests.actors.mesh.stub_peers import (
    OPENING_FRAME,
    RESUMABLE_HEADERS,
    StubAgentXPeer,
    encode_frame,
    make_envelope,
    make_response_handler,
    make_stream_handler,
)
from tests.actors.mesh.test_follower import get_feed_status, start_follower

EVENT_FRAME = encode_frame(make_envelope("1"))


def make_slow_writer(prefix, body, chunk_size, interval_s):
    async def write(send):
        await send(prefix)
        for offset in range(0, len(body), chunk_size):
            await trio.sleep(interval_s)
            await send(body[offset : offset + chunk_size])

    return write


@pytest.mark.parametrize("cursor", [b"17", b"\xff\xfe", b"x" * 60_000], ids=["short", "binary", "long"])
async def test_rejected_cursor_is_one_gap_and_the_feed_continues(cluster, clock, cursor):
    handler = make_stream_handler(RESUMABLE_HEADERS, b": feed b\nid: %b\n\n" % cursor)
    stub_host = await cluster.serve_routes("b", {"GET /events": handler})
    a = await cluster.start_node(follows=["b"])
    await cluster.wait_for_convergence()
    await a.stop()
    stub_host.detach()
    b = await cluster.start_node("b")
    [retained] = await b.publish(kind="vote")
    await a.start()
    await cluster.wait_for_convergence()
    await a.restart()
    [live] = await b.publish(kind="vote")
    await cluster.wait_for_convergence()
    assert a.get_feed_changes() == ["gap"]
    assert "rejected the cursor" in a.get_events(type="feed:gap")[0].summary
    assert a.get_events(kind="vote") == [retained, live]


@pytest.mark.parametrize("rejection_count", [1, 2, 3, 8])
async def test_temporary_400_for_every_request_keeps_the_cursor(cluster, clock, rejection_count):
    requests = []

    async def handle(request):
        requests.append(request)
        if 1 < len(requests) <= 1 + rejection_count:
            return Response(400)
        then = partial(trio.sleep, 20) if len(requests) == 1 else trio.sleep_forever
        return await make_stream_handler(RESUMABLE_HEADERS, OPENING_FRAME, then=then)(request)

    a = await start_follower(cluster, handle)
    await trio.sleep(40)
    assert a.get_feed_changes() == (["down", "up"] if rejection_count > 1 else [])
    assert requests[-1].query["cursor"] == "boot.0"


@pytest.mark.parametrize("interval_s", [1, 9, 44])
@pytest.mark.parametrize(
    ("prefix", "body", "chunk_size"),
    [
        (b"", b": padding\n\n" * 99, 11),
        (OPENING_FRAME, EVENT_FRAME, 1),
        (OPENING_FRAME, b"data: x\n" * 99, 8),
        (OPENING_FRAME + b"data: x\n", b":\n" * 99, 2),
    ],
    ids=["no opening frame", "bytes", "lines", "comments inside a frame"],
)
async def test_slow_stream_emits_feed_down_within_a_minute(
    cluster, clock, prefix, body, chunk_size, interval_s
):
    write = make_slow_writer(prefix, body, chunk_size, interval_s)
    a = await start_follower(cluster, make_response_handler(200, write, RESUMABLE_HEADERS))
    await trio.sleep(57)
    assert a.get_feed_changes()[0] == "down"


@pytest.mark.parametrize("route", ["GET /events/recent", "GET /health"])
@pytest.mark.parametrize("chunk_size", [1, 10_000])
async def test_slow_catch_up_emits_feed_down_within_a_minute(cluster, clock, route, chunk_size):
    handler = make_response_handler(200, make_slow_writer(b"", b" " * 1_000_000, chunk_size, 5))
    await cluster.serve_routes("b", StubAgentXPeer().routes | {route: handler})
    a = await cluster.start_node(follows=["b"])
    await trio.sleep(59)
    assert a.get_feed_changes() == ["down"]


async def test_large_catch_up_on_a_slow_link_completes_after_feed_down(cluster, clock):
    handler = make_response_handler(200, make_slow_writer(b'{"events":[]}', b" " * 150_000, 10_000, 5))
    await cluster.serve_routes("b", StubAgentXPeer().routes | {"GET /events/recent": handler})
    a = await cluster.start_node(follows=["b"])
    await trio.sleep(220)
    assert a.get_feed_changes() == ["down", "up"]


async def test_comment_lines_without_a_blank_line_keep_the_stream_open(cluster, clock):
    comments = (b":" + b" " * 8190 + b"\n") * 12
    write = make_slow_writer(OPENING_FRAME, comments + EVENT_FRAME, 8192, 15)
    a = await start_follower(cluster, make_response_handler(200, write, RESUMABLE_HEADERS))
    await trio.sleep(200)
    assert [event.summary for event in a.get_events()] == ["1"]


@pytest.mark.parametrize(
    "preamble",
    [
        b": padding\n\n" + OPENING_FRAME,
        b": padding\n" + OPENING_FRAME,
        b"retry: 1000\n\n\n:\n\n" + OPENING_FRAME,
        b"\xef\xbb\xbfretry: 1000\r\nid: boot.0\r:feed b\r\n: padding\r\n\r\n",
        OPENING_FRAME + b"event: envelope\n\nretry: soon\n\nunknown: field\n\n",
    ],
)
async def test_comments_and_frames_without_data_are_accepted_anywhere(cluster, clock, preamble):
    a = await start_follower(cluster, make_stream_handler(RESUMABLE_HEADERS, preamble, EVENT_FRAME))
    assert [event.summary for event in a.get_events()] == ["1"]


async def test_request_has_the_usual_event_stream_headers(cluster, clock):
    headers = {}

    async def handle(request):
        headers.update(request.headers)
        return Response(404)

    await start_follower(cluster, handle)
    expected = {
        "accept": "text/event-stream",
        "accept-encoding": "identity",
        "cache-control": "no-cache",
        "user-agent": "feedmesh",
    }
    assert expected.items() <= headers.items()


@pytest.mark.parametrize(
    ("retry_after", "expected_s"),
    [("7", 7), ("9" * 5000, 30), (formatdate(EPOCH_S + 12, usegmt=True), 12), ("0", 0.45), ("soon", 0.45)],
    ids=["seconds", "above the maximum", "date", "below the minimum", "invalid"],
)
async def test_retry_after_sets_the_delay_within_the_backoff_bounds(cluster, clock, retry_after, expected_s):
    request_times = []

    async def handle(request):
        request_times.append(trio.current_time())
        return Response(503, {"retry-after": retry_after})

    await start_follower(cluster, handle)
    await trio.sleep(31)
    assert request_times[1] - request_times[0] == pytest.approx(expected_s, abs=0.15)


@pytest.mark.parametrize(
    ("retry_ms", "open_s", "expected_s"),
    [(b"7000", 0, 7), (b"7000", 20, 27), (b"9" * 5000, 0, 30), (b"30000", 40, 45)],
    ids=["short stream", "long stream", "above the maximum", "past the idle deadline"],
)
async def test_retry_field_sets_the_reconnect_delay(cluster, clock, retry_ms, open_s, expected_s):
    frames = b"retry: %b\n\n" % retry_ms + OPENING_FRAME
    handler = make_stream_handler(RESUMABLE_HEADERS, frames, then=partial(trio.sleep, open_s))
    await start_follower(cluster, handler)
    await trio.sleep(50)
    assert handler.calls[1] - handler.calls[0] == pytest.approx(expected_s, abs=0.15)


@pytest.mark.parametrize(
    ("status", "headers", "reason"),
    [
        (308, {"location": "https://b/"}, "HTTP 308 (redirects are not followed"),
        (204, {}, "HTTP 204 (the response has no content"),
        (200, RESUMABLE_HEADERS | {"content-encoding": "gzip"}, "its response is compressed"),
    ],
)
async def test_unusable_response_has_a_reason_in_words(cluster, clock, status, headers, reason):
    a = await start_follower(cluster, make_response_handler(status, b"", headers))
    assert reason in (await get_feed_status(a))["reason"]
