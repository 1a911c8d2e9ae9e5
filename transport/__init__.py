"""The transport interface: requests, responses, byte streams and bidirectional message streams.

This layer has no knowledge of events. `transport.http` implements the interface on real sockets and
`transport.memory` on a simulated network. One contract test suite runs against both.
"""

from feedmesh.transport.interface import (
    FALLBACK,
    MAX_BODY_BYTES,
    WEBSOCKET,
    BodyIncompleteError,
    BodyTooLargeError,
    BodyWriter,
    ClientResponse,
    CloseStatus,
    Handler,
    MessageStream,
    Request,
    Response,
    Route,
    SendChunk,
    SocketShortageError,
    TransportClient,
    TransportError,
    TransportServer,
    Upgrade,
    UpgradeRejectedError,
)

__all__ = [
    "FALLBACK",
    "MAX_BODY_BYTES",
    "WEBSOCKET",
    "BodyIncompleteError",
    "BodyTooLargeError",
    "BodyWriter",
    "ClientResponse",
    "CloseStatus",
    "Handler",
    "MessageStream",
    "Request",
    "Response",
    "Route",
    "SendChunk",
    "SocketShortageError",
    "TransportClient",
    "TransportError",
    "TransportServer",
    "Upgrade",
    "UpgradeRejectedError",
]
