"""A leader lease. Node `a` grants it, and at most one node may hold it at a time."""

import trio
from hypothesis import strategies as st

import feedmesh

GRANTOR = "a"
LEASE_S = 10


async def app(node: feedmesh.Node) -> None:
    state = node.app_state
    state["leader_until"] = 0.0
    if node.name == GRANTOR:
        # A lease from before this boot may still be valid, so grant nothing until it has expired.
        state.update(holder=None, reserved_until=trio.current_time() + LEASE_S)
    request_times: dict[str | None, float] = {}  # this node's requests, by event id

    def handle_event(event: feedmesh.Envelope) -> None:
        now = trio.current_time()
        if event.type == "lease:request":
            if event.node == node.name:
                request_times[event.id] = now
            if node.name == GRANTOR and (now >= state["reserved_until"] or event.node == state["holder"]):
                state.update(holder=event.node, reserved_until=now + LEASE_S)
                node.bus.publish("lease", "lease:grant", f"{event.node} may lead", ref=event.id)
        elif event.type == "lease:grant" and event.ref in request_times:
            del request_times[event.ref]
            state["leader_until"] = now + LEASE_S

    node.bus.subscribe(handle_event)


workload_strategy = st.sampled_from(["a", "b", "c"]).map(
    lambda name: {"publish": {"node": name, "kind": "lease", "type": "lease:request"}}
)


def check_invariant(snapshot: feedmesh.Snapshot) -> None:
    leaders = [
        name
        for name in snapshot.running_nodes
        if snapshot.get_app_state(name)["leader_until"] > snapshot.time_s
    ]
    assert len(leaders) <= 1, f"{' and '.join(leaders)} lead at the same time"
