"""The soak test's readers, in a separate process: `python -m benchmarks.soak_readers SECONDS PORT...`.

Each reader repeatedly connects, disconnects, and resumes from its cursor. It checks that its node's ticks
(numbered events) are consecutive, except after a `gap` frame. The counts are printed as JSON.
"""

import json
import random
import re
import sys
from collections import Counter
from contextlib import suppress

import trio

from feedmesh.actors.events.sse import SseParser
from feedmesh.actors.host.file_limits import raise_open_file_limit

READER_COUNT = 1000
STALLED_READER_COUNT = 20

_CONNECTED_RANGE_S = (5, 60)
_DISCONNECTED_RANGE_S = (0.1, 1)
# Long enough for the backlog to exceed its limit on the high-volume node.
_STALL_RANGE_S = (20, 150)
_RAMP_UP_S = 10
_TICK_PATTERN = re.compile(rb'"tick (\d+) of (\d+)"')

counts = Counter[str]()


async def _open_stream(port: int, query: str) -> trio.SocketStream:
    stream = await trio.open_tcp_stream("127.0.0.1", port)
    # HTTP/1.0, so that the response does not use chunked transfer encoding.
    await stream.send_all(f"GET /events?format=envelope{query} HTTP/1.0\r\nHost: localhost\r\n\r\n".encode())
    return stream


class Reader:
    """A stream client that keeps its cursor across connections, and checks the tick sequence."""

    def __init__(self, port: int) -> None:
        self.port = port
        self.cursor = ""
        self.last_tick: int | None = None

    async def read_stream(self, duration_s: float) -> None:
        async with await _open_stream(self.port, f"&skip=task:step&cursor={self.cursor}") as stream:
            counts["connections"] += 1
            parser = SseParser()  # It parses the HTTP headers as an extra frame.
            with trio.move_on_after(duration_s):
                async for data in stream:
                    for frame in parser.feed(bytes(data)):
                        self.cursor = frame.id.decode() if frame.id else self.cursor
                        self._handle_frame(frame.event, frame.data or b"")

    def _handle_frame(self, event: bytes, data: bytes) -> None:
        counts["deliveries"] += event == b"envelope"
        if event == b"gap":
            counts["gaps"] += 1
            self.last_tick = None
        elif (tick := _TICK_PATTERN.search(data)) and int(tick[2]) == self.port:
            counts["sequence_errors"] += self.last_tick is not None and int(tick[1]) != self.last_tick + 1
            counts["ticks"] += 1
            self.last_tick = int(tick[1])


async def _run_reconnecting_reader(port: int, rng: random.Random) -> None:
    reader = Reader(port)
    await trio.sleep(rng.uniform(0, _RAMP_UP_S))
    while True:
        with suppress(OSError, trio.BrokenResourceError):  # the node has been killed
            await reader.read_stream(rng.uniform(*_CONNECTED_RANGE_S))
        await trio.sleep(rng.uniform(*_DISCONNECTED_RANGE_S))


async def _run_stalled_reader(port: int, rng: random.Random) -> None:
    while True:
        await trio.sleep(rng.uniform(0, _RAMP_UP_S))
        with suppress(OSError, trio.BrokenResourceError):
            async with await _open_stream(port, f"&skip=unused-{rng.random()}"):
                await trio.sleep(rng.uniform(*_STALL_RANGE_S))


async def main(seconds: float, ports: list[int]) -> None:
    with trio.move_on_after(seconds):
        async with trio.open_nursery() as nursery:
            for number in range(READER_COUNT + STALLED_READER_COUNT):
                run_reader = _run_reconnecting_reader if number < READER_COUNT else _run_stalled_reader
                nursery.start_soon(run_reader, ports[number % len(ports)], random.Random(number))


if __name__ == "__main__":
    raise_open_file_limit()
    trio.run(main, float(sys.argv[1]), [int(port) for port in sys.argv[2:]])
    print(json.dumps(counts))
