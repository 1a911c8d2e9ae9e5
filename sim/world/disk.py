"""The database of a simulated machine."""

from collections.abc import Sequence

from feedmesh.actors.consumers.state import SELECT_STATE, State, decode_state
from feedmesh.actors.host import sqlite
from feedmesh.actors.host.memory_database import MemoryDatabase
from feedmesh.actors.runtime import Transaction


class Disk(MemoryDatabase):
    """An in-memory database that can be copied."""

    async def commit(self, transactions: Sequence[Transaction]) -> Sequence[str | None]:
        """Commit with no checkpoint, because `Boot.commit` has already yielded to the other tasks."""
        return sqlite.commit(self.connection, transactions)

    def read_consumer_states(self) -> dict[str, State]:
        """Return the committed state of each consumer, by name."""
        execute = self.connection.execute
        if not execute("SELECT 1 FROM sqlite_schema WHERE name = 'consumers'").fetchall():
            return {}  # No node has started on this disk.
        names = execute("SELECT name FROM consumers ORDER BY name").fetchall()
        return {name: decode_state(execute(SELECT_STATE, (name,))) for (name,) in names}

    def copy_from(self, source: Disk) -> None:
        """Replace the contents of this disk with those of `source`."""
        source.connection.backup(self.connection)
