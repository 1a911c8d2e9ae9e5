"""The baseline server: quart-trio under hypercorn, with a minimal handler for each operation."""

from collections.abc import AsyncIterator

import hypercorn
import hypercorn.trio
import quart
import quart_trio
import trio

from benchmarks.load import ENVELOPE

app = quart_trio.QuartTrio("baseline")

_FRAMES = (b"event: envelope\ndata: %b\n\n" % ENVELOPE) * 1000
_FULL_RING_BODY = b'{"events":[%b]}' % b",".join([ENVELOPE] * 1000)


@app.get("/small")
async def get_empty_object() -> bytes:
    return b"{}"


@app.get("/full-ring")
async def get_full_ring() -> bytes:
    return _FULL_RING_BODY


@app.get("/frames/<int:thousands>")
async def stream_frames(thousands: int) -> AsyncIterator[bytes]:
    async def generate_body() -> AsyncIterator[bytes]:
        for _ in range(thousands):
            yield _FRAMES

    return generate_body()


@app.websocket("/")
async def acknowledge_messages() -> None:
    while True:
        await quart.websocket.receive()
        await quart.websocket.send("{}")


async def main() -> None:
    config = hypercorn.Config()
    config.bind, config.errorlog, config.keep_alive_max_requests = ["127.0.0.1:0"], None, 10**9
    async with trio.open_nursery() as nursery:
        print("listening on", *await nursery.start(hypercorn.trio.serve, app, config), flush=True)


if __name__ == "__main__":
    trio.run(main)
