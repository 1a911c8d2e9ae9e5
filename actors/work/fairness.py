"""Limits that several parties share, so that no party can starve the others."""

from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from feedmesh.transport.budget import change_count


class PartyCounts:
    """Counts the items that each party holds of a shared limit."""

    def __init__(self) -> None:
        self.total = 0
        self._counts: Counter[str] = Counter()

    def add_count(self, party: str, count: int) -> None:
        self.total += count
        change_count(self._counts, party, count)

    def get_count(self, party: str) -> int:
        return self._counts[party]

    def is_below_share(self, party: str, limit: int) -> bool:
        """Return whether `party` holds less than an equal share of `limit`.

        Such a party is admitted even when others have reached `limit`, up to a total of twice `limit`.
        """
        party_count = len(self._counts) + (party not in self._counts)
        return self._counts[party] * party_count < limit and self.total < 2 * limit


class FairLimiter:
    """Like `trio.CapacityLimiter`, but waiting parties get slots in round-robin order, each one FIFO."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._used_count = 0
        self._waiters: dict[str, dict[trio.Event, None]] = {}  # an ordered set for each party

    @property
    def is_full(self) -> bool:
        return self._used_count >= self._capacity

    def set_capacity(self, capacity: int) -> None:
        self._capacity = capacity
        self._grant_slots()

    def enqueue_ticket(self, party: str) -> trio.Event:
        """Return an event that is set once it holds a slot. The caller must call `remove_ticket`."""
        ticket = trio.Event()
        self._waiters.setdefault(party, {})[ticket] = None
        self._grant_slots()
        return ticket

    def remove_ticket(self, party: str, ticket: trio.Event) -> None:
        if ticket.is_set():
            self._used_count -= 1
            self._grant_slots()
        else:
            del self._waiters[party][ticket]
            if not self._waiters[party]:
                del self._waiters[party]

    @asynccontextmanager
    async def hold_slot(self, party: str) -> AsyncIterator[None]:
        ticket = self.enqueue_ticket(party)
        try:
            await ticket.wait()
            yield
        finally:
            self.remove_ticket(party, ticket)

    def _grant_slots(self) -> None:
        while self._waiters and not self.is_full:
            party = next(iter(self._waiters))
            waiters = self._waiters.pop(party)
            granted = next(iter(waiters))
            del waiters[granted]
            if waiters:
                self._waiters[party] = waiters
            self._used_count += 1
            granted.set()
