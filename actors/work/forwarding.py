"""Forwarding a task to a peer.

The `forward` event is published first. The request includes its root id and its id, so that the peer's task
shares the root and has the forward as its parent. A forward is never retried: the peer may have started it.

The task's id is sent as an idempotency key, and is the task's id on a feedmesh peer too. So a workflow step
can repeat its request after a restart, and a cancellation can name a task before the peer has responded.
"""

from collections import Counter, defaultdict
from functools import partial
from math import inf

import trio
from msgspec import Raw, Struct

from feedmesh.actors.client.responses import parse_queued_status
from feedmesh.actors.events import lineage
from feedmesh.actors.events.decoding import MAX_REQUEST_VALUES, decode_json
from feedmesh.actors.events.payloads import Forwarded, TaskStatus
from feedmesh.actors.events.timestamps import seconds_to_ms
from feedmesh.actors.mesh.peer_client import PeerClient, describe_status
from feedmesh.actors.mesh.peers import PeerManager
from feedmesh.actors.runtime import ResourceShortageError
from feedmesh.actors.work.cancellations import CancellationOutbox
from feedmesh.actors.work.context import WorkContext
from feedmesh.actors.work.fairness import FairLimiter, PartyCounts
from feedmesh.actors.work.shortages import retry_on_shortage
from feedmesh.actors.work.task import (
    CANCELED_OUTCOME,
    AgentUnavailableError,
    TaskHandle,
    TaskOutcome,
    TaskSpec,
    make_error_outcome,
    reserve_task_bytes,
)
from feedmesh.actors.work.task_registry import TaskRegistry
from feedmesh.transport import SocketShortageError, TransportError
from feedmesh.transport.budget import Reservation, change_count

# AgentX's limit.
FORWARD_TIMEOUT_S = 30 * 60

# For each peer. A forward uses a connection. The limit also ends a loop through a peer that
# drops `via` and `rootId`.
MAX_IN_FLIGHT = 1000

_FAILURE_STATUSES: dict[str | None, TaskStatus] = {"timeout": "timeout", "canceled": "canceled"}


class _TaskResponse(Struct, rename="camel"):
    content: str | None = None
    error: str | None = None
    task_id: str | None = None
    status: str | None = None


class _ClockMismatch(Struct, rename="camel"):
    """A 412 response: the peer cannot interpret `deadline`, and has started nothing."""

    server_time: int  # in milliseconds


class Forwarder:
    """Selects a peer for a task, sends the task to it and prevents forwarding loops."""

    nursery: trio.Nursery  # forwards run here, so that they outlive a caller and end with the node

    def __init__(
        self,
        context: WorkContext,
        peers: PeerManager,
        registry: TaskRegistry,
        cancellations: CancellationOutbox,
    ) -> None:
        self._bus = context.bus
        self._peers = peers
        self._registry = registry
        self._cancellations = cancellations
        self._settings = context.settings
        self._runtime = context.runtime
        self._timers = context.timers
        self._limiters: defaultdict[str, FairLimiter] = defaultdict(lambda: FairLimiter(MAX_IN_FLIGHT))
        # By peer, then by caller. Durable tasks are not counted, since they are never rejected.
        self._unfinished_counts: defaultdict[str, PartyCounts] = defaultdict(PartyCounts)
        self._in_flight: Counter[tuple[str, str, str]] = Counter()  # by root, agent and message

    def find_peer(self, spec: TaskSpec) -> str | None:
        """Return a healthy peer that has the agent of `spec` and would not form a loop, or `None`."""
        if self._settings().node.name in spec.via or self._is_forwarding_loop(spec):
            return None
        for peer, health in self._peers.health.items():
            if (
                health.healthy
                and spec.agent_id in health.agent_ids
                and health.card
                and health.card.name not in spec.via
            ):
                return peer
        return None

    def _is_forwarding_loop(self, spec: TaskSpec) -> bool:
        """Return whether `spec` is a task that this node forwarded and an AgentX peer sent back.

        AgentX drops `via`. Such a task therefore has no `via`, has a parent event from another node, and has
        the same root id, agent and message as a forward that is still in flight from this node.
        """
        current_lineage = lineage.current.get()
        if (
            spec.via
            or current_lineage is None
            or current_lineage.parent_id is None
            or self._bus.has_issued_id(current_lineage.parent_id)
        ):
            return False
        return (current_lineage.root_id, spec.agent_id, spec.message) in self._in_flight

    def submit_task(self, peer: str, spec: TaskSpec) -> TaskHandle:
        """Start to forward `spec` to `peer`, or raise `AgentUnavailableError`."""
        peer_client = self._peers.clients.get(peer)
        if peer_client is None:
            raise AgentUnavailableError(
                f"unknown peer {peer}; the configured peers are: {', '.join(self._peers.clients) or 'none'}"
            )
        if not self._settings().mesh.enabled:
            raise AgentUnavailableError("the mesh is disabled (mesh.enabled is false)")
        unfinished_counts = self._unfinished_counts[peer]
        if (
            not spec.durable
            and not unfinished_counts.is_below_share(spec.caller, MAX_IN_FLIGHT)
            and self._limiters[peer].is_full
        ):
            raise AgentUnavailableError(
                f"{MAX_IN_FLIGHT:,} forwards to {peer} are in flight already, which is the limit", 429
            )
        reservation = reserve_task_bytes(self._runtime.budgets.tasks, f"peer {peer}", spec)
        handle = self._registry.create_handle(spec, peer)
        try:
            with lineage.use_lineage(lineage.Lineage(handle.root_id, handle.parent_id)):
                self.nursery.start_soon(self._forward_task, peer, peer_client, spec, handle, reservation)
        except RuntimeError:  # The nursery has closed.
            reservation.release()
            raise AgentUnavailableError("the node is stopping") from None
        self._registry.add_handle(handle)
        unfinished_counts.add_count(spec.caller, 0 if spec.durable else 1)
        return handle

    async def _forward_task(
        self, peer: str, peer_client: PeerClient, spec: TaskSpec, handle: TaskHandle, reservation: Reservation
    ) -> None:
        try:
            with (
                handle.move_on_cancel(),
                self._timers.wall.move_on_at(spec.deadline),
                self._timers.monotonic.move_on_at(trio.current_time() + FORWARD_TIMEOUT_S),
            ):
                async with self._limiters[peer].hold_slot(spec.caller):
                    handle.outcome = await self._send_task(peer, peer_client, spec, handle.task_id)
                    return
            timed_out = TaskOutcome("timeout", error=f"peer {peer} did not respond in time")
            handle.outcome = CANCELED_OUTCOME if handle.is_canceled else timed_out
            if not spec.durable:  # A workflow stores the cancellation with the end of its step.
                await self._cancellations.add_cancellation(peer, handle.task_id)
        finally:
            reservation.release()
            self._unfinished_counts[peer].add_count(spec.caller, 0 if spec.durable else -1)
            self._registry.finish_task(handle)

    async def _send_task(
        self, peer: str, peer_client: PeerClient, spec: TaskSpec, task_id: str
    ) -> TaskOutcome:
        event = self._bus.emit_internal(Forwarded(peer, spec.agent_id))
        body: dict[str, object] = {
            "agent": spec.agent_id,
            "message": spec.message,
            "rootId": event.root_id,
            "parentEventId": event.id,
            "context": Raw(spec.context_json)
            if spec.context_json
            else {"channel": spec.channel, "chatId": spec.chat_id},
            "via": [*spec.via, self._settings().node.name],
            "idempotencyKey": task_id,
            **({"ancestorTaskIds": spec.ancestor_ids} if spec.ancestor_ids else {}),
            # With a `senderAgentId`, an absent `freshSession` means true.
            **({"freshSession": spec.fresh_session} if spec.fresh_session or spec.sender_agent_id else {}),
            **({"senderAgentId": spec.sender_agent_id} if spec.sender_agent_id else {}),
        }
        key = event.root_id, spec.agent_id, spec.message
        self._in_flight[key] += 1
        try:
            await self._bus.flush()
            return await retry_on_shortage(
                partial(self._post_with_deadline, peer, peer_client, body, spec.deadline),
                f"a forward to {peer}",
                self._runtime,
            )
        finally:
            change_count(self._in_flight, key, -1)

    async def _post_with_deadline(
        self, peer: str, peer_client: PeerClient, body: dict[str, object], deadline: float
    ) -> TaskOutcome:
        """Post `body`. If the peer's clock differs, post it again with `deadline` converted to that clock."""
        if deadline < inf:
            body = body | {"deadline": seconds_to_ms(deadline), "sentAt": self._runtime.get_time_ms()}
        result = await _post_task(peer, peer_client, body)
        if isinstance(result, _ClockMismatch) and deadline < inf:
            # The response's latency makes the converted deadline slightly early, never late.
            converted_ms = result.server_time + seconds_to_ms(deadline - self._runtime.now())
            result = await _post_task(peer, peer_client, body | {"deadline": converted_ms, "sentAt": None})
        if isinstance(result, _ClockMismatch):
            return make_error_outcome(f"peer {peer} responded with {describe_status(412)}")
        return result


async def _post_task(peer: str, peer_client: PeerClient, body: object) -> TaskOutcome | _ClockMismatch:
    start_time = trio.current_time()
    try:
        status, document = await peer_client.read_response("/task", body=body)
    except SocketShortageError as error:
        raise ResourceShortageError(str(error)) from None
    except TransportError as error:
        return make_error_outcome(f"peer {peer} cannot be reached: {error}")
    duration_ms = seconds_to_ms(trio.current_time() - start_time)
    try:
        if status == 412:
            return decode_json(document, _ClockMismatch, MAX_REQUEST_VALUES)
        response = decode_json(document, _TaskResponse, MAX_REQUEST_VALUES)
    except ValueError:
        response = _TaskResponse()
    if response.content is None and not response.error:
        return make_error_outcome(
            f"peer {peer} responded with {describe_status(status)}, but the body is not a task result"
        )
    if queued_status := parse_queued_status(response.error or ""):
        return TaskOutcome("ok", duration_ms=duration_ms, queued=queued_status)
    if status == 200 and not response.error:
        return TaskOutcome("ok", response.content or "", duration_ms=duration_ms, task_id=response.task_id)
    reason = describe_status(status) if status == 401 or not response.error else response.error
    return TaskOutcome(
        _FAILURE_STATUSES.get(response.status, "error"),
        error=f"on peer {peer}: {reason}",
        duration_ms=duration_ms,
        task_id=response.task_id,
    )
