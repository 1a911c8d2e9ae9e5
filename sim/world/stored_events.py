"""Finds the events that a process committed to its history but exited before it could dispatch.

The next process serves them, so the trace records them as the last events on the exited process's bus.
"""

import sqlite3

from feedmesh.actors.events.envelope import Envelope
from feedmesh.actors.history.pages import decode_page
from feedmesh.sim.trace import Trace, records


class StoredEventReader:
    """Reads the database of the machine `node` each time that a process with a history has exited."""

    def __init__(self, node: str) -> None:
        self._node = node
        self._seen_boots: set[str] = set()

    def read_undispatched_events(self, database: sqlite3.Connection, trace: Trace) -> list[Envelope]:
        if not database.execute("SELECT 1 FROM sqlite_schema WHERE name = 'history_boots'").fetchone():
            return []
        row = database.execute(
            "SELECT boot, base_position FROM history_boots ORDER BY number DESC"
        ).fetchone()
        if row is None or row[0] in self._seen_boots:
            return []  # The process did not store its own boot.
        self._seen_boots.add(row[0])
        pages = database.execute(
            "SELECT page, base_position, body FROM history_pages WHERE page > ? ORDER BY page",
            [row[1] + self._count_dispatched_events(trace)],
        )
        return [event for page in pages if (batch := decode_page(*page)) for event in batch.envelopes]

    def _count_dispatched_events(self, trace: Trace) -> int:
        count = 0
        for record in reversed(trace):
            if type(record) is records.Carried and record.node == self._node:
                count += len(record.events)
            elif type(record) is records.Booted and record.node == self._node:
                break
        return count
