"""Lets a real run stop its processes before a signal ends the runner."""

import signal
from collections.abc import Awaitable, Callable

import trio

from feedmesh.transport.background import open_background_nursery


def run_until_signal[T](main: Callable[[], Awaitable[T]], clock: trio.abc.Clock | None = None) -> T:
    """Like `trio.run`, but SIGINT, SIGTERM and SIGHUP first cancel `main` and are then raised again."""
    results: list[T] = []

    async def run_main(scope: trio.CancelScope) -> None:
        results.append(await main())
        scope.cancel()

    async def run_and_wait_for_signal() -> int | None:
        signal_number = None
        # Under `nohup` or in a background job these are ignored, and they stay ignored.
        terminal_signals = [
            number for number in (signal.SIGINT, signal.SIGHUP) if signal.getsignal(number) != signal.SIG_IGN
        ]
        with trio.open_signal_receiver(signal.SIGTERM, *terminal_signals) as signals:
            async with open_background_nursery() as nursery:
                nursery.start_soon(run_main, nursery.cancel_scope)
                signal_number = await anext(signals)
        return signal_number

    if signal_number := trio.run(run_and_wait_for_signal, clock=clock):
        signal.raise_signal(signal_number)
        raise KeyboardInterrupt  # in case a handler suppressed the signal
    return results[0]
