"""Reads a settings file, which may be a named pipe: secret managers serve `.env` that way."""

import os
import select
import time
from pathlib import Path

from feedmesh.actors.settings import SettingsError
from feedmesh.actors.settings.document import MAX_DOCUMENT_BYTES


def read_settings_file(path: Path, name: str, timeout_s: float | None) -> bytes:
    """Return the contents of `path`. Raises `SettingsError`, with `name` as the file's name.

    A pipe is closed after `timeout_s`, so that no abandoned reader consumes what a later reload needs.
    """
    data = bytearray()
    deadline = None if timeout_s is None else time.monotonic() + timeout_s
    try:
        with open(path, "rb", buffering=0, opener=lambda p, flags: os.open(p, flags | os.O_NONBLOCK)) as file:
            poller = select.poll()
            poller.register(file, select.POLLIN)
            while len(data) <= MAX_DOCUMENT_BYTES:
                if not poller.poll(None if deadline is None else max(0, deadline - time.monotonic()) * 1000):
                    raise SettingsError(f"cannot read {name}: timed out waiting for the pipe's writer")
                if (chunk := file.read(MAX_DOCUMENT_BYTES)) == b"":
                    return bytes(data)
                data += chunk or b""
    except OSError as error:
        raise SettingsError(f"cannot read {name}: {error.strerror}") from None
    raise SettingsError(f"{name}: larger than the limit of {MAX_DOCUMENT_BYTES >> 20} MiB")
