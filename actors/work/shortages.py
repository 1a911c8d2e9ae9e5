"""Delays work while descriptors, memory or processes have run out."""

from collections.abc import Awaitable, Callable

from feedmesh.actors.runtime import ResourceShortageError, Runtime

# The delay doubles between these bounds, so that a short shortage costs little and a long one little CPU.
_MIN_DELAY_S = 0.1
_MAX_DELAY_S = 2


async def retry_on_shortage[T](operation: Callable[[], Awaitable[T]], work_name: str, runtime: Runtime) -> T:
    """Call `operation` until it raises no `ResourceShortageError`. Log the first one with `work_name`."""
    delay_s = _MIN_DELAY_S
    while True:
        try:
            return await operation()
        except ResourceShortageError as error:
            if delay_s == _MIN_DELAY_S:
                runtime.log(f"{work_name} is delayed until it can start: {error}")
        await runtime.sleep(delay_s)
        delay_s = min(2 * delay_s, _MAX_DELAY_S)
