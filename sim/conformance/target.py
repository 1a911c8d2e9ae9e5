"""The HTTP client through which the rules call the node under test."""

import re
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, cast

import msgspec
import trio

from feedmesh.actors.events.decoding import decode_json
from feedmesh.actors.events.sse import Frame, SseParser
from feedmesh.transport import TransportClient, TransportError
from feedmesh.transport.background import open_background_nursery

Headers = Mapping[str, str]

REQUEST_TIMEOUT_S = 10
# The same limit as a follower's.
_MAX_RESPONSE_BYTES = 64 * 1024 * 1024
# A shorter secret, such as `t`, also occurs in ordinary text.
_MIN_DISTINCT_SECRET_CHARS = 8


class RuleViolationError(Exception):
    """The node violates the rule. `reply` holds the request and response that show it."""

    def __init__(self, reason: str, reply: Reply) -> None:
        super().__init__(reason)
        self.reply = reply


class NotOfferedError(Exception):
    """The node does not implement the feature at all, for example because it is an older version."""

    def __init__(self, reason: str, reply: Reply | None = None) -> None:
        super().__init__(reason)
        self.reply = reply


class NotCheckedError(Exception):
    """A precondition of the rule is not met. The message says which."""


@dataclass
class Reply:
    """A request and the part of its response received so far, with assertions that rules make on it."""

    request: str  # for display, with secrets redacted
    status: int = 0
    headers: Headers = field(default_factory=dict)
    body: bytearray = field(default_factory=bytearray)
    frames: list[Frame] = field(default_factory=list)  # if it is a stream
    ended: bool = False
    changed: trio.lowlevel.ParkingLot = field(default_factory=trio.lowlevel.ParkingLot)

    @property
    def is_stream(self) -> bool:
        return self.headers.get("content-type", "").lower().startswith("text/event-stream")

    def expect(self, condition: object, failure_message: str) -> None:
        if not condition:
            raise RuleViolationError(failure_message, self)

    def expect_status(self, status: int) -> None:
        self.expect(self.status == status, f"the status is {self.status}, not {status}")

    def expect_error(self, status: int) -> None:
        """Assert that the response has `status` and an `{error}` body."""
        self.parse_body(_ErrorBody, status)

    def require_offered(self) -> Reply:
        """Return `self`, or raise `NotOfferedError` if the status is 404 or 405."""
        if self.status in (404, 405):
            route = self.request.splitlines()[0].partition("?")[0]
            raise NotOfferedError(f"{route} returned {self.status}", self)
        return self

    def parse_body[T](self, response_type: type[T], status: int = 200) -> T:
        self.expect_status(status)
        return self.decode(self.body, response_type)

    def decode[T](self, document: bytes | bytearray | None, response_type: type[T]) -> T:
        try:
            return decode_json(bytes(document or b""), response_type)
        except ValueError as error:
            raise RuleViolationError(str(error), self) from None

    async def wait_until(self, predicate: Callable[[], object], timeout_s: float = REQUEST_TIMEOUT_S) -> bool:
        """Wait until `predicate()` is true, the response ends or `timeout_s` passes. Return its value."""
        with trio.move_on_after(timeout_s):
            while not (self.ended or predicate()):
                await self.changed.park()
        return bool(predicate())


class _ErrorBody(msgspec.Struct):
    error: str


@dataclass
class TargetNode:
    """The node under test: its URL and credentials, the check's options, and methods that send requests."""

    client: TransportClient
    url: str
    token: str | None = field(default=None, repr=False)
    api_key: str | None = field(default=None, repr=False)
    write: bool = False
    heartbeats: bool = False
    agent: str | None = None  # the agent that receives test tasks
    allowed_missing_topics: Collection[str] = ()
    read_token: str | None = field(default=None, repr=False)  # has only the `read` permission
    restart: Callable[[], Awaitable[None]] | None = None  # restarts the node
    _cache: dict[object, object] = field(default_factory=dict, init=False, repr=False)

    def require_write(self) -> None:
        if not self.write:
            raise NotCheckedError("needs --write")

    async def run_once[T](self, probe: Callable[[TargetNode], Awaitable[T]]) -> T:
        """Run `probe` once and cache its result or exception.

        Rules share probes to minimize the number of announcements, which the node's users see.
        """
        if probe not in self._cache:
            try:
                self._cache[probe] = await probe(self)
            except (RuleViolationError, NotOfferedError, NotCheckedError) as error:
                self._cache[probe] = error
        if isinstance(cached := self._cache[probe], Exception):
            raise cached
        return cast(T, cached)

    async def get(self, path: str, headers: Headers | None = None) -> Reply:
        return await self._send_request("GET", path, None, headers, REQUEST_TIMEOUT_S)

    async def post(
        self, path: str, body: Any, headers: Headers | None = None, timeout_s: float = REQUEST_TIMEOUT_S
    ) -> Reply:
        assert self.write
        return await self._send_request("POST", path, body, headers, timeout_s)

    async def _send_request(
        self, method: str, path: str, body: Any, headers: Headers | None, timeout_s: float
    ) -> Reply:
        """Send a request and read the whole response. For an event stream, wait only for the headers."""
        async with self.open_request(path, headers, method, body, timeout_s) as reply:
            is_complete = await reply.wait_until(lambda: reply.ended or reply.is_stream, timeout_s)
        reply.expect(is_complete, f"the response did not end within {timeout_s} s")
        if len(reply.body) > _MAX_RESPONSE_BYTES:
            raise NotCheckedError(f"the response to {path} exceeds {_MAX_RESPONSE_BYTES >> 20} MiB")
        return reply

    @asynccontextmanager
    async def open_request(
        self,
        path: str,
        headers: Headers | None = None,
        method: str = "GET",
        body: Any = None,
        timeout_s: float = REQUEST_TIMEOUT_S,
    ) -> AsyncIterator[Reply]:
        """Yield a `Reply` that accumulates the response. If `headers` is `None`, send the mesh token."""
        headers = build_auth_headers(self.token) if headers is None else headers
        data = b"" if body is None else msgspec.json.encode(body)
        lines = [f"{method} {path}", *(f"{name}: {value}" for name, value in headers.items())]
        reply = Reply(self.redact_secrets("\n".join([*lines, data.decode()]).strip()))
        request_headers = {**headers, "content-type": "application/json"} if data else headers

        async def receive(task_status: trio.TaskStatus[None]) -> None:
            async with self.client.request(method, self.url + path, request_headers, data) as response:
                reply.status, reply.headers = response.status, response.headers
                task_status.started()
                parser = SseParser()
                try:
                    while len(reply.body) <= _MAX_RESPONSE_BYTES and (chunk := await response.receive()):
                        reply.body += chunk
                        reply.frames += parser.feed(chunk) if reply.is_stream else ()
                        reply.changed.unpark_all()
                except TransportError:
                    pass  # the rule checks the partial response
                reply.ended = True
                reply.changed.unpark_all()

        async with open_background_nursery() as nursery:
            try:
                with trio.move_on_after(timeout_s):
                    await nursery.start(receive)
            except TransportError as error:
                raise RuleViolationError(str(error), reply) from None
            reply.expect(reply.status, f"no response within {timeout_s} s")
            yield reply

    def redact_secrets(self, text: str, *, is_response: bool = False) -> str:
        """Replace the tokens and the API key in `text`.

        A short secret is replaced only after `Bearer`, or as a whole word if `is_response`.
        """
        for secret, name in (
            (self.token, "<token>"),
            (self.read_token, "<read token>"),
            (self.api_key, "<API key>"),
        ):
            if secret and len(secret) >= _MIN_DISTINCT_SECRET_CHARS:
                text = text.replace(secret, name)
            elif secret:
                prefix = r"(?<![\w<-])" if is_response else "(?<=Bearer )"
                text = re.sub(rf"{prefix}{re.escape(secret)}(?![\w>-])", name, text)
        return text


def build_auth_headers(token: str | None) -> dict[str, str]:
    return {"authorization": f"Bearer {token}"} if token else {}


def make_unique_name(prefix: str = "check") -> str:
    """Return a random name that matches nothing on the node."""
    return f"{prefix}-{uuid.uuid4().hex[:12]}"
