"""Rules for tasks, their roots, and agents' subscribed events. They send three small tasks to one agent."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import trio
from msgspec import UNSET, UnsetType

from feedmesh.sim.conformance.rules.identity import select_agents
from feedmesh.sim.conformance.rules.schemas import (
    TOO_BUSY_REASON,
    Event,
    Schema,
    add_query,
    fetch_recent,
    get_ids,
    require_envelopes,
)
from feedmesh.sim.conformance.target import (
    NotCheckedError,
    NotOfferedError,
    Reply,
    RuleViolationError,
    TargetNode,
    make_unique_name,
)

# The agent may be a language model.
_TASK_TIMEOUT_S = 120
_MAX_ROOT_CHARS = 100
_MAX_PULL_LIMIT = 50
# A node may respond to a task shortly before it publishes `task:completed`.
_PUBLISH_DELAY_S = 1


class _TaskResponse(Schema):
    content: str
    duration: float


class _PullResponse(Schema):
    agent_id: str
    subscriptions: int | list[Any]  # AgentX returns a count, but does not document the type
    events: list[Event]
    next: str | UnsetType = UNSET


@dataclass
class _SentTask:
    agent: str
    chat_id: str
    root_id: str | None
    prompt_marker: str
    newest_before: list[Event]  # while this is retained, so are the task's events
    reply: Reply


@dataclass
class _TaskWithEvents(_SentTask):
    listing: Reply  # of `/events/recent`
    started: Event
    completed: Event | None


async def _send_task(target: TargetNode, lineage: dict[str, str]) -> _SentTask:
    target.require_write()
    agent = (await target.run_once(select_agents))[0]
    chat_id, marker, newest = make_unique_name("chat"), make_unique_name(), []
    with suppress(NotOfferedError, RuleViolationError):
        newest = (await fetch_recent(target))[1].events[-1:]
    body = {"agent": agent, "message": f"Reply with a short hello. This is a test, {marker}.", **lineage}
    context = {"context": {"channel": "api", "chatId": chat_id}}
    reply = await target.post("/task", body | context, None, _TASK_TIMEOUT_S)
    return _SentTask(agent, chat_id, lineage.get("rootId"), marker, newest, reply.require_offered())


def _find_start_events(sent_task: _SentTask, events: list[Event]) -> list[Event]:
    """Return the `task:started` events that may be those of `sent_task`.

    The protocol does not specify their summary, so the chat id in it only selects among several.
    """
    ids = get_ids(events)
    first_index = next((ids.index(event.id) + 1 for event in sent_task.newest_before if event.id in ids), 0)
    starts = [event for event in events if event.type == "task:started"]
    identified = [
        event
        for event in starts
        if sent_task.chat_id in str(event.summary)
        or (sent_task.root_id and event.root_id == sent_task.root_id)
    ]
    new_ids = set(ids[first_index:])
    return identified[-1:] or [
        event for event in starts if event.id in new_ids and event.agent_id in (sent_task.agent, None)
    ]


async def _fetch_task_events(target: TargetNode, sent_task: _SentTask) -> _TaskWithEvents:
    for delay_s in (0, _PUBLISH_DELAY_S):
        await trio.sleep(delay_s)
        listing, page = await fetch_recent(target)
        starts = _find_start_events(sent_task, page.events)
        ends = [e for e in page.events if starts and e.type == "task:completed" and e.ref == starts[0].ref]
        if ends:
            break
    if not starts and sent_task.reply.status != 200:
        raise NotCheckedError(
            f"the agent did not start ({sent_task.reply.status}); select another with --agent"
        )
    if not starts and not set(get_ids(sent_task.newest_before)) <= set(get_ids(page.events)):
        raise NotCheckedError(TOO_BUSY_REASON)
    if len(starts) > 1:
        raise NotCheckedError("the agent started other tasks at the same time; select another with --agent")
    listing.expect(starts, f"no `task:started` was published for the task of {sent_task.agent!r}")
    return _TaskWithEvents(
        **vars(sent_task), listing=listing, started=starts[0], completed=ends[0] if ends else None
    )


_ROOT_ID, _PARENT_ID = make_unique_name("root"), make_unique_name("parent")


async def _send_forwarded_task(target: TargetNode) -> _SentTask:
    """Send a task with `rootId` and `parentEventId`, as a peer would."""
    return await _send_task(target, {"rootId": _ROOT_ID, "parentEventId": _PARENT_ID})


async def _fetch_forwarded_task_events(target: TargetNode) -> _TaskWithEvents:
    await require_envelopes(target)
    return await _fetch_task_events(target, await target.run_once(_send_forwarded_task))


async def check_task_answer(target: TargetNode) -> None:
    """`POST /task` returns `{content, duration}`, or 400 without a message."""
    reply = (await target.run_once(_send_forwarded_task)).reply
    agent = (await target.run_once(select_agents))[0]
    (await target.post("/task", {"agent": agent})).expect_error(400)
    if reply.status == 500:
        reply.expect_error(500)
        raise NotCheckedError("the agent failed its task; select another with --agent")
    reply.parse_body(_TaskResponse)


async def check_task_events(target: TargetNode) -> None:
    """A task publishes `task:started` and `task:completed` with one root and `ref`, and never its prompt."""
    task = await target.run_once(_fetch_forwarded_task_events)
    listing, started = task.listing, task.started
    listing.expect(started.ref, f"`task:started` {started.id} has no `ref`")
    listing.expect(task.completed, f"no `task:completed` has the `ref` {started.ref}")
    assert task.completed
    listing.expect(task.completed.root_id == started.root_id, f"{task.completed.id} has a different `rootId`")
    listing.expect(task.prompt_marker.encode() not in listing.body, "an event contains the prompt")


async def check_root_adopted(target: TargetNode) -> None:
    """A task keeps the `rootId` that it was sent with, and `parentEventId` becomes its parent."""
    task = await target.run_once(_fetch_forwarded_task_events)
    for name, actual, sent in (
        ("root", task.started.root_id, _ROOT_ID),
        ("parent", task.started.parent_id, _PARENT_ID),
    ):
        task.reply.expect(actual == sent, f"`task:started` has the {name} {actual!r}, expected {sent!r}")


async def check_root_refused(target: TargetNode) -> None:
    """With no `rootId`, or one over 100 characters, a task starts a root and has no parent."""
    await require_envelopes(target)
    too_long = make_unique_name("root").ljust(_MAX_ROOT_CHARS + 1, "0")
    for lineage in ({"parentEventId": _PARENT_ID}, {"rootId": too_long, "parentEventId": _PARENT_ID}):
        task = await _fetch_task_events(target, await _send_task(target, lineage))
        task.reply.expect(task.started.root_id != too_long, "`task:started` has the oversized `rootId`")
        task.reply.expect(task.started.parent_id != _PARENT_ID, "`task:started` kept the `parentEventId`")


def build_pull_path(agent: str) -> str:
    return f"/agents/{quote(agent, safe='')}/events"


async def _pull_events(target: TargetNode, agent: str, **query: object) -> tuple[Reply, _PullResponse]:
    reply = (await target.get(add_query(build_pull_path(agent), **query))).require_offered()
    return reply, reply.parse_body(_PullResponse)


async def _find_subscribed_agent(target: TargetNode) -> tuple[str, list[Event]]:
    """Return an agent whose subscriptions match at least two events, and its newest matching events."""
    for agent in await target.run_once(select_agents):
        _, pulled = await _pull_events(target, agent, limit=_MAX_PULL_LIMIT)
        if len(pulled.events) > 1:
            return agent, pulled.events
    raise NotCheckedError("no agent's subscriptions match two events")


async def check_agent_events(target: TargetNode) -> None:
    """`/agents/<id>/events` returns `{agentId, subscriptions, events, next}`; an unknown id gets 404."""
    agent = (await target.run_once(select_agents))[0]
    reply, pulled = await _pull_events(target, agent)
    reply.expect(pulled.agent_id == agent, f"`agentId` is not {agent!r}")
    reply.expect(pulled.next or not pulled.events, "the response has events but no `next`")
    (await target.get(build_pull_path(make_unique_name("nobody")))).expect_status(404)


async def check_agent_events_limit(target: TargetNode) -> None:
    """An agent gets its newest `limit` events, and never more than 50."""
    agent, events = await _find_subscribed_agent(target)
    for limit in (1, 10 * _MAX_PULL_LIMIT):
        reply, pulled = await _pull_events(target, agent, limit=limit)
        reply.expect(
            len(pulled.events) <= min(limit, _MAX_PULL_LIMIT),
            f"got {len(pulled.events)} events for limit={limit}",
        )
        reply.expect(
            not pulled.events or pulled.events[-1].id not in get_ids(events[:-1]),
            "the newest events are missing",
        )


async def check_agent_events_paging(target: TargetNode) -> None:
    """Passing `next` back as `since` reads each event once, oldest first."""
    agent, events = await _find_subscribed_agent(target)
    first, *following = events[-3:]
    since: object = first.id
    for expected in (*following, None):
        reply, pulled = await _pull_events(target, agent, since=since, limit=1)
        known = [id_ for id_ in get_ids(pulled.events[:1]) if id_ in get_ids(events)]
        if known != ([expected.id] if expected else []):
            if first.id not in get_ids((await fetch_recent(target))[1].events):
                raise NotCheckedError(TOO_BUSY_REASON)
            raise RuleViolationError(
                f"expected the event {expected.id} next" if expected else "an event was returned twice", reply
            )
        since = pulled.next
