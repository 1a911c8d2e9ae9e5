"""Load generation on loopback. It uses `wrk` and `http.client`, which leave most CPU for the server."""

import json
import shutil
import subprocess
import time
from collections.abc import Callable
from contextlib import closing
from http.client import HTTPConnection
from tempfile import NamedTemporaryFile
from typing import Any
from urllib.parse import urlsplit

# With the other fields, an envelope is 250 bytes: the size that AgentX was measured with.
SUMMARY_CHARS = 60
ENVELOPE = json.dumps(
    {
        **dict.fromkeys(("id", "rootId"), "0" * 36),
        "node": "a",
        "kind": "status",
        "type": "status",
        "at": "2027-01-01T00:00:00.000Z",
        "summary": "x" * SUMMARY_CHARS,
    },
    separators=(",", ":"),
).encode()

TIMEOUT_S = 120


def build_drafts(count: int) -> list[dict[str, Any]]:
    return [
        {
            "kind": "status",
            "type": "status",
            "summary": f"event {number} of some work".ljust(SUMMARY_CHARS, "."),
        }
        for number in range(count)
    ]


class KeepAliveClient:
    """An HTTP client with one keep-alive connection. Calling it sends a GET, or a POST if `body` is set."""

    def __init__(self, url: str, token: str | None = None) -> None:
        self._headers = {"authorization": f"Bearer {token}"} if token else {}
        self._connection = HTTPConnection(urlsplit(url).netloc, timeout=TIMEOUT_S)

    def __call__(self, path: str, body: bytes | None = None) -> bytes:
        self._connection.request("GET" if body is None else "POST", path, body, self._headers)
        response = self._connection.getresponse()
        response_body = response.read()
        if response.status >= 300:
            raise RuntimeError(f"{path} returned status {response.status}: {response_body[:200]!r}")
        return response_body

    def close(self) -> None:
        self._connection.close()


def request_json(url: str, path: str, body: object = None) -> Any:
    with closing(KeepAliveClient(url)) as call:
        return json.loads(call(path, None if body is None else json.dumps(body).encode()))


def post_repeatedly(url: str, path: str, body: object, times: int) -> bytes:
    """POST `body` to `path` `times` times, and return the last response body."""
    encoded = json.dumps(body).encode()
    with closing(KeepAliveClient(url)) as call:
        return [call(path, encoded) for _ in range(times)][-1]


def publish_events(url: str, count: int) -> str:
    """Publish `count` events in batches of 1,000, and return the last event's id."""
    last_id: str = json.loads(
        post_repeatedly(url, "/events/publish", {"events": build_drafts(1000)}, count // 1000)
    )["ids"][-1]
    return last_id


def measure_request_rate(
    url: str,
    path: str,
    body: object = None,
    *,
    connections: int = 4,
    seconds: int = 1,
    token: str | None = None,
) -> float:
    """Return requests per second under `wrk`. It sends a GET, or a POST if `body` is set."""
    with closing(KeepAliveClient(url, token)) as call:  # The first request may build an index.
        call(path, None if body is None else json.dumps(body).encode())
    with NamedTemporaryFile("w", suffix=".lua") as script:
        if body is not None:
            print(f"wrk.method, wrk.body = 'POST', [==[{json.dumps(body)}]==]", file=script, flush=True)
        options = [
            "--threads=1",
            f"--connections={connections}",
            f"--duration={seconds}",
            f"--script={script.name}",
        ]
        if token:
            options.append(f"--header=authorization: Bearer {token}")
        report = subprocess.check_output([find_program("wrk"), *options, url + path], text=True)
    if "Non-2xx" in report or "Socket errors" in report:
        raise RuntimeError(f"some requests to {path} failed:\n{report}")
    return float(report.partition("Requests/sec:")[2].split()[0])


class MissingProgramError(Exception):
    """A program that a topic needs is not installed."""


def find_program(name: str) -> str:
    # Debian installs servers in a directory that is only on root's path.
    if path := shutil.which(name) or shutil.which(name, path="/usr/sbin"):
        return path
    raise MissingProgramError(f"`{name}` is not installed; on Debian, run `apt install {name}`")


def wait_until(predicate: Callable[[], object], interval_s: float = 0.01) -> None:
    deadline = time.perf_counter() + TIMEOUT_S
    while not predicate():
        if time.perf_counter() > deadline:
            raise TimeoutError(f"the predicate was still false after {TIMEOUT_S} s")
        time.sleep(interval_s)
