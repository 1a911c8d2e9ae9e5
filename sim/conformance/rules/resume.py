"""Rules for the resumable feed. A node need not offer it, but one that sends `x-feedmesh-feed` must pass."""

import re
from collections.abc import Iterator
from contextlib import suppress

import trio

from feedmesh.actors.events.sse import Frame
from feedmesh.sim.conformance.rules.announcements import SENDER_NAME, run_announcement_probe
from feedmesh.sim.conformance.rules.schemas import (
    FEED_PATH,
    TOO_BUSY_REASON,
    Event,
    Schema,
    add_query,
    decode_envelopes,
    fetch_recent,
    fetch_retained_events,
    get_ids,
)
from feedmesh.sim.conformance.rules.streams import PUBLISH_PATH, probe_feed
from feedmesh.sim.conformance.target import (
    REQUEST_TIMEOUT_S,
    NotCheckedError,
    NotOfferedError,
    Reply,
    RuleViolationError,
    TargetNode,
    build_auth_headers,
)

# Followers skip this type by default, so these events stay on the node under test.
_FILLER_EVENT = {"kind": "check", "type": "task:step", "summary": f"A test by {SENDER_NAME}"}
# Enough to overflow a ring of 20 times the default size, in requests that stay under 50 KB.
_FILLER_BATCH_SIZE, _MAX_FILLER_BATCHES = 500, 40
# Only a history has this many events, and all of it may take too long to read.
_LONG_REPLAY_EVENTS = 10_000
# How long to wait for a `gap` frame, which directly follows the opening frame.
_GAP_TIMEOUT_S = 1
# The same time as a node gets to start listening in a run on real processes.
_RESTART_TIMEOUT_S = 30
_RESTART_POLL_INTERVAL_S = 0.1


class _Gap(Schema):
    reason: str


class _Uptime(Schema):
    uptime: float


async def _require_resumable_feed(target: TargetNode) -> Reply:
    stream = await target.run_once(probe_feed)
    if "x-feedmesh-feed" not in stream.headers:
        raise NotOfferedError("the feed has no header `x-feedmesh-feed`")
    return stream


def _get_opening_cursor(stream: Reply) -> str:
    if not (stream.frames and (cursor := stream.frames[0].id)):
        raise NotCheckedError("the opening frame has no cursor")
    return cursor.decode(errors="replace")


def _find_first_message(stream: Reply) -> Frame | None:
    return next((frame for frame in stream.frames if frame.event in (b"gap", b"envelope")), None)


def _find_gap_reason(stream: Reply) -> str | None:
    """Return the reason of the `gap` frame that precedes all events of `stream`, if there is one."""
    first = _find_first_message(stream)
    return stream.decode(first.data, _Gap).reason if first and first.event == b"gap" else None


async def _read_first_message(
    target: TargetNode, path: str, timeout_s: float = REQUEST_TIMEOUT_S, **headers: str
) -> Reply:
    async with target.open_request(path, build_auth_headers(target.token) | headers) as stream:
        await stream.wait_until(lambda: _find_first_message(stream), timeout_s)
    return stream


async def _is_retained(target: TargetNode, event: Event, **query: str) -> bool:
    return not (await fetch_recent(target, since=event.id, limit=1, **query))[1].gap


async def _replay_from_start(target: TargetNode) -> tuple[list[Event], Reply]:
    """Return the two newest retained events, and a stream from `cursor=start` that was read up to them."""
    await _require_resumable_feed(target)
    newest = (await fetch_retained_events(target))[-2:]
    async with target.open_request(add_query(FEED_PATH, cursor="start")) as stream:
        marker, searched = newest[-1].id.encode(), 0
        with trio.move_on_after(REQUEST_TIMEOUT_S):
            while await stream.wait_until(lambda: len(stream.frames) > searched):  # noqa: B023
                new_frames, searched = stream.frames[searched:], len(stream.frames)
                if any(marker in (frame.data or b"") for frame in new_frames):
                    break
    return newest, stream


async def check_resume_start(target: TargetNode) -> None:
    """With `cursor=start`, the feed first replays the retained events, each with a cursor as its `id`."""
    newest, stream = await target.run_once(_replay_from_start)
    replayed_ids = get_ids(decode_envelopes(stream))
    if newest[-1].id not in replayed_ids and len(replayed_ids) >= _LONG_REPLAY_EVENTS:
        raise NotCheckedError("the node's history is too long to replay")
    for event in newest:
        if event.id not in replayed_ids and not await _is_retained(target, event):
            raise NotCheckedError(TOO_BUSY_REASON)
        stream.expect(event.id in replayed_ids, f"the retained event {event.id} was not replayed")
    stream.expect(all(frame.id for frame in stream.frames), "a frame has no `id`")


async def check_resume_cursor(target: TargetNode) -> None:
    """`Last-Event-ID`, or `cursor`, resumes just after that cursor, which the opening frame repeats."""
    _, replay = await target.run_once(_replay_from_start)
    frames = [frame for frame in replay.frames if frame.event == b"envelope"][-2:]
    if len(frames) < 2 or not frames[0].id:
        raise NotCheckedError("the replay does not have two events with cursors")
    last, following = (replay.decode(frame.data, Event) for frame in frames)
    cursor = frames[0].id.decode(errors="replace")
    for path, headers in ((FEED_PATH, {"last-event-id": cursor}), (add_query(FEED_PATH, cursor=cursor), {})):
        stream = await _read_first_message(target, path, REQUEST_TIMEOUT_S, **headers)
        if (reason := _find_gap_reason(stream)) and last.id not in get_ids(
            await fetch_retained_events(target)
        ):
            raise NotCheckedError(TOO_BUSY_REASON)
        stream.expect(not reason, f"the feed sent a gap, although the event {last.id} is retained")
        stream.expect(
            get_ids(decode_envelopes(stream))[:1] == [following.id], f"expected the event {following.id} next"
        )
        stream.expect(stream.frames[0].id == frames[0].id, "the opening frame does not repeat the cursor")


async def check_resume_invalid(target: TargetNode) -> None:
    """A `cursor` that the node cannot have sent gets 400."""
    await _require_resumable_feed(target)
    (await target.get(add_query(FEED_PATH, cursor="not a cursor"))).expect_status(400)


def _iter_altered_cursors(cursor: str) -> Iterator[tuple[str, bool]]:
    """Yield `cursor` with one character changed, and whether that character is in its longest field.

    A field is a run of letters and digits. A digit stays a digit, and a hexadecimal letter stays one.
    """
    fields = sorted(re.finditer("[0-9A-Za-z]+", cursor), key=lambda field: -len(field[0]))
    for field in fields:
        start, end = field.span()
        for index in dict.fromkeys((start, (start + end) // 2, end - 1)):
            replacement = chr(ord(cursor[index]) + (1 if cursor[index] in "0aA" else -1))
            yield cursor[:index] + replacement + cursor[index + 1 :], field is fields[0]


async def check_resume_other_boot(target: TargetNode) -> None:
    """A cursor of another boot gets the gap `restarted`.

    Cursors are opaque, so this alters each field of a real one in turn: one of them names the boot. A node
    that rejects the altered cursors, for example because it signs them, can be tested only by a restart.
    """
    cursor = _get_opening_cursor(await _require_resumable_feed(target))
    accepted_streams = []
    is_rejected = False
    for altered, is_in_longest_field in _iter_altered_cursors(cursor):
        stream = await _read_first_message(target, add_query(FEED_PATH, cursor=altered), _GAP_TIMEOUT_S)
        if _find_gap_reason(stream) == "restarted":
            return
        if stream.status == 200:
            accepted_streams.append(stream)
        else:
            is_rejected |= is_in_longest_field
    if is_rejected or not accepted_streams:
        raise NotCheckedError("the node rejects altered cursors: use --restart")
    raise RuleViolationError(
        f"no change to the cursor {cursor} resulted in the gap `restarted`", accepted_streams[0]
    )


async def _evict_event(target: TargetNode, event: Event) -> None:
    for _ in range(_MAX_FILLER_BATCHES):
        if not await _is_retained(target, event, origin="local"):
            return
        if (await target.post(PUBLISH_PATH, {"events": [_FILLER_EVENT] * _FILLER_BATCH_SIZE})).status != 200:
            break
    raise NotCheckedError(f"POST {PUBLISH_PATH} did not overflow the ring: set `events.ringSize` to 3")


async def check_resume_evicted(target: TargetNode) -> None:
    """A reader that resumes before an evicted event gets the gap `evicted`."""
    await _require_resumable_feed(target)
    probe = await target.run_once(run_announcement_probe)
    cursor = _get_opening_cursor(probe.streams[FEED_PATH])
    await _evict_event(target, probe.event)
    for text in (cursor, "boot"):
        path = add_query(FEED_PATH, kind="announce", origin="local", cursor=text)
        async with target.open_request(path) as stream:
            # A node that can still replay the event, for example from disk, has lost nothing.
            is_reported = await stream.wait_until(
                lambda: _find_gap_reason(stream) == "evicted" or probe.event.id.encode() in stream.body
            )
        stream.expect(is_reported, f"the event {probe.event.id} was evicted, but no gap `evicted` was sent")


async def _wait_for_restart(target: TargetNode, restart_time: float) -> None:
    """Wait until `/health` has an `uptime` that began after `restart_time`."""
    with trio.move_on_after(_RESTART_TIMEOUT_S):
        while True:
            try:
                uptime_s = (await target.get("/health")).parse_body(_Uptime).uptime
                if uptime_s <= trio.current_time() - restart_time:
                    return
            except RuleViolationError:
                pass  # the node is not listening yet
            await trio.sleep(_RESTART_POLL_INTERVAL_S)
    raise NotCheckedError(f"`/health` showed no restart within {_RESTART_TIMEOUT_S} s of --restart")


async def check_resume_restarted(target: TargetNode) -> None:
    """After a restart, an earlier cursor gets the gap `restarted`, or resumes with each event after it, once.

    Only a node that stores its events can do the second.
    """
    path = add_query(FEED_PATH, cursor=_get_opening_cursor(await _require_resumable_feed(target)))
    if not target.restart:
        raise NotCheckedError("needs --restart")
    expected_ids = []
    with suppress(NotCheckedError, NotOfferedError):  # It is enough for a node that reports the gap.
        probe = await run_announcement_probe(target)
        path = add_query(FEED_PATH, cursor=_get_opening_cursor(probe.streams[FEED_PATH]))
        expected_ids.append(probe.event.id)
    old_events = (await fetch_recent(target, limit=1))[1].events
    restart_time = trio.current_time()
    await target.restart()
    await _wait_for_restart(target, restart_time)
    stream = await _read_first_message(target, path)
    stream.expect_status(200)
    if reason := _find_gap_reason(stream):
        stream.expect(reason == "restarted", f"a cursor of the previous boot got the gap `{reason}`")
        return
    for event in old_events:
        stream.expect(
            await _is_retained(target, event), "a cursor of the previous boot got no gap `restarted`"
        )
    if not expected_ids:
        raise NotCheckedError("the node sent no gap: testing its replay needs --write")
    expected_ids.append((await run_announcement_probe(target)).event.id)
    async with target.open_request(path) as stream:
        await stream.wait_until(lambda: expected_ids[-1].encode() in stream.body)
    stream.expect(
        [event_id for event_id in get_ids(decode_envelopes(stream)) if event_id in expected_ids]
        == expected_ids,
        "a cursor of the previous boot got no gap `restarted`, and not the events of both boots once each",
    )
