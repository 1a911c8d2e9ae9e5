"""Formats and writes log lines, with control characters escaped."""

import atexit
import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cache
lazy import traceback

lazy from feedmesh.actors.host.background_writer import BackgroundWriter

# A client that can provoke an exception must not be able to fill the log.
_TRACEBACK_INTERVAL_S = 60

# `str.isprintable` rejects these, but emoji sequences, Persian, French and Japanese need them.
_ALLOWED_UNPRINTABLE = "\u200c\u200d\xa0\u202f\u3000"


def escape_control_characters(text: str) -> str:
    """Escape the control characters in `text`, so that it cannot control a terminal or forge a log line."""
    if text.isprintable():
        return text
    return "".join(
        char if char.isprintable() or char in _ALLOWED_UNPRINTABLE else repr(char)[1:-1] for char in text
    )


def log_to_stderr(line: str) -> None:
    _get_stream_writer(2).write(_format_line(line))


def print_to_stdout(line: str) -> None:
    """Like `print`, except that a closed or stalled stdout neither raises nor blocks."""
    _get_stream_writer(1).write(f"{line}\n".encode())


@cache
def _get_stream_writer(fd: int) -> BackgroundWriter:
    writer = BackgroundWriter(
        fd, lambda count: _format_line(f"dropped {count:,} log lines: the output was blocked")
    )
    atexit.register(writer.flush)
    return writer


def _format_line(line: str) -> bytes:
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ} {escape_control_characters(line)}\n".encode()


class TracebackLogger:
    """Logs the exceptions of request handlers: at most one traceback in each `_TRACEBACK_INTERVAL_S`."""

    def __init__(self, log: Callable[[str], None]) -> None:
        self._log = log
        self._next_log_time = 0.0
        self._omitted_count = 0

    def log_exception(self, error: Exception) -> None:
        if time.monotonic() < self._next_log_time:
            self._omitted_count += 1
            return
        if self._omitted_count:
            self._log(f"omitted {self._omitted_count:,} tracebacks since the previous one")
        self._next_log_time, self._omitted_count = time.monotonic() + _TRACEBACK_INTERVAL_S, 0
        for line in "".join(traceback.format_exception(error)).splitlines():
            self._log(line)
