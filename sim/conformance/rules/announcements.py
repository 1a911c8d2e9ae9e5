"""Rules for `POST /mesh/announce`. They publish three announcements in total."""

from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Literal

import trio

from feedmesh.sim.conformance.rules.identity import select_agents
from feedmesh.sim.conformance.rules.schemas import (
    FEED_PATH,
    TOO_BUSY_REASON,
    Event,
    Schema,
    add_query,
    fetch_recent,
    get_ids,
)
from feedmesh.sim.conformance.target import NotCheckedError, Reply, TargetNode, make_unique_name

ANNOUNCE_PATH = "/mesh/announce"
SENDER_NAME = "feedmesh check"
MAX_TEXT_CHARS = 2000
MAX_SUMMARY_CHARS = 280

# After one stream delivers an event, how long to wait for the other streams to deliver it.
GRACE_PERIOD_S = 0.3

MATCHING_FEED_PATHS = (
    add_query(FEED_PATH, kind="status,announce"),
    add_query(FEED_PATH, origin="local", skip="task:step"),
)
NON_MATCHING_FEED_PATHS = (
    add_query(FEED_PATH, kind="status"),
    add_query(FEED_PATH, skip="announce"),
    add_query(FEED_PATH, agent="-"),
)


class _AnnounceResponse(Schema):
    ok: Literal[True]
    event: Event


@dataclass
class AnnouncementProbe:
    """A test announcement, and the data received on several streams while it was published."""

    marker: str  # a unique string in the announcement's text
    reply: Reply
    streams: dict[str, Reply]

    @property
    def event(self) -> Event:
        return self.reply.decode(self.reply.body, _WithEvent).event


class _WithEvent(Schema):
    event: Event


async def run_announcement_probe(target: TargetNode) -> AnnouncementProbe:
    target.require_write()
    marker = make_unique_name()
    async with AsyncExitStack() as stack:
        paths = (FEED_PATH, *MATCHING_FEED_PATHS, *NON_MATCHING_FEED_PATHS, "/events")
        streams = {path: await stack.enter_async_context(target.open_request(path)) for path in paths}
        for stream in streams.values():
            await stream.wait_until(lambda: stream.frames, GRACE_PERIOD_S)  # noqa: B023 (called immediately)
        body = {"text": f"  This is a  test,\n{marker}. ", "by": SENDER_NAME}
        reply = (await target.post(ANNOUNCE_PATH, body)).require_offered()
        for stream in (streams[path] for path in (FEED_PATH, *MATCHING_FEED_PATHS)):
            if reply.status < 300 and "x-agentx-feed" in stream.headers:
                await stream.wait_until(lambda: marker.encode() in stream.body)  # noqa: B023
        await trio.sleep(GRACE_PERIOD_S)
    return AnnouncementProbe(marker, reply, streams)


async def check_announce_answer(target: TargetNode) -> None:
    """An announcement returns `{ok, event}`, with an `announce` event that is its own root."""
    reply = (await target.run_once(run_announcement_probe)).reply
    event = reply.parse_body(_AnnounceResponse).event
    reply.expect(
        event.kind == event.type == "announce", "the event's `kind` and `type` are not both `announce`"
    )
    reply.expect(event.root_id == event.id, "the event's `rootId` differs from its `id`")


async def check_announce_held(target: TargetNode) -> None:
    """The announcement is then in `/events/recent`, once."""
    event = (await target.run_once(run_announcement_probe)).event
    reply, page = await fetch_recent(target)
    if (count := get_ids(page.events).count(event.id)) == 0 and page.events:
        oldest = min(str(other.at) for other in page.events)
        if oldest >= str(event.at):
            raise NotCheckedError(TOO_BUSY_REASON)
    reply.expect(count == 1, f"the announcement {event.id} appears {count} times")


async def check_announce_summary(target: TargetNode) -> None:
    """A `by` that is not an agent id prefixes the summary, and whitespace is collapsed."""
    probe = await target.run_once(run_announcement_probe)
    summary = f"{SENDER_NAME}: This is a test, {probe.marker}."
    probe.reply.expect(probe.event.summary == summary, f"the summary is not {summary!r}")
    probe.reply.expect(probe.event.agent_id is None, "the event has an `agentId`")


async def check_announce_by_agent(target: TargetNode) -> None:
    """A `by` that is an agent's id becomes the `agentId`."""
    target.require_write()
    agent = (await target.run_once(select_agents))[0]
    reply = (
        await target.post(ANNOUNCE_PATH, {"text": f"A test by {SENDER_NAME}.", "by": agent})
    ).require_offered()
    reply.expect(
        reply.parse_body(_WithEvent).event.agent_id == agent, f"the event's `agentId` is not {agent!r}"
    )


async def check_announce_long(target: TargetNode) -> None:
    """Text of 2,000 characters is accepted, and truncated in the summary."""
    target.require_write()
    text = f"A long test by {SENDER_NAME}".ljust(MAX_TEXT_CHARS, ".")
    reply = (await target.post(ANNOUNCE_PATH, {"text": text})).require_offered()
    # AgentX documents the first form and produces the second.
    summaries = (text[:MAX_SUMMARY_CHARS], text[: MAX_SUMMARY_CHARS - 1] + "…")
    reply.expect(
        reply.parse_body(_WithEvent).event.summary in summaries, "the summary is not the first 280 characters"
    )


async def check_announce_refusals(target: TargetNode) -> None:
    """Text that is missing, blank, not a string or over 2,000 characters gets 400."""
    target.require_write()
    too_long = f"A test by {SENDER_NAME}, which should have been refused".ljust(MAX_TEXT_CHARS + 1, ".")
    for body in ({}, {"text": " \n"}, {"text": 7}, {"text": too_long}):
        (await target.post(ANNOUNCE_PATH, body)).require_offered().expect_error(400)
