"""A periodic timer. Sharing one among many similar tasks is much cheaper than a timer for each."""

from collections.abc import Callable

import trio

from feedmesh.actors.runtime import Sleep


class Ticker:
    """Calls a function periodically, at an interval that can change when settings are reloaded."""

    def __init__(self, get_interval_s: Callable[[], float], sleep: Sleep) -> None:
        self._get_interval_s = get_interval_s
        self._sleep = sleep
        self._current_interval_s = 0.0
        self._interval_scope = trio.CancelScope()

    async def run(self, tick: Callable[[], None]) -> None:
        while True:
            self._current_interval_s = self._get_interval_s()
            with trio.CancelScope() as self._interval_scope:
                while True:
                    await self._sleep(self._current_interval_s)
                    tick()
            tick()

    def apply_settings(self) -> None:
        """If the interval has changed, tick now and restart the timer with the new interval."""
        if self._get_interval_s() != self._current_interval_s:
            self._interval_scope.cancel()
