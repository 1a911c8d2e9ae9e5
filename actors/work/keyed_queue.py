"""A FIFO lock for each key, whose order is decided synchronously.

trio starts new tasks in random order, so a task that acquired a `trio.Lock` itself could overtake another.
"""

from collections import OrderedDict
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager

import trio


class KeyedQueue:
    """Grants each key to one ticket at a time, in the order of `enqueue_ticket`."""

    def __init__(self) -> None:
        self._queues: dict[Hashable, OrderedDict[trio.Event, None]] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._queues

    def enqueue_ticket(self, key: Hashable) -> trio.Event:
        """Return an event that is set once it holds `key`. The caller must call `remove_ticket`."""
        ticket, queue = trio.Event(), self._queues.setdefault(key, OrderedDict())
        queue[ticket] = None
        next(iter(queue)).set()
        return ticket

    def remove_ticket(self, key: Hashable, ticket: trio.Event) -> None:
        queue = self._queues[key]
        del queue[ticket]
        if queue:
            next(iter(queue)).set()
        else:
            del self._queues[key]

    @asynccontextmanager
    async def hold_keys(self, *keys: Hashable) -> AsyncIterator[None]:
        """Hold all of `keys`, which must differ. They are requested atomically, so this cannot deadlock."""
        tickets = {key: self.enqueue_ticket(key) for key in keys}
        try:
            for ticket in tickets.values():
                if not ticket.is_set():
                    await ticket.wait()
            yield
        finally:
            for key, ticket in tickets.items():
                self.remove_ticket(key, ticket)
