"""Detects that the machine is too slow for a clock that runs at a constant speed.

The checkers allow each process a fixed delay. After a longer one, a node's timeout may fire with no fault, and
an event may come too late for the expectation that forbids it. Such a run proves neither a failure nor a pass.
"""

from collections.abc import Collection
from itertools import takewhile

import trio

from feedmesh.sim.real.world import RealWorld
from feedmesh.sim.trace import Trace, records


async def wait_for_lag(world: RealWorld, nodes: Collection[str], max_lag_s: float, speed: float) -> str:
    """Return a description of the first delay that may exceed `max_lag_s` real seconds.

    A delay can begin just after a measurement, so the interval and the limit are each half of `max_lag_s`.
    """
    limit_s = max_lag_s * speed / 2
    limit_text = f"for over {max_lag_s / 2:g} s of real time"
    paused_nodes: set[str] = set()
    pending_nodes: set[str] = set()
    record_count = 0

    async def request_health(node: str) -> None:
        await world.request_health(node)
        pending_nodes.discard(node)

    def read_new_records() -> None:
        nonlocal record_count
        for record in world.get_trace()[record_count:]:
            record_count += 1
            if isinstance(record, records.Paused | records.Resumed | records.Stopped):
                pending_nodes.discard(record.node)
                (paused_nodes.add if isinstance(record, records.Paused) else paused_nodes.discard)(
                    record.node
                )

    # Spawning blocks the runner. Before the steps, that matters only if it makes a feed time out.
    start_time = trio.current_time()
    await world.nodes_started.wait()
    is_start_slow = trio.current_time() - start_time > max_lag_s * speed

    while not pending_nodes:
        if is_start_slow and _has_outage_before_steps(world.get_trace()):
            return f"the nodes took over {max_lag_s:g} s of real time to start, and a feed went down"
        wake_time = trio.current_time() + limit_s
        await trio.sleep_until(wake_time)
        if trio.current_time() - wake_time > limit_s:
            return f"the runner was delayed {limit_text}"
        if world.delayed_node:
            return f"{world.delayed_node} timed out while it waited for the other nodes to start"
        read_new_records()
        pending_nodes.update(node for node in nodes if world.is_running(node) and node not in paused_nodes)
        with trio.move_on_after(limit_s):
            async with trio.open_nursery() as nursery:
                for node in pending_nodes:
                    nursery.start_soon(request_health, node)
        read_new_records()
    return f"{min(pending_nodes)} did not respond to GET /health {limit_text}"


def _has_outage_before_steps(trace: Trace) -> bool:
    return any(
        event.type == "feed:down"
        for record in takewhile(lambda it: not isinstance(it, records.Step | records.Settling), trace)
        if isinstance(record, records.Carried)
        for event in record.events
    )
