"""The transport on real sockets.

    server.py             the listeners, and the ASGI app that dispatches to the route table
    admission.py          the limits on connections, for each caller and in total
    connection.py         one accepted socket, driving hypercorn's HTTP/1.1 protocol
    socket_owner.py       whether the server's own user owns a client's socket
    exchange.py           one request and its response
    websocket.py          the server side of a WebSocket
    client.py             the async client, built on httpx
    websocket_client.py   the client side of a WebSocket under trio
    asyncio_websocket.py  the same under asyncio
    websocket_limits.py   the limits of both
    sync_client.py        one request without an event loop, for short commands
    tls.py                TLS contexts for servers and clients
    errors.py             converts library exceptions to short error messages

This module imports nothing, so that a client command does not spend time importing the server.
"""
