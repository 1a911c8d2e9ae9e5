"""Concurrency primitives for code that runs under both trio and asyncio: the client, and what it shares with a node.

anyio implements trio's API on asyncio. Under trio this module returns trio itself, so a node runs no wrapper
and does not spend 20 ms importing one.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from math import inf
from typing import Protocol, Self, cast
lazy import asyncio

import trio
lazy import anyio

from feedmesh.transport.background import open_background_nursery


class _Checkpoints(Protocol):
    checkpoint: Callable[[], Awaitable[None]]
    checkpoint_if_cancelled: Callable[[], Awaitable[None]]


class AsyncLibrary(Protocol):
    """The names that the modules `trio` and `anyio` have in common."""

    CancelScope: type[trio.CancelScope]
    Event: type[trio.Event]
    Lock: type[trio.Lock]
    current_time: Callable[[], float]
    move_on_after: Callable[[float], trio.CancelScope]
    sleep: Callable[[float], Awaitable[None]]
    lowlevel: _Checkpoints


def is_trio_running() -> bool:
    return trio.lowlevel.in_trio_task()


def get_async_library() -> AsyncLibrary:
    """Return the module whose primitives work in the calling task."""
    return cast(AsyncLibrary, trio if is_trio_running() else anyio)


class Notifier:
    """Wakes the tasks that wait for a state change. They check the state again, so cancellation loses nothing."""

    def __init__(self) -> None:
        self._event: trio.Event | None = None

    async def wait(self) -> None:
        if self._event is None:
            self._event = get_async_library().Event()
        await self._event.wait()

    def notify_all(self) -> None:
        if self._event is not None:
            self._event.set()
            self._event = None


def _get_cancellation_state() -> tuple[object, int]:
    """Return the current task, or `None`, and a number that is higher while that task is being cancelled."""
    if is_trio_running():
        return trio.lowlevel.current_task(), trio.current_effective_deadline() == -inf
    with suppress(RuntimeError):  # No event loop is running.
        if task := asyncio.current_task():
            return task, task.cancelling()
    return None, 0


class LoopIterator[T]:
    """The iterator of one `async for`. If a cancellation interrupts the loop's body, it calls `on_interrupt(item)`.

    An enclosing `async with` sees no exception if a cancel scope inside it catches the cancellation, so it cannot
    distinguish that from `break`. But a loop releases its iterator as it ends, before any scope has exited.
    """

    def __init__(self, get_next: Callable[[], Awaitable[T]], on_interrupt: Callable[[T], None]) -> None:
        self._get_next = get_next
        self._on_interrupt = on_interrupt
        self._current_item: T | None = None
        self._task, self._initial_cancellation = _get_cancellation_state()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        self._current_item = None
        self._current_item = item = await self._get_next()
        return item

    def __del__(self) -> None:
        if self._current_item is not None:
            task, cancellation = _get_cancellation_state()
            if task is self._task and cancellation > self._initial_cancellation:
                self._on_interrupt(self._current_item)


def open_task_group() -> AbstractAsyncContextManager[trio.Nursery]:
    """`open_background_nursery` for either event loop. Only `start_soon` and `cancel_scope` are portable."""
    if is_trio_running():
        return open_background_nursery()
    return open_background_nursery(cast(AbstractAsyncContextManager[trio.Nursery], anyio.create_task_group()))


def open_detached_task_group() -> AbstractAsyncContextManager[trio.Nursery]:
    """`open_task_group` for a block of user code.

    asyncio programs often exit a block in another task than the one that entered it: in an abandoned async
    generator, or in a test fixture. anyio forbids that, so there the group belongs to a task of its own.
    """
    return open_background_nursery() if is_trio_running() else _open_group_in_new_task()


@asynccontextmanager
async def _open_group_in_new_task() -> AsyncIterator[trio.Nursery]:
    groups = asyncio.Queue[trio.Nursery]()
    exit_requested = asyncio.Event()

    async def run_group() -> None:
        async with open_task_group() as group:
            groups.put_nowait(group)
            await exit_requested.wait()

    owner = asyncio.create_task(run_group())
    try:
        yield await groups.get()
    finally:
        exit_requested.set()
        with anyio.CancelScope(shield=True):
            await asyncio.wait([owner])
        if not owner.cancelled():  # `asyncio.run` cancels every task at shutdown
            owner.result()
