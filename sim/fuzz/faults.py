"""Generates episodes: traffic, a fault, more traffic, and often a second fault during recovery."""

from collections.abc import Callable
from typing import Any, NamedTuple

from feedmesh.actors.settings import Seconds
from feedmesh.sim.checks.results import get_recovery_timeout_s
from feedmesh.sim.fuzz.generator import StepGenerator
from feedmesh.sim.fuzz.mesh import RING_SIZES
from feedmesh.sim.fuzz.traffic import draw_publish, draw_skipped_publish, draw_traffic
from feedmesh.sim.scenario import steps
from feedmesh.sim.scenario.steps import Latency, Mode, Offset, Step

_HOUR_S = 3600


class Fault(NamedTuple):
    """The step that injects a fault, and the step that removes it, if any."""

    begin: Step
    end: Step | None = None


def draw_episode(generator: StepGenerator) -> list[Step]:
    """Draw the steps of one episode. They target one link, because overlapping faults find more bugs."""
    follower, peer = generator.draw_link()
    episode_steps = draw_traffic(generator, generator.draw_choice(peer, peer, follower))
    if not generator.config.faults or generator.draw_one_in(4):
        return [*episode_steps, steps.Wait(duration_s=generator.draw_duration(follower))]
    episode_steps += generator.draw_choice([], [steps.Wait(duration_s=generator.draw_short_delay())])
    for _ in range(generator.draw_choice(1, 1, 2)):
        fault = FAULTS[generator.draw_choice(*generator.config.faults)](generator, follower, peer)
        episode_steps.append(fault.begin)
        if isinstance(fault.begin, steps.DeleteData) and fault.begin.node == follower:
            episode_steps += _draw_crash_at_first_contact(generator, follower, peer)
        if not isinstance(fault.begin, steps.Stop | steps.Crash | steps.Pause) or fault.begin.node != peer:
            episode_steps += generator.draw_choice(
                draw_publish, draw_publish, draw_traffic, draw_traffic, draw_skipped_publish
            )(generator, peer)
        if isinstance(fault.begin, steps.DiskFault):
            episode_steps += _draw_restart_during_commit(generator, fault.begin.node)
        if generator.draw_one_in(4):
            episode_steps.append(
                FAULTS[generator.draw_choice(*generator.config.faults)](generator, follower, peer).begin
            )
        episode_steps += _draw_wait(generator, follower)
        if fault.end and not generator.draw_one_in(6):
            episode_steps.append(fault.end)
        # The follower is now catching up, which is when a second fault is most likely to expose a bug.
        wait_s = (
            generator.draw_short_delay() if generator.draw_one_in(2) else generator.draw_duration(follower)
        )
        episode_steps.append(steps.Wait(duration_s=wait_s))
    return [*episode_steps, *_draw_reconnects(generator, follower, peer)]


def _draw_reconnects(generator: StepGenerator, follower: str, peer: str) -> list[Step]:
    """Optionally force reconnects with no matching events in between. The follower should deliver nothing new."""
    if "cut" not in generator.config.allowed_faults or not generator.draw_one_in(3):
        return []
    reconnect = [
        steps.Cut(from_=follower, to=peer, mode="reset"),
        steps.Heal(from_=follower, to=peer),
        steps.Wait(duration_s=Seconds(5)),
    ]
    return (
        [*draw_skipped_publish(generator, peer), *reconnect, *reconnect]
        if generator.draw_one_in(2)
        else [*reconnect]
    )


def _draw_crash_at_first_contact(generator: StepGenerator, follower: str, peer: str) -> list[Step]:
    """Optionally crash `follower` around the commit of its first cursor, and lose events while it is down."""
    if "crash" not in generator.config.allowed_faults or generator.draw_one_in(3):
        return []
    peer_restart = [steps.Restart(node=peer, down_s=Seconds(0))] if generator.draw_one_in(2) else []
    return [
        steps.Wait(duration_s=generator.draw_short_delay()),
        steps.Crash(node=follower),
        *draw_publish(generator, peer),
        *peer_restart,
        steps.Start(node=follower),
    ]


def _draw_restart_during_commit(generator: StepGenerator, node: str) -> list[Step]:
    """Optionally restart `node` while the writes of the preceding traffic are in progress."""
    if "restart" not in generator.config.allowed_faults or not generator.draw_one_in(2):
        return []
    return [
        *generator.draw_choice([], draw_traffic(generator, node)),
        steps.Wait(duration_s=generator.draw_short_delay()),
        steps.Restart(node=node, crash=generator.draw_one_in(2)),
    ]


def _draw_wait(generator: StepGenerator, node: str) -> list[Step]:
    """Draw no wait, a wait near one of the feed timeouts, or one so long that an outage must be reported."""
    outage_s = Seconds(round(get_recovery_timeout_s(generator.config.settings[node].mesh.feed) + 5, 3))
    seconds = generator.draw_choice(None, generator.draw_duration(node), outage_s)
    return [steps.Wait(duration_s=seconds)] if seconds else []


def _draw_mode(generator: StepGenerator) -> Mode:
    return "reset" if generator.draw_one_in(2) else "drop"


def draw_partition(generator: StepGenerator, _follower: str, peer: str) -> Fault:
    groups = ((peer,), tuple(node for node in generator.nodes if node != peer))
    return Fault(steps.Partition(groups=groups, mode=_draw_mode(generator)), steps.Heal())


def draw_cut(generator: StepGenerator, follower: str, peer: str) -> Fault:
    return Fault(steps.Cut(from_=follower, to=peer, mode=_draw_mode(generator)), steps.Heal())


def draw_degrade(generator: StepGenerator, follower: str, peer: str) -> Fault:
    response_timeout_s = generator.config.settings[follower].mesh.feed.answer_timeout_s
    one_way_s = generator.draw_choice(0.3, 2, response_timeout_s / 2 - 0.01, response_timeout_s / 2 + 0.01)
    # An opening frame is about 50 bytes long, and an event about 250.
    arguments: dict[str, Any] = generator.draw_choice(
        {"break_after": generator.draw_choice(0, 20, 60, 400, 700, 1500)},
        {"latency": Latency(round(one_way_s, 3), round(one_way_s, 3))},
        {"bandwidth": generator.draw_choice(2000, 300)},
        {"slice": generator.draw_choice(100, 37)},
    )
    return Fault(steps.Degrade(from_=follower, to=peer, **arguments), steps.Heal())


def draw_proxy(generator: StepGenerator, follower: str, peer: str) -> Fault:
    arguments: dict[str, Any] = generator.draw_choice(
        {"status": generator.draw_choice(502, 200, 404, 500)},
        {"token": "wrong"},
        {"buffer": generator.draw_choice(4096, 200)},
        {"close_after_s": generator.draw_duration(follower)},
    )
    path = generator.draw_choice(None, None, None, "/events", "/events/recent", "/health")
    step = steps.Proxy(
        from_=follower, to=peer, path=path, times=generator.draw_choice(None, None, 1, 3), **arguments
    )
    return Fault(step, steps.Heal())


def draw_inject_frame(generator: StepGenerator, follower: str, peer: str) -> Fault:
    frame = generator.draw_choice(*steps.FRAME_KINDS)
    return Fault(steps.InjectFrame(from_=follower, to=peer, frame=frame, optional=True))


def draw_stop(generator: StepGenerator, follower: str, peer: str) -> Fault:
    node = generator.draw_choice(follower, peer)
    return Fault(steps.Stop(node=node), steps.Start(node=node))


def draw_crash(generator: StepGenerator, follower: str, peer: str) -> Fault:
    node = generator.draw_choice(follower, peer)
    return Fault(steps.Crash(node=node), steps.Start(node=node))


def draw_restart(generator: StepGenerator, follower: str, peer: str) -> Fault:
    down_s = Seconds(generator.draw_choice(5, 0, 0.3, 20))
    return Fault(
        steps.Restart(
            node=generator.draw_choice(peer, follower), down_s=down_s, crash=generator.draw_one_in(2)
        )
    )


def draw_rename(generator: StepGenerator, follower: str, peer: str) -> Fault:
    """Restart `peer` under a new node name, or under the follower's name."""
    name = generator.draw_choice(f"{peer}2", f"{peer}2", follower)
    original_name = generator.config.settings[peer].node.name
    begin, end = (steps.Restart(node=peer, set={"node": {"name": it}}) for it in (name, original_name))
    return Fault(begin, end)


def draw_upgrade(generator: StepGenerator, follower: str, peer: str) -> Fault:
    node = generator.draw_choice(peer, peer, follower)
    begin, end = (
        generator.draw_choice(*generator.config.versions),
        generator.draw_choice(*generator.config.versions[:2]),
    )
    return Fault(steps.Upgrade(node=node, to=begin), steps.Upgrade(node=node, to=end))


def draw_configure(generator: StepGenerator, follower: str, peer: str) -> Fault:
    peers = generator.get_peers(follower)
    skip_types = generator.draw_choice([], ["status"], ["task:step", "announce"])
    options: list[tuple[str, dict[str, Any], dict[str, Any] | None]] = [
        (peer, {"events": {"ringSize": generator.draw_choice(*RING_SIZES)}}, None),
        (follower, {"mesh": {"feed": {"enabled": False}}}, {"mesh": {"feed": {"enabled": True}}}),
        (follower, {"mesh": {"feed": {"skipTypes": skip_types}}}, None),
        (
            peer,
            {"auth": {"token": "another"}},
            {"auth": {"token": generator.config.settings[peer].auth.token}},
        ),
    ]
    workflows = generator.config.settings[follower].workflows.values()
    if not any(step.peer == peer for workflow in workflows for step in workflow.steps):
        options.append((follower, {"peers": [other for other in peers if other != peer]}, {"peers": peers}))
    node, begin, end = generator.draw_choice(*options)
    return Fault(steps.Configure(node=node, set=begin), steps.Configure(node=node, set=end) if end else None)


def draw_skew(generator: StepGenerator, follower: str, peer: str) -> Fault:
    by_s = generator.draw_choice(30, -30, _HOUR_S, -_HOUR_S, 25 * _HOUR_S, -25 * _HOUR_S)
    return Fault(steps.Skew(node=generator.draw_choice(peer, follower), by_s=Offset(by_s)))


def draw_pause(generator: StepGenerator, follower: str, peer: str) -> Fault:
    duration_s = generator.draw_choice(generator.draw_duration(follower), generator.draw_short_delay())
    return Fault(
        steps.Pause(node=generator.draw_choice(follower, peer), duration_s=duration_s, background=True)
    )


def draw_disk_fault(generator: StepGenerator, follower: str, peer: str) -> Fault:
    # The latencies lie around the node's limits for a save, a shutdown and a response.
    latency = {"latency_s": Seconds(generator.draw_choice(0.35, 0.05, 0.7, 2.5, 11))}
    arguments: dict[str, Any] = generator.draw_choice(latency, latency, {"full": True}, {"io_error": True})
    return Fault(
        steps.DiskFault(node=generator.draw_choice(follower, follower, peer), **arguments), steps.Heal()
    )


def draw_delete_data(generator: StepGenerator, follower: str, peer: str) -> Fault:
    return Fault(steps.DeleteData(node=generator.draw_choice(follower, follower, peer)))


def draw_restore(generator: StepGenerator, follower: str, peer: str) -> Fault:
    node = generator.draw_choice(follower, follower, peer)
    return Fault(steps.Backup(node=node), steps.Restore(node=node))


FAULTS: dict[str, Callable[[StepGenerator, str, str], Fault]] = {
    "cut": draw_cut,
    "partition": draw_partition,
    "degrade": draw_degrade,
    "proxy": draw_proxy,
    "injectFrame": draw_inject_frame,
    "stop": draw_stop,
    "crash": draw_crash,
    "restart": draw_restart,
    "rename": draw_rename,
    "upgrade": draw_upgrade,
    "configure": draw_configure,
    "skew": draw_skew,
    "pause": draw_pause,
    "diskFault": draw_disk_fault,
    "deleteData": draw_delete_data,
    "restore": draw_restore,
}
