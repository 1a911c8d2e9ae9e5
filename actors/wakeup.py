"""A reusable signal that tells a task's loop to run again."""

import trio


class Wakeup:
    """Like `trio.Event`, but `wait` clears it. A `set` while the task is busy ends its next `wait`."""

    def __init__(self) -> None:
        self._event = trio.Event()

    def set(self) -> None:
        self._event.set()

    def clear(self) -> None:
        if self._event.is_set():
            self._event = trio.Event()

    async def wait(self) -> None:
        await self._event.wait()
        self.clear()
