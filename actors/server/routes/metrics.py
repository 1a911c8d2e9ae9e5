"""`GET /metrics`, for Prometheus. The actors keep plain counters, which are collected only on a scrape."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import trio
lazy from prometheus_client import Metric, generate_latest

from feedmesh.actors import VERSION
from feedmesh.actors.consumers.registry import ConsumerRegistry
from feedmesh.actors.feed import GapReason, LinkState
from feedmesh.actors.history import History
from feedmesh.actors.mesh.base_follower import BaseFollower
from feedmesh.actors.mesh.peers import PeerManager
from feedmesh.actors.node_state import NodeState
from feedmesh.actors.readers import ReaderRegistry
from feedmesh.actors.ring import Ring
from feedmesh.actors.runtime import Runtime
from feedmesh.actors.server.access import Access
from feedmesh.actors.server.endpoint import EndpointList
from feedmesh.actors.store.store import Store
from feedmesh.actors.work.services import WorkServices
from feedmesh.transport import Request, Response

ENDPOINTS = EndpointList()


class Sample(NamedTuple):
    """One metric value. By Prometheus convention, a `_total` name is a counter and any other is a gauge."""

    name: str
    value: float
    labels: Mapping[str, str] = {}


METRIC_DESCRIPTIONS = {
    "info": "The node's name and version.",
    "uptime_seconds": "Time since this boot.",
    "trio_tasks": "Unfinished trio tasks.",
    "events_total": "Events that the bus has dispatched, including those from peers.",
    "ring_events": "Events retained in each window of the ring.",
    "ring_size": "Capacity of each window, in events.",
    "history_bytes": "Size of the stored events, the node's own or its peers'.",
    "history_uncommitted_bytes": "Size of the events that wait in memory because commits are failing.",
    "readers": "Open streams.",
    "backlog_bytes": "Total bytes queued for all readers.",
    "readers_cut_off_total": "Readers disconnected for exceeding the backlog limit.",
    "budget_used_bytes": "Bytes reserved in each memory budget.",
    "budget_rejections_total": "Reservations that each memory budget has rejected.",
    "store_commits_total": "Groups of writes committed.",
    "store_commit_seconds_total": "Time spent waiting for store commits.",
    "store_failed_writes_total": "Writes that the database rejected.",
    "consumer_lag_events": "Events after the consumer's committed cursor.",
    "tasks": "An agent's tasks, running or queued.",
    "runs": "Workflow runs that have not ended.",
    "wakes_total": "Times that an event has woken the agent.",
    "wakes_skipped_total": "Times that a matching event has not woken the agent.",
    "followers": "Open feeds of the nodes that follow this one.",
    "peer_up": "Whether the peer's feed is open.",
    "peer_state": "1 for the state that the peer's feed is in.",
    "peer_healthy": "Whether the peer responds to health probes.",
    "peer_last_heard_timestamp_seconds": "When the peer's last event or heartbeat was received; 0 if never.",
    "peer_events_total": "Events accepted from the peer.",
    "gaps_total": "Times that feed:gap was emitted.",
    "reconnects_total": "Attempts to open the peer's feed, after the first.",
    "malformed_frames_total": "Frames from the peer that could not be parsed.",
}


def _collect_feed_samples(follower: BaseFollower, labels: dict[str, str]) -> Iterator[Sample]:
    yield Sample("peer_up", follower.link_state is LinkState.UP, labels)
    yield Sample("peer_last_heard_timestamp_seconds", follower.last_received_at or 0, labels)
    yield Sample("peer_events_total", follower.event_count, labels)
    yield Sample("reconnects_total", max(0, follower.attempt_count - 1), labels)
    yield Sample("malformed_frames_total", follower.malformed_count, labels)
    for state in LinkState:
        yield Sample("peer_state", follower.link_state is state, labels | {"state": state.value})
    for gap in GapReason:  # even at 0, or `increase()` would miss the first gap
        if gap is not GapReason.UPSTREAM:  # Only a client gets those.
            yield Sample("gaps_total", follower.gap_counts[gap], labels | {"reason": gap.value})


class _Collector(NamedTuple):
    """Adapts a list of metric families to the collector interface of `prometheus_client`."""

    families: list[Any]

    def collect(self) -> list[Any]:
        return self.families


@ENDPOINTS.register("GET", "/metrics", Access.READ, response="text/plain")
async def get_metrics(
    request: Request,
    node: NodeState,
    ring: Ring,
    history: History,
    readers: ReaderRegistry,
    store: Store,
    peers: PeerManager,
    runtime: Runtime,
    services: WorkServices,
    consumers: ConsumerRegistry,
) -> Response:
    """Counters and gauges, in Prometheus's text format."""

    def collect_samples() -> Iterator[Sample]:
        yield Sample("info", 1, {"node": node.name, "version": VERSION})
        yield Sample("uptime_seconds", trio.current_time() - node.started_at)
        yield Sample("trio_tasks", trio.lowlevel.current_statistics().tasks_living)
        yield Sample("events_total", ring.position - ring.base_position)
        yield Sample("ring_events", len(ring.shared), {"window": "shared"})
        yield Sample("ring_events", len(ring.own), {"window": "own"})
        yield Sample("ring_size", node.settings.events.ring_size)
        yield Sample("history_bytes", history.catalog.stored_bytes[True], {"origin": "own"})
        yield Sample("history_bytes", history.catalog.stored_bytes[False], {"origin": "peer"})
        yield Sample(
            "history_uncommitted_bytes", sum(it.stored_bytes for it in history.catalog.uncommitted_pages)
        )
        yield Sample("readers", readers.count)
        yield Sample("backlog_bytes", readers.backlog_bytes)
        yield Sample("readers_cut_off_total", readers.lag_disconnect_count)
        for budget in runtime.budgets:
            yield Sample("budget_used_bytes", budget.used_bytes, {"budget": budget.name})
            yield Sample("budget_rejections_total", budget.rejection_count, {"budget": budget.name})
        yield Sample("store_commits_total", store.commit_count)
        yield Sample("store_commit_seconds_total", store.commit_seconds)
        yield Sample("store_failed_writes_total", store.failed_write_count)
        for consumer in consumers.list_statuses():
            yield Sample("consumer_lag_events", consumer.lag, {"consumer": consumer.name})
        yield Sample("runs", len(services.workflows.live_runs))
        for agent in node.settings.agents:
            yield Sample("tasks", services.agents.unfinished_counts[agent], {"agent": agent})
            yield Sample("wakes_total", services.wakes.wake_counts[agent], {"agent": agent})
        for (agent, reason), count in services.wakes.skip_counts.items():
            yield Sample("wakes_skipped_total", count, {"agent": agent, "reason": reason})
        yield Sample("followers", len(list(peers.inbound_feeds)))
        for peer, follower in peers.followers.items():
            yield Sample("peer_healthy", peers.health[peer].healthy, {"peer": peer})
            yield from _collect_feed_samples(follower, {"peer": peer})

    families = {
        name: Metric(
            "feedmesh_" + name.removesuffix("_total"),
            description,
            "counter" if name.endswith("_total") else "gauge",
        )
        for name, description in METRIC_DESCRIPTIONS.items()
    }
    for name, value, labels in collect_samples():
        families[name].add_sample(f"feedmesh_{name}", dict(labels), value)
    text = generate_latest(_Collector(list(families.values()))) + runtime.read_process_metrics()
    return Response(200, {"content-type": "text/plain; version=0.0.4; charset=utf-8"}, text)
