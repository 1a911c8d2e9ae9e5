"""The baseline for small requests: a bare trio and h11 loop that gives every request the same response."""

from contextlib import suppress

import h11
import trio

_BODY = b"{}"
_HEADERS = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(_BODY))]


async def serve_connection(stream: trio.SocketStream) -> None:
    connection = h11.Connection(h11.SERVER)
    with suppress(trio.BrokenResourceError, h11.RemoteProtocolError):
        while not isinstance(event := connection.next_event(), h11.ConnectionClosed):
            if event is h11.NEED_DATA:
                connection.receive_data(await stream.receive_some())
            elif isinstance(event, h11.EndOfMessage):
                data = connection.send(h11.Response(status_code=200, headers=_HEADERS))
                data += connection.send(h11.Data(data=_BODY)) + connection.send(h11.EndOfMessage())
                await stream.send_all(data)
                connection.start_next_cycle()


async def main() -> None:
    listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
    print(f"listening on http://127.0.0.1:{listeners[0].socket.getsockname()[1]}", flush=True)
    await trio.serve_listeners(serve_connection, listeners)


if __name__ == "__main__":
    trio.run(main)
