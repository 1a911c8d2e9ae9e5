"""A nursery for background tasks that are cancelled when its `async with` block exits."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager

import trio


@asynccontextmanager
async def open_background_nursery(
    manager: AbstractAsyncContextManager[trio.Nursery] | None = None,
) -> AsyncIterator[trio.Nursery]:
    """Open a nursery whose tasks are cancelled when the block exits. `manager` replaces `trio.open_nursery()`.

    A single exception is raised unwrapped, not in an `ExceptionGroup`, so that the caller of a client can use
    a plain `except` without knowing that the client runs tasks.
    """
    try:
        async with manager or trio.open_nursery() as nursery:
            yield nursery
            nursery.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        if len(group.exceptions) > 1:
            raise
        single_exception = group.exceptions[0]
    else:
        return
    raise single_exception
