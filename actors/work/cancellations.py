"""Delivers the cancellations of forwarded tasks to peers, across outages and restarts."""

from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import quote

import trio

from feedmesh.actors.mesh.peer_client import describe_status
from feedmesh.actors.mesh.peers import PeerManager
from feedmesh.actors.runtime import Statement, StoreError
from feedmesh.actors.store import forwards
from feedmesh.actors.store.retry import retry_on_store_error
from feedmesh.actors.work.context import WorkContext
from feedmesh.transport import TransportError

CANCEL_TIMEOUT_S = 10
# The delay between attempts doubles between these bounds. The peer may start the task during a delay.
_MIN_DELAY_S = 0.5
_MAX_DELAY_S = 5
# Bounds the cancellations that accumulate for a peer that never returns.
_RETENTION_MS = 24 * 3600 * 1000


@dataclass(slots=True)
class _Delivery:
    canceled_at_ms: int
    failure: str | None = None
    done: trio.Event = field(default_factory=trio.Event)


class CancellationOutbox:
    """Sends each stored cancellation until its peer responds. One trio task serves each peer."""

    nursery: trio.Nursery

    def __init__(self, context: WorkContext, peers: PeerManager) -> None:
        self._store = context.store
        self._peers = peers
        self._runtime = context.runtime
        self._pending: dict[str, dict[str, _Delivery]] = {}  # by peer and then by task id
        self._loaded_rows: list[tuple[str, str, int]] = []

    async def load_cancellations(self) -> None:
        self._loaded_rows = await forwards.read_cancellations(self._store)

    def resume_deliveries(self) -> None:
        for row in self._loaded_rows:
            self.start_delivery(*row)
        self._loaded_rows = []

    def build_insert(self, peer: str, task_id: str) -> Statement:
        """Return the statement that stores a cancellation. Call `start_delivery` after committing it."""
        return forwards.build_cancellation_insert(peer, task_id, self._runtime.get_time_ms())

    async def add_cancellation(self, peer: str, task_id: str) -> None:
        insert = self.build_insert(peer, task_id)
        await retry_on_store_error(lambda: self._store.write(insert), "a cancellation", self._runtime.log)
        self.start_delivery(peer, task_id)

    def start_delivery(self, peer: str, task_id: str, canceled_at_ms: int | None = None) -> None:
        if peer not in self._pending:
            self._pending[peer] = {}
            with suppress(RuntimeError):  # The node is stopping. The delivery resumes at the next start.
                self.nursery.start_soon(self._deliver_cancellations, peer)
        self._pending[peer].setdefault(task_id, _Delivery(canceled_at_ms or self._runtime.get_time_ms()))

    async def wait_for_delivery(self, peer: str, task_id: str) -> str | None:
        """Wait while the cancellation is pending. Return an error message if the peer did not accept it."""
        if delivery := self._pending.get(peer, {}).get(task_id):
            await delivery.done.wait()
        return delivery.failure if delivery else None

    async def _deliver_cancellations(self, peer: str) -> None:
        pending, delay_s = self._pending[peer], _MIN_DELAY_S
        while pending:
            task_id, delivery = next(iter(pending.items()))
            failure, can_retry = await self._send_cancellation(peer, task_id)
            if can_retry and self._runtime.get_time_ms() - delivery.canceled_at_ms < _RETENTION_MS:
                await self._runtime.sleep(delay_s)
                delay_s = min(2 * delay_s, _MAX_DELAY_S)
                continue
            if failure:
                delivery.failure = f"task {task_id} could not be canceled on peer {peer}: {failure}"
                self._runtime.log(delivery.failure)
            delivery.done.set()
            del pending[task_id]
            with suppress(StoreError):  # The next boot then repeats the cancellation, which has no effect.
                await self._store.write(forwards.build_cancellation_delete(peer, task_id))
        del self._pending[peer]

    async def _send_cancellation(self, peer: str, task_id: str) -> tuple[str | None, bool]:
        """Return the reason for a failure or `None`, and whether a later attempt may succeed."""
        peer_client = self._peers.clients.get(peer)
        if peer_client is None:
            return "it is not in `mesh.peers`", True
        try:
            status, _ = await peer_client.fetch(
                f"/tasks/{quote(task_id, safe='')}/cancel",
                body={"rejectLater": True},
                timeout_s=CANCEL_TIMEOUT_S,
            )
        except TransportError as error:
            return str(error), True
        if status in (200, 409):  # 409: the task has already ended
            return None, False
        if status in (404, 405):
            return "the peer does not support cancellation", False
        return describe_status(status), True
