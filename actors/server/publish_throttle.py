"""Throttles large publishes so that they do not starve requests that wait for the store.

trio schedules tasks cooperatively, without time slices. A publish of thousands of events blocks the event
loop for tens of milliseconds, while a write needs a few milliseconds of an idle loop: for its commit, and
for its caller's next request. So large publishes run one at a time, and while the store is committing,
each is followed by a pause.
"""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext

import trio

from feedmesh.actors.store.store import Store

# About 2,000 events. A smaller publish takes less time than a commit.
LARGE_PUBLISH_BYTES = 512 * 1024

# The length of the pause, as a fraction of the preceding publish's duration.
_PAUSE_RATIO = 0.75


class PublishThrottle:
    """Runs large publishes one at a time, with a pause between them if the store has committed meanwhile."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = trio.StrictFIFOLock()
        self._last_commit_count = 0
        self._pause_until = 0.0

    def throttle_request(self, body: bytes) -> AbstractAsyncContextManager[None]:
        """Return the context in which to decode and publish `body`. A small body is not throttled."""
        return self._throttle_large_request() if len(body) >= LARGE_PUBLISH_BYTES else nullcontext()

    @asynccontextmanager
    async def _throttle_large_request(self) -> AsyncIterator[None]:
        async with self._lock:
            await trio.sleep_until(self._pause_until)
            start_time = trio.current_time()
            yield
            if self._last_commit_count != self._store.commit_count:
                self._last_commit_count, now = self._store.commit_count, trio.current_time()
                self._pause_until = now + (now - start_time) * _PAUSE_RATIO
