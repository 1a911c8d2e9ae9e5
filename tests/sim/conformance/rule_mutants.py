"""For each rule, a mutant that makes a correct node violate it, by modifying requests or responses."""

import json
import re
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, urlencode, urlsplit

from tests.actors.cluster import API_KEY, TOKEN

RECENT_PATH, ANNOUNCE_PATH, AUDIT_PATH, PULL_PATH = (
    "/events/recent",
    "/mesh/announce",
    "/api/events",
    "/agents/echo/events",
)


@dataclass
class Call:
    """One request and its response, which a mutant's hooks modify in place."""

    path: str
    query: dict
    headers: dict
    body: dict | None
    status: int = 0
    response_headers: dict = field(default_factory=dict)
    response: object = None  # decoded, if it is JSON
    chunk: bytes = b""  # otherwise, the current chunk of the body

    @property
    def route(self):
        """The path, or `feed` for the envelope stream, which shares `/events` with the legacy stream."""
        return "feed" if self.query.get("format") == "envelope" else self.path


@dataclass
class RuleMutant:
    """Hooks that modify each `Call` whose route matches the regular expression `route`.

    `on_request` runs before the request is sent, `on_response` after a successful JSON response or the
    headers of any other type of response, and `on_chunk` for each chunk of a body that is not JSON.
    """

    route: str
    on_request: object = None
    on_response: object = None
    on_chunk: object = None
    on_error: object = None  # runs after a JSON response with an error status
    also_fails: tuple = ()  # other rules that this mutant necessarily violates


class MutatingClient:
    """Wraps a transport client, and applies a `RuleMutant` to its requests and responses."""

    def __init__(self, client, mutant):
        self._client, self._mutant = client, mutant

    def _apply_hook(self, hook, call):
        if hook and re.fullmatch(self._mutant.route, call.route):
            hook(call)

    @asynccontextmanager
    async def request(self, method, url, headers, body=b""):
        parts = urlsplit(url)
        call = Call(parts.path, dict(parse_qsl(parts.query)), dict(headers), json.loads(body or "null"))
        self._apply_hook(self._mutant.on_request, call)
        url = parts._replace(path=call.path, query=urlencode(call.query)).geturl()
        body = json.dumps(call.body).encode() if body else b""
        async with self._client.request(method, url, call.headers, body) as response:
            call.status, call.response_headers = response.status, dict(response.headers)
            chunks = []
            if is_json := "json" in response.headers.get("content-type", ""):
                while chunk := await response.receive():
                    chunks.append(chunk)
                call.response = json.loads(b"".join(chunks))
                self._apply_hook(
                    self._mutant.on_response if call.status < 300 else self._mutant.on_error, call
                )
                chunks = [b"", json.dumps(call.response).encode()]
            else:
                self._apply_hook(self._mutant.on_response, call)

            async def receive():
                if is_json:
                    return chunks.pop()
                while chunk := await response.receive():
                    call.chunk = chunk
                    self._apply_hook(self._mutant.on_chunk, call)
                    if call.chunk:
                        return call.chunk
                return b""

            yield _StubResponse(call.status, call.response_headers, receive)

    @asynccontextmanager
    async def open_socket(self, url, headers):
        call = Call(urlsplit(url).path, {}, headers, None)
        async with self._client.open_socket(url, headers) as messages:

            async def receive():
                call.chunk = (await messages.receive()).encode()
                self._apply_hook(self._mutant.on_chunk, call)
                return call.chunk.decode()

            yield _StubResponse(101, {}, receive)


@dataclass
class _StubResponse:
    status: int
    headers: dict
    receive: object


def ignore_parameter(route, name, predicate=lambda value: True):
    return RuleMutant(
        route, on_request=lambda call: predicate(call.query.get(name, "")) and call.query.pop(name, None)
    )


def bypass_auth(route, secret=TOKEN, predicate=lambda call: True):
    def on_request(call):
        if predicate(call):
            call.headers["authorization"] = f"Bearer {secret}"

    return RuleMutant(route, on_request=on_request)


def rewrite_chunks(route, pattern, replacement, also_fails=()):
    def on_chunk(call):
        call.chunk = re.sub(pattern, replacement, call.chunk)

    return RuleMutant(route, on_chunk=on_chunk, also_fails=also_fails)


def update_events(route, predicate=lambda event: True, **fields):
    def on_response(call):
        for event in filter(predicate, call.response["events"]):
            event.update(fields)

    return RuleMutant(route, on_response=on_response)


def mutate_response(route, predicate, mutate, also_fails=()):
    return RuleMutant(route, on_response=lambda call: predicate(call) and mutate(call), also_fails=also_fails)


def mutate_request(route, predicate, mutate, also_fails=()):
    return RuleMutant(route, on_request=lambda call: predicate(call) and mutate(call), also_fails=also_fails)


def drop_events(route, predicate):
    return mutate_response(route, predicate, lambda call: call.response.update(events=[]))


def is_from_b(event):
    return event["node"] == "b"


def is_timestamp(since):
    return since[:4].isdigit() and since[4:5] == "-"


def get_text(call):
    return str(call.body.get("text"))


def switch_to_announcement_feed(call):
    if not call.query:
        call.query.update(format="envelope", kind="announce")


def drop_invalid_batch_event(call):
    if len(call.body["events"]) == 2:
        del call.body["events"][1]


def is_unauthenticated(call):
    return "authorization" not in call.headers


def reject_unauthenticated(call):
    if is_unauthenticated(call):
        call.status = 401


RULE_MUTANTS = {
    "agent-card": RuleMutant(
        "/.well-known/agent-card.json", on_response=lambda call: call.response.pop("capabilities")
    ),
    "health": RuleMutant("/health", on_response=lambda call: call.response.pop("crons")),
    "mesh-list": RuleMutant("/mesh", on_response=lambda call: call.response[0].pop("peerUrl")),
    "announce-answer": RuleMutant(ANNOUNCE_PATH, on_response=lambda call: call.response.pop("ok")),
    "announce-held": RuleMutant(
        RECENT_PATH,
        on_response=lambda call: call.response.update(
            events=[e for e in call.response["events"] if "This is a test" not in e["summary"]]
        ),
    ),
    "announce-summary": mutate_request(
        ANNOUNCE_PATH, lambda call: " " in call.body.get("by", ""), lambda call: call.body.pop("by")
    ),
    "announce-by-agent": mutate_request(
        ANNOUNCE_PATH, lambda call: call.body.get("by") == "echo", lambda call: call.body.update(by="Echo")
    ),
    "announce-long": mutate_request(
        ANNOUNCE_PATH,
        lambda call: len(get_text(call)) == 2000,
        lambda call: call.body.update(text="x" * 2001),
    ),
    "announce-refusals": mutate_request(
        ANNOUNCE_PATH,
        lambda call: len(get_text(call)) > 2000,
        lambda call: call.body.update(text="cut short"),
    ),
    "feed-header": RuleMutant("feed", on_response=lambda call: call.response_headers.pop("x-agentx-feed")),
    "feed-opening": rewrite_chunks("feed", b": feed a", b": hello"),
    "feed-catch-up": RuleMutant(RECENT_PATH, on_request=lambda call: setattr(call, "path", "/nowhere")),
    "feed-live": rewrite_chunks("feed", rb"(?s).*This is a test.*", rb"\g<0>\g<0>"),
    "feed-filters": ignore_parameter("feed", "skip"),
    "feed-heartbeat": rewrite_chunks("feed", rb"(?s): ping.*", b""),
    "legacy-status": rewrite_chunks("/events", rb'"agents":\d+', b'"agents":[]'),
    "legacy-kinds": RuleMutant(
        "/events", on_request=switch_to_announcement_feed, also_fails=("legacy-status", "legacy-frames")
    ),
    "legacy-frames": rewrite_chunks("/events", rb'"rootId":"[^"]*",', b""),
    "legacy-filter": ignore_parameter("/events", "type"),
    "task-answer": RuleMutant("/task", on_response=lambda call: call.response.pop("duration")),
    "task-events": update_events(RECENT_PATH, lambda event: event["type"] == "task:completed", ref="another"),
    "root-adopted": RuleMutant("/task", on_request=lambda call: call.body.pop("parentEventId", None)),
    "root-refused": RuleMutant("/task", on_request=lambda call: call.body.setdefault("rootId", "made-up")),
    "agent-events": RuleMutant(PULL_PATH, on_response=lambda call: call.response.update(agentId="another")),
    "agent-events-limit": mutate_request(
        PULL_PATH, lambda call: "since" not in call.query, lambda call: call.query.pop("limit", None)
    ),
    "agent-events-paging": RuleMutant(
        PULL_PATH, on_response=lambda call: call.response.update(next=call.query.get("since", "start"))
    ),
    "envelope-fields": update_events(RECENT_PATH, is_from_b, parentId=None),
    "envelope-lengths": update_events(RECENT_PATH, is_from_b, summary="x" * 281),
    "envelope-time": update_events(RECENT_PATH, is_from_b, at="Tuesday"),
    "recent-order": RuleMutant(
        RECENT_PATH,
        on_response=lambda call: call.response["events"].reverse(),
        also_fails=("recent-since-id", "recent-limit"),
    ),
    "recent-kind": ignore_parameter(RECENT_PATH, "kind"),
    "recent-skip": ignore_parameter(RECENT_PATH, "skip"),
    "recent-agent": ignore_parameter(RECENT_PATH, "agent"),
    "recent-origin": ignore_parameter(RECENT_PATH, "origin"),
    "recent-since-id": mutate_response(
        RECENT_PATH,
        lambda call: len(call.query.get("since", "")) == 36,
        lambda call: call.response.update(gap=True),
    ),
    "recent-since-time": ignore_parameter(RECENT_PATH, "since", is_timestamp),
    "recent-gap": RuleMutant(RECENT_PATH, on_response=lambda call: call.response.pop("gap", None)),
    "recent-odd-since": drop_events(RECENT_PATH, lambda call: call.query.get("since", "").isalpha()),
    "recent-limit": ignore_parameter(RECENT_PATH, "limit"),
    "recent-odd-limit": drop_events(RECENT_PATH, lambda call: call.query.get("limit") == "0"),
    "access-recent": bypass_auth(RECENT_PATH),
    "access-feed": bypass_auth("feed"),
    "access-agent-events": bypass_auth(PULL_PATH),
    "access-announce": bypass_auth(ANNOUNCE_PATH, predicate=is_unauthenticated),
    "access-token": bypass_auth(RECENT_PATH, predicate=lambda call: "authorization" in call.headers),
    "access-health": RuleMutant("/health", on_response=reject_unauthenticated),
    "audit-key": bypass_auth(AUDIT_PATH, API_KEY),
    "audit-write": mutate_response(
        AUDIT_PATH, lambda call: call.body, lambda call: setattr(call, "status", 200)
    ),
    "audit-validation": mutate_request(
        AUDIT_PATH, lambda call: call.body, lambda call: call.body.pop("agentId", None)
    ),
    "audit-batch": RuleMutant(f"{AUDIT_PATH}/batch", on_request=drop_invalid_batch_event),
    "audit-list": mutate_response(
        AUDIT_PATH,
        lambda call: not call.body,
        lambda call: [e.setdefault("data", None) for e in call.response["events"]],
    ),
    "audit-limit": ignore_parameter(AUDIT_PATH, "limit", lambda limit: limit == "1001"),
    "audit-filters": ignore_parameter(AUDIT_PATH, "source", lambda source: source != "no-such"),
    "audit-times": ignore_parameter(AUDIT_PATH, "until"),
    "audit-counts": RuleMutant(
        f"{AUDIT_PATH}/counts", on_response=lambda call: call.response["counts"].reverse()
    ),
    "resume-start": ignore_parameter("feed", "cursor", lambda cursor: cursor == "start"),
    "resume-cursor": RuleMutant("feed", on_request=lambda call: call.headers.pop("last-event-id", None)),
    "resume-invalid": ignore_parameter("feed", "cursor", lambda cursor: " " in cursor),
    "resume-other-boot": rewrite_chunks("feed", rb'event: gap\ndata: {"reason":"restarted"}\n', b""),
    "resume-evicted": rewrite_chunks("feed", rb'event: gap\ndata: {"reason":"evicted"}\n', b""),
    # Additions
    "websocket": rewrite_chunks("/events/ws", b"cursor", b"place"),
    "publish": RuleMutant("/events/publish", on_request=lambda call: call.body.update(kind="status")),
    "recent-root": drop_events(RECENT_PATH, lambda call: "root" in call.query),
    "mesh-feed-state": RuleMutant(
        "/mesh", on_response=lambda call: call.response[0]["feed"].update(state="fine")
    ),
    "access-legacy": mutate_request(
        "/events",
        lambda call: "authorization" not in call.headers,
        lambda call: call.headers.update(origin="x"),
    ),
    "access-proxy": mutate_request(
        RECENT_PATH,
        lambda call: call.headers.keys() == {"x-forwarded-for"},
        lambda call: call.headers.update(origin="x"),
        also_fails=("access-recent",),
    ),
    "access-origin": mutate_request(
        RECENT_PATH,
        lambda call: "origin" in call.headers,
        lambda call: setattr(call, "headers", {"x-real-ip": "192.0.2.9"}),
    ),
    "access-challenge": RuleMutant(
        RECENT_PATH,
        on_error=lambda call: call.response_headers.update({"www-authenticate": "Basic"}),
    ),
    "access-permissions": bypass_auth("/task", predicate=lambda call: "authorization" in call.headers),
    "access-work": bypass_auth("/reload", predicate=is_unauthenticated),
    "access-fetch-site": mutate_request(
        RECENT_PATH,
        lambda call: "sec-fetch-site" in call.headers,
        lambda call: setattr(call, "headers", {"x-real-ip": "192.0.2.9"}),
    ),
    "audit-paging": drop_events(AUDIT_PATH, lambda call: "before" in call.query),
    "metrics": rewrite_chunks("/metrics", b"# TYPE", b"TYPE"),
    "openapi": RuleMutant("/openapi.json", on_response=lambda call: call.response.pop("paths")),
}
