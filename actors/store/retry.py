"""Retries a store operation that must not be abandoned."""

from collections.abc import Awaitable, Callable

import trio

from feedmesh.actors.runtime import StoreError
from feedmesh.actors.store.store import STORE_RETRY_INTERVAL_S


async def retry_on_store_error[T](
    operation: Callable[[], Awaitable[T]], caller_name: str, log: Callable[[str], None]
) -> T:
    """Call `operation` until it raises no `StoreError`. Each new error is logged with `caller_name`."""
    logged_message = None
    while True:
        try:
            return await operation()
        except StoreError as error:
            if str(error) != logged_message:
                logged_message = str(error)
                log(
                    f"store operation for {caller_name} failed, retrying every {STORE_RETRY_INTERVAL_S} s: {error}"
                )
        await trio.sleep(STORE_RETRY_INTERVAL_S)
