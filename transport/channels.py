"""Sending and receiving on the memory channels between actors."""

import trio


async def send_without_yielding[T](channel: trio.MemorySendChannel[T], message: T) -> None:
    """Send `message`, and yield only if `channel` is full. A task switch costs as much as several events."""
    try:
        channel.send_nowait(message)
    except trio.WouldBlock, trio.BrokenResourceError:
        await channel.send(message)  # If one scope has cancelled both ends, this raises `Cancelled` instead.


def drain_channel[T](channel: trio.MemoryReceiveChannel[T]) -> list[T]:
    """Return every message that is buffered or has a waiting sender, with no checkpoint."""
    statistics = channel.statistics()
    return [
        channel.receive_nowait()
        for _ in range(statistics.current_buffer_used + statistics.tasks_waiting_send)
    ]
