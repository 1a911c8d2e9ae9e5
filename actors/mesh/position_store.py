"""Each follower's position in its peer's feed, persisted by peer name so that a restarted node resumes.

A crash can come between the first contact with a peer and the commit of the first position. So before it
contacts a new peer, a follower stores `null`, and a clean stop with no contact replaces that with `false`. A boot
that finds `null` cannot rule out a loss, and reports a gap.
"""

from collections.abc import Callable, Container

import msgspec
import trio

from feedmesh.actors.events.bus import Bus
from feedmesh.actors.feed import CommitMode, CursorPosition, FeedPosition
from feedmesh.actors.runtime import Runtime, Statement, StoreError
from feedmesh.actors.store.rows import decode_rows
from feedmesh.actors.store.store import Store
from feedmesh.actors.wakeup import Wakeup

# With no history, events received since the last save are delivered again after a crash. Including the
# commit, that is less than one second of events.
SAVE_INTERVAL_S = 0.5

# No peer can resume from this, so the follower reports a gap.
_INVALID_CURSOR = "unreadable"


StoredPosition = FeedPosition | bool | None

_decode_position = msgspec.json.Decoder(StoredPosition).decode


class PositionStore:
    """Keeps each peer's feed position in memory and writes changes to the store."""

    def __init__(self, store: Store, bus: Bus, runtime: Runtime, *, has_history: bool) -> None:
        """If `has_history`, the history calls `prepare_save` for each batch, and commits both together."""
        self._has_history = has_history
        self._store = store
        self._bus = bus
        self._runtime = runtime
        self._positions: dict[str, StoredPosition] = {}
        self._persisted: dict[str, StoredPosition] = {}
        self.unconfirmed_peers: set[str] = set()  # those that an earlier boot followed, with no contact
        self.uncertain_peers: set[str] = set()  # those that it may have contacted
        self._changed = Wakeup()
        self._save_lock = trio.StrictFIFOLock()
        self._last_save_failed = False

    async def load(self) -> None:
        if not self._store.initial_schema_version:
            return  # A new database has nothing to load.
        rows = await self._store.read("SELECT peer, place FROM places")
        # Dropping an unreadable position would make the next contact a first one, which reports no gap.
        self._persisted = {peer: CursorPosition(str(peer), _INVALID_CURSOR) for peer, _ in rows}
        self._persisted.update(
            decode_rows(rows, lambda row: (row[0], _decode_position(row[1])), "places", self._runtime.log)
        )
        self._positions = dict(self._persisted)
        self.unconfirmed_peers = {peer for peer, position in self._positions.items() if position is False}
        self.uncertain_peers = {peer for peer, position in self._positions.items() if position is None}

    @property
    def has_unsaved_positions(self) -> bool:
        return self._positions != self._persisted or bool(self._list_uncontacted_peers())

    def _list_uncontacted_peers(self) -> list[str]:
        return [
            peer for peer, it in self._positions.items() if it is None and peer not in self.uncertain_peers
        ]

    def find_position(self, peer: str) -> FeedPosition | None:
        position = self._positions.get(peer)
        return None if isinstance(position, bool) else position

    def update_position(self, peer: str, position: FeedPosition | None, mode: CommitMode) -> None:
        """Set the position of `peer` in memory, and schedule a write unless `mode` is `LAZY`."""
        if mode is not CommitMode.LAZY and position != self._positions.get(peer):
            self._changed.set()
        self._positions[peer] = position

    def inherit_position(self, peer: str, node: str, configured_peers: Container[str]) -> bool:
        """Move to `peer` the position saved for `node` under a peer name that is no longer configured.

        Returns whether there was such a position.
        """
        for former_peer in self._positions:
            position = self.find_position(former_peer)
            if position and position.node == node and former_peer not in configured_peers:
                del self._positions[former_peer]
                self.update_position(peer, position, CommitMode.ASYNC)
                return True
        return False

    async def run(self) -> None:
        try:
            while True:
                await self._changed.wait()
                await self._runtime.sleep(SAVE_INTERVAL_S)
                await self.save_positions()
        finally:  # The followers are cancelled too, and the node saves once more.
            self._positions |= dict.fromkeys(self._list_uncontacted_peers(), False)

    def prepare_save(self) -> tuple[list[Statement], Callable[[], None]]:
        """Return the statements that save the current positions, and a function to call once they are durable."""
        positions, persisted = dict(self._positions), self._persisted

        def mark_saved() -> None:
            self._persisted = positions

        if positions == persisted:
            return [], mark_saved
        removed_rows = [(peer,) for peer in persisted if peer not in positions]
        changed_rows = [
            (peer, msgspec.json.encode(position).decode())
            for peer, position in positions.items()
            if peer not in persisted or position != persisted[peer]
        ]
        return [
            Statement("DELETE FROM places WHERE peer = ?", removed_rows),
            Statement("INSERT OR REPLACE INTO places VALUES (?, ?)", changed_rows),
        ], mark_saved

    async def save_positions(self, new_peer: str | None = None) -> None:
        """Write the changed positions. If the write fails, the feed continues and the save is retried.

        A follower passes its peer as `new_peer` before first contact, to wait until that peer has a stored row.
        """
        await self._try_save()
        if new_peer is not None and self._persisted.get(new_peer, False) is False:
            self._runtime.log(f"peer {new_peer} is new, and is followed once the database can be written")
            while self._persisted.get(new_peer, False) is False:
                await self._runtime.sleep(SAVE_INTERVAL_S)
                await self._try_save()

    async def _try_save(self) -> None:
        async with self._save_lock:
            self._changed.clear()
            statements, mark_saved = self.prepare_save()
            if not statements:
                return
            if self._has_history:
                self._bus.schedule_outbox()
            # A position must not become durable before the events that precede it have been dispatched.
            await self._bus.flush()
            if self._has_history:
                return
            try:
                await self._store.write(*statements)
            except StoreError as error:
                if not self._last_save_failed:
                    self._runtime.log(
                        f"cannot save the feed's cursors, so a restart would repeat events: {error}"
                    )
                self._last_save_failed = True
                self._changed.set()
            else:
                mark_saved()
                self._last_save_failed = False
