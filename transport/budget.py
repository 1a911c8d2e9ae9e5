"""A memory budget in bytes, shared fairly among parties: callers, peers or agents.

A party may hold only as many bytes as remain free. So one party gets at most half of the budget, a second at
most half of the rest, and so on: there is always capacity left for a party that holds little.

Several budgets can draw on one `MemoryPool`, which limits their sum.
"""

from collections import Counter
from dataclasses import dataclass
from typing import Self

import trio

from feedmesh.transport.wait_queue import WaitQueue

# A server's default budget. Half of it fits the largest request body and its decoded values.
REQUEST_BUDGET_BYTES = 128 * 1024 * 1024

# A server's default budget for the connections themselves. It fits 10,000 streams and the requests beside them.
CONNECTION_BUDGET_BYTES = 245 * 1024 * 1024

# The `Retry-After` of a rejected request. Most reservations last for less than this.
RETRY_AFTER_S = 1

# How long a request waits for capacity before it is rejected. A burst is then delayed instead of failed.
CAPACITY_TIMEOUT_S = 5

# The most that one decoded JSON value takes, on average: a dict with one item is 184 bytes, for two values.
_BYTES_PER_JSON_VALUE = 100
_NON_VALUE_BYTES = bytes(byte for byte in range(256) if byte not in b",[{")


class BudgetExceededError(Exception):
    """A reservation does not fit. `status` is 429 if the party's own use is the main cause, or else 503."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class MemoryPool:
    """The memory of several budgets. `free_bytes` is what none of them uses or is guaranteed."""

    def __init__(self, size_bytes: int) -> None:
        self.free_bytes = size_bytes
        self.wait_queue = WaitQueue()


class ByteBudget:
    """Counts the bytes that each party holds for one purpose, and rejects or delays those past its share."""

    def __init__(
        self, name: str, limit_bytes: int, pool: MemoryPool | None = None, guaranteed_bytes: int = 0
    ) -> None:
        """`guaranteed_bytes` of `pool` are set aside, so that the other budgets cannot stop this purpose."""
        self.name = name
        self.limit_bytes = limit_bytes
        self.guaranteed_bytes = guaranteed_bytes
        self.max_reservation_bytes = limit_bytes // 2  # A larger request counts as this size.
        self.used_bytes = 0
        self.rejection_count = 0
        self._used_by_party: Counter[str] = Counter()
        self._pool = pool or MemoryPool(limit_bytes)
        self._pool.free_bytes -= guaranteed_bytes

    @property
    def free_bytes(self) -> int:
        """What this budget can still get. It is negative if `Reservation.set_size` has exceeded that."""
        unused_guarantee = self.guaranteed_bytes - self.used_bytes
        available_bytes = max(unused_guarantee, max(0, unused_guarantee) + self._pool.free_bytes)
        return min(self.limit_bytes - self.used_bytes, available_bytes)

    def reserve_bytes(self, party: str, size: int = 0) -> Reservation:
        """Reserve `size` bytes for `party` until the result is released, or raise `BudgetExceededError`."""
        reservation = Reservation(self, party)
        reservation.add_bytes(size)
        return reservation

    def has_capacity(self, party: str, size: int, reserved_size: int = 0) -> bool:
        """Return whether `party` may add `size` bytes to a reservation of `reserved_size`.

        At most a sixth of the budget must remain free for one reservation. Otherwise a large one would fit
        only in an unused budget, or never.
        """
        other_bytes = self._used_by_party[party] - reserved_size
        return other_bytes + min(reserved_size + size, self.limit_bytes // 6) <= self.free_bytes - size

    def make_error(self, party: str) -> BudgetExceededError:
        """Count a rejection of `party`, and return the error to raise."""
        self.rejection_count += 1
        budget = f"the node's memory budget for {self.name}"
        if 2 * self._used_by_party[party] > self.used_bytes:
            return BudgetExceededError(f"{party} has used its share of {budget}: retry later", 429)
        return BudgetExceededError(f"{budget} is exhausted: retry later", 503)

    def _record_usage(self, party: str, size: int) -> None:
        self._pool.free_bytes += max(self.used_bytes, self.guaranteed_bytes)
        self.used_bytes += size
        self._pool.free_bytes -= max(self.used_bytes, self.guaranteed_bytes)
        change_count(self._used_by_party, party, size)
        if size < 0:
            self._pool.wait_queue.wake_all()


@dataclass(slots=True)
class Reservation:
    """Bytes that `party` holds in `budget`. As a context manager, it releases them when the block exits."""

    budget: ByteBudget
    party: str
    size: int = 0

    def add_bytes(self, size: int) -> None:
        """Reserve `size` more bytes, or raise `BudgetExceededError` with nothing changed."""
        if size > 0 and not self.budget.has_capacity(self.party, size, self.size):
            raise self.budget.make_error(self.party)
        self.set_size(self.size + size)

    async def wait_for_capacity(self, size: int) -> None:
        """Wait until `request_size(size)` would succeed."""
        size = min(size, self.budget.max_reservation_bytes)
        while size > self.size and not self.budget.has_capacity(self.party, size - self.size, self.size):
            await self.budget._pool.wait_queue.wait()

    async def request_size(self, size: int, *, wait: bool = True) -> None:
        """Change the size, or raise `BudgetExceededError`: with `wait`, only after `CAPACITY_TIMEOUT_S`."""
        size = min(size, self.budget.max_reservation_bytes)
        if (
            wait
            and size > self.size
            and not self.budget.has_capacity(self.party, size - self.size, self.size)
        ):
            with trio.move_on_after(CAPACITY_TIMEOUT_S):
                await self.wait_for_capacity(size)
        self.add_bytes(size - self.size)

    def set_size(self, size: int) -> None:
        """Set the size with no capacity check: to shrink it, or to count memory that is already allocated."""
        if size != self.size:
            self.budget._record_usage(self.party, size - self.size)
            self.size = size

    def transfer_bytes(self) -> Reservation:
        """Move all bytes to a new reservation, for a new owner to release."""
        size, self.size = self.size, 0
        return Reservation(self.budget, self.party, size)

    def release(self) -> None:
        self.set_size(0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


def change_count[Key](counts: Counter[Key], key: Key, change: int) -> None:
    """Add `change` to the count of `key`. A key is removed at 0, so that past keys take no memory."""
    counts[key] += change
    if not counts[key]:
        del counts[key]


def estimate_json_bytes(document: bytes) -> int:
    """Return an upper estimate of the memory that `document` and its decoded values take together."""
    # One character outside the Basic Multilingual Plane makes its whole string take 4 bytes per character.
    has_unicode_escape = b"\\" in document and b"\\u" in document  # the first test is 20 times faster
    bytes_per_character = 1 if document.isascii() and not has_unicode_escape else 4
    value_count = len(document.translate(None, _NON_VALUE_BYTES))
    return len(document) * (1 + bytes_per_character) + value_count * _BYTES_PER_JSON_VALUE
