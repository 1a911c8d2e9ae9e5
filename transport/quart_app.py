"""A quart-trio app that is served through a transport's fallback route.

The transport reads the request and writes the response, so its limits, timeouts and memory budget apply to
Quart's routes too. Everything between is Quart's own: routing, contexts, hooks and error handlers.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, cast
from urllib.parse import urlsplit

import quart
import trio
from quart.wrappers.response import DataBody
from quart_trio import QuartTrio
from quart_trio.wrappers import TrioWebsocket
from werkzeug.datastructures import Headers
from werkzeug.exceptions import BadHost, MethodNotAllowed, NotFound
from werkzeug.routing import RequestRedirect, WebsocketMismatch

from feedmesh.transport.interface import (
    WEBSOCKET,
    CloseStatus,
    MessageStream,
    Request,
    Response,
    SendChunk,
    Upgrade,
)
from feedmesh.transport.routing import make_error_response, make_route_error_response

# The time limit for `after_serving` functions, so that they cannot block a shutdown.
_SHUTDOWN_TIMEOUT_S = 1.0

_ACCESS_REVOKED = CloseStatus(1008, "access was revoked")

# Receives the matched view function. Returns the response that rejects the request, or `None` to allow it.
AccessCheck = Callable[[Callable[..., Any]], Response | None]


class _AccessRevokedError(BaseException):
    """Ends a stream whose caller has lost access. Like a cancellation, a view must not catch it."""


class QuartApp(QuartTrio):
    """Converts a transport's requests to Quart's, and Quart's responses to the transport's."""

    def __init__(self, blueprints: Sequence[quart.Blueprint]) -> None:
        super().__init__(__name__, static_folder=None, template_folder=None)
        self.url_map.merge_slashes = False
        self.config["PROPAGATE_EXCEPTIONS"] = True  # the transport logs them and responds with 500
        for blueprint in blueprints:
            self.register_blueprint(blueprint)

    async def run_lifespan(self, *, task_status: trio.TaskStatus[None]) -> None:
        """Run the `before_serving` functions, then the background tasks, and `after_serving` when cancelled."""
        async with trio.open_nursery() as self.nursery:
            await self.startup()
            task_status.started()
            try:
                await trio.sleep_forever()
            finally:
                with trio.move_on_after(_SHUTDOWN_TIMEOUT_S, shield=True):
                    await self.shutdown()

    async def serve_request(
        self, request: Request, check_access: AccessCheck = lambda _: None, scheme: str = "http"
    ) -> Response | Upgrade:
        """Dispatch `request` to its view. No code of a blueprint runs unless `check_access` allows it.

        A stream or WebSocket repeats the check for each chunk or message, and ends when it fails.
        """
        quart_request: quart.Request | _Websocket = (
            _Websocket(request, scheme.replace("http", "ws"))
            if request.method == WEBSOCKET
            else self.request_class(
                request.method,
                scheme,
                request.path,
                request.query_string.encode(),
                *_build_common_arguments(request),
                _build_scope(request),
                send_push_promise=_ignore_call,
            )
        )
        try:
            adapter = self.create_url_adapter(quart_request)
            assert adapter
            view = self.view_functions[adapter.match()[0]]
        except RequestRedirect as redirect:  # to the same path with a trailing slash
            location = urlsplit(redirect.new_url)._replace(scheme="", netloc="")  # a proxy may rewrite both
            return Response(redirect.code, {"location": location.geturl()})
        except BadHost:
            return make_error_response(400, "the `Host` header is not a valid host name")
        except NotFound:
            return make_route_error_response(request.method, request.path, [])
        except MethodNotAllowed as error:
            return make_route_error_response(request.method, request.path, sorted(error.valid_methods or ()))
        except WebsocketMismatch:
            expected_method = "GET" if request.method == WEBSOCKET else WEBSOCKET
            return make_route_error_response(request.method, request.path, [expected_method])
        if denial := check_access(view):
            return denial

        def recheck_access() -> None:
            if check_access(view):
                raise _AccessRevokedError

        if isinstance(quart_request, _Websocket):
            return Upgrade(lambda messages: quart_request.run_view(self, messages, recheck_access))
        quart_request.body.set_result(await request.read_body())
        return await _convert_response(await self.handle_request(quart_request), recheck_access)


class _Websocket(TrioWebsocket):
    """Quart's `websocket` object on a `MessageStream`. The handshake is accepted before the view starts."""

    def __init__(self, request: Request, scheme: str) -> None:
        super().__init__(
            request.path,
            request.query_string.encode(),
            scheme,
            *_build_common_arguments(request),
            subprotocols=[],
            send=self._send_message,
            accept=_ignore_call,
            close=self._set_close_status,
            scope=_build_scope(request),
        )
        self._close_status: CloseStatus | None = None
        self._view_scope = trio.CancelScope()

    async def run_view(
        self, app: QuartApp, messages: MessageStream, recheck_access: Callable[[], None]
    ) -> CloseStatus | None:
        self._messages, self._recheck_access = messages, recheck_access
        try:
            with self._view_scope:
                response = await app.handle_websocket(self)
                if response and response.status_code >= 400:  # such as from `abort`
                    self._close_status = CloseStatus(1008, response.status)
        except* _AccessRevokedError:
            self._close_status = _ACCESS_REVOKED
        return self._close_status

    async def receive(self) -> str:
        message = await self._messages.receive()
        self._recheck_access()
        return message

    async def _send_message(self, message: str | bytes) -> None:
        if not isinstance(message, str):
            raise TypeError(f"a WebSocket message must be a str, not {type(message).__name__}")
        self._recheck_access()
        await self._messages.send(message)

    async def _set_close_status(self, code: int, reason: str) -> None:
        self._close_status = CloseStatus(code, reason)
        self._view_scope.cancel()


async def _convert_response(response: Any, recheck_access: Callable[[], None]) -> Response:
    headers = cast(Mapping[str, str], response.headers)  # `items()` keeps repeated names, such as Set-Cookie
    if not isinstance(response, quart.Response) or isinstance(response.response, DataBody):
        body = await response.get_data() if isinstance(response, quart.Response) else response.get_data()
        response.headers.remove("content-length")  # the transport sets it
        return Response(response.status_code, headers, cast(bytes, body))

    async def write_body(send: SendChunk) -> None:
        with suppress(_AccessRevokedError):
            async with response.response as chunks:
                async for chunk in chunks:
                    recheck_access()
                    await send(chunk.encode() if isinstance(chunk, str) else chunk)

    return Response(response.status_code, headers, write_body)


def _build_common_arguments(request: Request) -> tuple[Headers, str, str]:
    """Return the `headers`, `root_path` and `http_version` of a Quart request."""
    return Headers({**request.headers, "remote-addr": request.remote_address}), "", "1.1"


def _build_scope(request: Request) -> Any:
    return {"client": (request.remote_address, 0), "headers": []}


async def _ignore_call(*_: object) -> None:
    pass
