"""Writes to a file descriptor from a thread, so that a stalled pipe or disk cannot block the event loop."""

import os
import select
import threading
import time
from collections.abc import Callable

# Beyond this backlog, new records are dropped. It holds tens of thousands of log lines.
MAX_BACKLOG_BYTES = 8 * 1024 * 1024
# How long callers may wait for the thread, in total, in any one second.
MAX_WAIT_S = 0.02
# The delay before a failed write is retried, for example on a full disk.
_RETRY_INTERVAL_S = 1
# How long a process that is exiting waits for the backlog.
_FLUSH_TIMEOUT_S = 0.2


class BackgroundWriter:
    """Writes records whole and in order.

    `write` waits briefly for the thread, so a healthy file has each record before the caller continues.
    `format_drop_notice` builds the record that replaces a number of dropped ones.
    """

    def __init__(
        self, fd: int, format_drop_notice: Callable[[int], bytes], max_wait_s: float = MAX_WAIT_S
    ) -> None:
        self._fd = fd
        self._format_drop_notice = format_drop_notice
        self._max_wait_s = max_wait_s
        self._changed = threading.Condition()
        self._backlog = bytearray()  # includes the bytes that are being written
        self._dropped_count = 0
        self._is_closed = False
        self._wait_window_end = 0.0
        self._remaining_wait_s = 0.0
        threading.Thread(target=self._write_backlog, daemon=True).start()

    def write(self, record: bytes) -> None:
        with self._changed:
            if self._dropped_count or len(self._backlog) >= MAX_BACKLOG_BYTES:
                self._dropped_count += 1
                return
            self._backlog += record
            self._changed.notify_all()
            start_time = time.monotonic()
            if start_time >= self._wait_window_end:
                self._wait_window_end, self._remaining_wait_s = start_time + 1, self._max_wait_s
            self.flush(self._remaining_wait_s)
            self._remaining_wait_s -= time.monotonic() - start_time

    def flush(self, timeout_s: float = _FLUSH_TIMEOUT_S) -> None:
        if timeout_s > 0:
            with self._changed:
                self._changed.wait_for(lambda: not self._backlog, timeout_s)

    def close(self) -> None:
        """Flush, and make the thread close the descriptor and exit once it is not blocked in a write."""
        self.flush()
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def _write_backlog(self) -> None:
        while data := self._wait_for_data():
            try:
                size = os.write(self._fd, data)
            except BlockingIOError:  # another process made a shared pipe non-blocking
                select.select([], [self._fd], [])
            except OSError:
                time.sleep(_RETRY_INTERVAL_S)
            else:
                self._remove_written(size)
        os.close(self._fd)

    def _wait_for_data(self) -> bytes:
        with self._changed:
            self._changed.wait_for(lambda: self._backlog or self._is_closed)
            return b"" if self._is_closed else bytes(self._backlog)

    def _remove_written(self, size: int) -> None:
        with self._changed:
            del self._backlog[:size]
            if self._dropped_count and not self._backlog:
                self._backlog += self._format_drop_notice(self._dropped_count)
                self._dropped_count = 0
            self._changed.notify_all()
