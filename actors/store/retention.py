"""The background task that deletes expired rows, for the audit log and for finished work."""

from collections.abc import Awaitable, Callable
from math import inf

import trio

from feedmesh.actors.events.timestamps import seconds_to_ms
from feedmesh.actors.runtime import Runtime
from feedmesh.actors.store.retry import retry_on_store_error

# How often expired rows are deleted. A row exceeds its retention period by at most this long.
RETENTION_INTERVAL_S = 60


class RetentionTask:
    """Calls `delete_until(time_ms)` periodically, while `get_retention_s` returns a period."""

    def __init__(
        self,
        setting_name: str,
        runtime: Runtime,
        get_retention_s: Callable[[], float | None],
        delete_until: Callable[[int], Awaitable[None]],
    ) -> None:
        self._setting_name = setting_name
        self._runtime = runtime
        self._get_retention_s = get_retention_s
        self._delete_until = delete_until
        self._sleep_scope = trio.CancelScope()

    def apply_settings(self) -> None:
        self._sleep_scope.cancel()

    async def run(self) -> None:
        while True:
            interval_s = await retry_on_store_error(
                self._delete_expired, self._setting_name, self._runtime.log
            )
            with self._sleep_scope:
                await trio.sleep(interval_s)

    async def _delete_expired(self) -> float:
        """Apply the current retention, and return the delay until the next deletion."""
        self._sleep_scope = trio.CancelScope()
        if not (retention_s := self._get_retention_s()):
            return inf
        await self._delete_until(seconds_to_ms(self._runtime.now() - retention_s) - 1)
        return min(retention_s, RETENTION_INTERVAL_S)
