"""Limits on a server's connections, so that callers exhaust neither its resources nor each other's share.

A connection is *active* while it has an admitted request, and *idle* otherwise. Active connections are
limited for each caller and in total. Idle ones are never rejected: a new connection replaces an old one.
"""

import resource
import sys
from collections import Counter
from typing import Protocol

from feedmesh.transport.budget import BudgetExceededError, ByteBudget, change_count

# The measured memory of a connection with an open stream and a short head, and what TLS adds to that.
CONNECTION_BYTES = 24 * 1024
TLS_BYTES = 80 * 1024

# The memory that a request may use with no reservation, so that small requests succeed under any load. The
# larger amount applies only up to `MAX_FAVORED_CONNECTIONS`, since `CONNECTION_BYTES` does not include it.
UNRESERVED_BYTES = 16 * 1024
_MIN_UNRESERVED_BYTES = 4 * 1024
MAX_FAVORED_CONNECTIONS = 500

# The rest of the process's descriptors are for its own work: peers, the database and agents' pipes.
_DESCRIPTOR_SHARE = 0.75

# A tenth of the connections, up to this many, are idle. So there is always one that a new connection can replace.
_MAX_IDLE_RESERVE = 100

# Once at most `_CONTENDED_COUNT` connections are free, a caller may have `_ACTIVE_PER_FREE` active ones for each
# of them. So the first caller leaves some for a second, which gets three quarters of those, and so on.
_CONTENDED_COUNT = 200
_ACTIVE_PER_FREE = 3


class ClosableConnection(Protocol):
    """A connection, as `ConnectionTable` uses it."""

    caller: str  # the client's IP address

    def close(self) -> None: ...


class ConnectionTable:
    """Tracks a server's open connections by caller, and enforces the limits on them."""

    def __init__(self, budget: ByteBudget, *, is_tls: bool = False) -> None:
        self.budget = budget
        self._connection_bytes = CONNECTION_BYTES + is_tls * TLS_BYTES
        self._reservation = budget.reserve_bytes("connections")
        descriptor_limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        is_limited = descriptor_limit != resource.RLIM_INFINITY
        self._max_count = int(descriptor_limit * _DESCRIPTOR_SHARE) if is_limited else sys.maxsize
        self._is_active: dict[ClosableConnection, bool] = {}
        self._idle_by_caller: dict[str, dict[ClosableConnection, None]] = {}  # longest idle first
        self._active_counts: Counter[str] = Counter()
        self._active_count = 0

    @property
    def unreserved_bytes(self) -> int:
        """The memory that a request which starts now may use with no reservation."""
        return UNRESERVED_BYTES if len(self._is_active) <= MAX_FAVORED_CONNECTIONS else _MIN_UNRESERVED_BYTES

    def _compute_limit(self) -> int:
        """Return how many connections may be open now. That depends on what the other budgets use."""
        return min(self._max_count, len(self._is_active) + self.budget.free_bytes // self._connection_bytes)

    def add_connection(self, connection: ClosableConnection) -> None:
        if len(self._is_active) >= self._compute_limit():
            self.close_idle_connection()
        self._insert_idle(connection)
        self._reservation.set_size(len(self._is_active) * self._connection_bytes)

    def close_idle_connection(self) -> None:
        """Close the longest-idle connection of the caller that has the most idle ones, if there is any."""
        if self._idle_by_caller:
            most_idle = max(self._idle_by_caller.values(), key=len)
            connection = next(iter(most_idle))
            self.remove_connection(connection)
            connection.close()

    def mark_active(self, connection: ClosableConnection) -> None:
        """Admit a request on `connection`, or raise `BudgetExceededError`."""
        caller = connection.caller
        caller_count = self._active_counts[caller]
        limit = self._compute_limit()
        free_count = limit - min(limit // 10, _MAX_IDLE_RESERVE) - self._active_count
        if free_count <= _CONTENDED_COUNT and caller_count >= _ACTIVE_PER_FREE * free_count:
            self.budget.rejection_count += 1
            if 2 * caller_count > self._active_count:
                raise BudgetExceededError(f"{caller} has {caller_count:,} open requests: retry later", 429)
            raise BudgetExceededError(f"the node has {self._active_count:,} open requests: retry later", 503)
        self._remove_entry(connection)
        self._is_active[connection] = True
        self._active_counts[caller] += 1
        self._active_count += 1

    def mark_idle(self, connection: ClosableConnection) -> None:
        if self._is_active.get(connection):
            self._remove_entry(connection)
            self._insert_idle(connection)

    def remove_connection(self, connection: ClosableConnection) -> None:
        self._remove_entry(connection)
        self._reservation.set_size(len(self._is_active) * self._connection_bytes)

    def _remove_entry(self, connection: ClosableConnection) -> None:
        caller = connection.caller
        match self._is_active.pop(connection, None):
            case True:
                self._active_count -= 1
                change_count(self._active_counts, caller, -1)
            case False:
                del self._idle_by_caller[caller][connection]
                if not self._idle_by_caller[caller]:
                    del self._idle_by_caller[caller]

    def _insert_idle(self, connection: ClosableConnection) -> None:
        self._is_active[connection] = False
        self._idle_by_caller.setdefault(connection.caller, {})[connection] = None
