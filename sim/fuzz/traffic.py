"""Generates traffic. Each function in `TRAFFIC` returns a list of steps for one node."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from feedmesh.actors.settings import Seconds
from feedmesh.sim.fuzz.generator import StepGenerator
from feedmesh.sim.fuzz.mesh import DEPLOY_WORKFLOW, DIGEST_AGENT, SLOW_AGENT
from feedmesh.sim.scenario import steps
from feedmesh.sim.scenario.steps import OUTSIDE, Step

# A path, the body that makes its request a POST, and the permission that the request needs.
_PROTECTED_REQUESTS: tuple[tuple[str, dict[str, Any] | None, str], ...] = (
    *((path, None, "read") for path in ("/events/recent", "/events?format=envelope", "/events")),
    ("/traces", None, "execute"),
    ("/mesh", None, "read"),
    ("/mesh/announce", {"text": "let me in"}, "publish"),
)
_ADMIN_REQUEST: tuple[str, dict[str, Any], str] = ("/reload", {}, "admin")
# `%` and line breaks are special in the encoding of frames.
_DATA: tuple[dict[str, Any] | None, ...] = (
    None,
    None,
    {"text": "5%d é\n\nid: 1", "list": [1, 2.5, None, {}]},
)
_READER_FILTERS: tuple[dict[str, Any], ...] = (
    *({}, {}, {"kind": "status"}, {"skip": "status"}),
    *({"origin": "local"}, {"type": "announce,task:completed"}, {"agent": "coder"}),
)


def draw_traffic(generator: StepGenerator, node: str) -> list[Step]:
    return TRAFFIC[generator.draw_choice(*generator.config.traffic)](generator, node)


def draw_publish(generator: StepGenerator, node: str) -> list[Step]:
    return [
        steps.Publish(node=node, count=generator.draw_event_count(node), data=generator.draw_choice(*_DATA))
    ]


def draw_skipped_publish(generator: StepGenerator, node: str) -> list[Step]:
    """Publish `task:step` events, which fill the ring but which followers skip by default."""
    return [steps.Publish(node=node, count=generator.draw_event_count(node), kind="agent", type="task:step")]


def draw_background_publish(generator: StepGenerator, node: str) -> list[Step]:
    """Publish events at intervals while the following steps run."""
    every_s = Seconds(generator.draw_choice(0.002, 0.01, 0.3, 2))
    return [steps.Publish(node=node, count=generator.draw_choice(3, 6, 12), every_s=every_s, background=True)]


def draw_announce(generator: StepGenerator, node: str) -> list[Step]:
    by = generator.draw_choice(None, *generator.config.settings[node].agents)
    return [steps.Announce(node=node, by=by, text=generator.draw_choice(None, None, "Café ☕\u2028" * 60))]


def draw_send(generator: StepGenerator, node: str) -> list[Step]:
    target = generator.draw_choice(node, *generator.get_peers(node))
    peer = None if target == node else target
    return [steps.Send(node=node, agent=agent, peer=peer) for agent in _draw_agent(generator, target)]


def draw_message(generator: StepGenerator, node: str) -> list[Step]:
    return [steps.Message(node=node, agent=agent) for agent in _draw_agent(generator, node)]


def draw_remind(generator: StepGenerator, node: str) -> list[Step]:
    in_s = Seconds(generator.draw_choice(0, 1, 4, 20))
    posts = [steps.Remind(node=node, agent=agent, in_s=in_s) for agent in _draw_agent(generator, node)]
    return [*posts, *_draw_optional_crash(generator, node)]


def draw_pull(generator: StepGenerator, node: str) -> list[Step]:
    reads = [
        steps.Pull(node=node, agent=it, limit=generator.draw_choice(None, 1, 2))
        for it in _draw_agent(generator, node)
    ]
    return [*reads, *draw_publish(generator, node), *reads, *reads]


def draw_reader(generator: StepGenerator, node: str) -> list[Step]:
    """Start an external reader of `node`, which may be slow, stalled or often disconnected."""
    pace: dict[str, Any] = generator.draw_choice(
        {"reconnect_s": Seconds(generator.draw_choice(20, 7))},
        {},
        {"delay_s": Seconds(4)},
        {"stall_s": Seconds(40)},
    )
    cursor: Any = generator.draw_choice(None, "start", "boot")
    reader = steps.StartReader(node=node, cursor=cursor, **pace, **generator.draw_choice(*_READER_FILTERS))
    reader = replace(reader, websocket=generator.draw_one_in(3))
    if generator.config.settings[node].events.history_limits and generator.draw_one_in(3):
        reader = replace(reader, cursor=None, consumer=generator.make_label("fuzzed-consumer"))
    if reader.stall_s and generator.config.settings[node].events.ring_size <= 20 and generator.draw_one_in(4):
        # Exceed the limit of a reader's backlog, with a type that followers skip.
        flood = steps.Publish(
            node=node, count=36, kind="agent", type="task:step", data={"text": "x" * 16_000}
        )
        return [
            steps.StartReader(node=node, stall_s=reader.stall_s, websocket=reader.websocket),
            *[flood, steps.Wait(duration_s=Seconds(2))] * 4,
        ]
    if generator.draw_one_in(6):
        label = generator.make_label("fuzzed-event")
        return [
            steps.Publish(node=node, label=label),
            replace(reader, root=label),
            *draw_publish(generator, node),
        ]
    return [reader, *draw_publish(generator, node)]


def draw_digest(generator: StepGenerator, node: str) -> list[Step]:
    """Send tasks to the agent that returns its digest. The first one covers what earlier steps did."""
    if DIGEST_AGENT not in generator.config.settings[node].agents:
        return []
    send = steps.Send(node=node, agent=DIGEST_AGENT)
    publisher = generator.draw_choice(node, *generator.get_peers(node))
    return [send, *draw_publish(generator, publisher), *generator.draw_choice([send], [])]


def draw_recent_request(generator: StepGenerator, node: str) -> list[Step]:
    """Publish an event on `node`, and then read the events after it from `node` or one of its followers."""
    label = generator.make_label("fuzzed-event")
    followers = [other for other in generator.nodes if node in generator.get_peers(other)]
    query = generator.draw_choice("", "&limit=2", "&origin=local", "&kind=status", "&kind=status&limit=1")
    since = generator.draw_choice(label, label, f"{label}.at")
    request = steps.Request(
        node=generator.draw_choice(*followers, node), path=f"/events/recent?since={{{since}}}{query}"
    )
    return [
        steps.Publish(node=node, label=label),
        *draw_publish(generator, node),
        steps.Wait(duration_s=Seconds(1)),
        request,
    ]


def draw_wake(generator: StepGenerator, node: str) -> list[Step]:
    """Send a task and some announcements, which are the events that generated agents subscribe to."""
    announcements = draw_announce(generator, node) * generator.draw_choice(1, 2, 5)
    return [*draw_send(generator, node), *announcements, *_draw_optional_crash(generator, node)]


def draw_workflow_run(generator: StepGenerator, node: str) -> list[Step]:
    workflows = generator.config.settings[node].workflows
    if not workflows:
        return []
    name = generator.draw_choice(*workflows)
    workflow_steps = workflows[name].steps
    pause = [
        *generator.draw_choice([], [steps.Wait(duration_s=Seconds(2))]),
        *_draw_optional_crash(generator, node),
    ]
    first = workflow_steps[0]
    if first.user_task and first.timeout_s is None and first.condition is None:
        label = generator.make_label("fuzzed-run")
        user_action = generator.draw_choice(
            steps.Submit(node=node, run=label), steps.Cancel(node=node, run=label)
        )
        return [steps.Run(node=node, workflow=name, label=label), *pause, user_action]
    signals = [steps.Signal(node=node, name=step.wait_for) for step in workflow_steps if step.wait_for]
    return [steps.Run(node=node, workflow=name), *pause, *signals[:1]]


def draw_handoff(generator: StepGenerator, node: str) -> list[Step]:
    """Start work behind other work, and then cancel it, signal it or deliver it again, perhaps after a crash."""
    settings = generator.config.settings[node]
    if DEPLOY_WORKFLOW not in settings.workflows or SLOW_AGENT not in settings.agents:
        return []
    label = generator.make_label("fuzzed-work")
    run = steps.Run(node=node, workflow=DEPLOY_WORKFLOW)
    send = steps.Send(
        node=node, agent=SLOW_AGENT, peer=generator.draw_choice(None, *generator.get_peers(node))
    )
    message = steps.Message(node=node, agent=SLOW_AGENT, id=label)
    cancel = steps.CancelWork(node=node, target=label)
    variants: list[list[Step]] = [
        [run, replace(run, label=label), cancel],
        [run, replace(run, label=label), steps.Signal(node=node, name="go", run=label)],
        [send, replace(send, label=label), cancel],
        [send, steps.Remind(node=node, agent=SLOW_AGENT, label=label), cancel],
        [message, message],
    ]
    if "crash" in generator.config.allowed_faults:  # No cancellation is sent, so only the deadline applies.
        variants += [[run, run, steps.Restart(node=node, crash=True, down_s=Seconds(20))]] * 2
    *first_steps, last_step = generator.draw_choice(*variants)
    wait = steps.Wait(duration_s=Seconds(generator.draw_choice(1, 0.01, 7)))
    return [*first_steps, wait, *_draw_optional_crash(generator, node), last_step]


def draw_audit(generator: StepGenerator, node: str) -> list[Step]:
    event, count = generator.draw_choice("skill.invoke", "tool.start"), generator.draw_choice(1, 3, 20)
    crash = (
        generator.draw_choice(None, "during", "after") if "crash" in generator.config.allowed_faults else None
    )
    write = steps.Audit(node=node, count=count, event=event, crash=crash == "during")
    return [write, steps.Restart(node=node, crash=True)] if crash else [write]


def draw_unauthenticated_request(generator: StepGenerator, node: str) -> list[Step]:
    """Send requests from another machine that must be refused.

    One has a missing or wrong token, and expects status 401. Each of the node's named tokens that lacks the
    permission, for that request or for a reload, expects 403.
    """
    protected_request = generator.draw_choice(*_PROTECTED_REQUESTS)
    attempts = [(protected_request, generator.draw_choice(None, "wrong"), 401)] + [
        (request, entry.token, 403)
        for entry in generator.config.settings[node].auth.tokens
        for request in (protected_request, _ADMIN_REQUEST)
        if request[2] not in entry.permissions
    ]
    return [
        steps.Request(node=node, from_=OUTSIDE, path=path, body=body, token=token, status=status)
        for (path, body, _), token, status in attempts
    ]


def _draw_optional_crash(generator: StepGenerator, node: str) -> list[Step]:
    return (
        [steps.Restart(node=node, crash=True)]
        if "crash" in generator.config.allowed_faults and generator.draw_one_in(3)
        else []
    )


def _draw_agent(generator: StepGenerator, node: str) -> list[str]:
    agents = generator.config.settings[node].agents
    return [generator.draw_choice(*agents)] if agents else []


TRAFFIC: dict[str, Callable[[StepGenerator, str], list[Step]]] = {
    "publish": draw_publish,
    "skipped_publish": draw_skipped_publish,
    "background_publish": draw_background_publish,
    "announce": draw_announce,
    "send": draw_send,
    "message": draw_message,
    "remind": draw_remind,
    "pull": draw_pull,
    "reader": draw_reader,
    "digest": draw_digest,
    "recent_request": draw_recent_request,
    "wake": draw_wake,
    "run": draw_workflow_run,
    "handoff": draw_handoff,
    "audit": draw_audit,
    "unauthenticated_request": draw_unauthenticated_request,
}
