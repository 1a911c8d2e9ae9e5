"""The marker file of a real node's history. `actors/history/writer.py` explains what it states."""

import os
from contextlib import suppress
from pathlib import Path

import trio

from feedmesh.actors.host.data_directory import (
    flush_to_disk,
    open_private_file,
    translate_os_errors,
    write_all,
)

MARKER_FILE = "history-complete"


class MarkerFile:
    """A `HistoryMarker` in the data directory. Unless empty, it contains its inode number, so a copy is not valid."""

    def __init__(self, directory: Path) -> None:
        self._path = directory / MARKER_FILE

    async def read(self) -> str | None:
        return await trio.to_thread.run_sync(self._read_file)

    async def write(self, text: str) -> None:
        await trio.to_thread.run_sync(self._write_file, text)

    async def delete(self) -> None:
        await trio.to_thread.run_sync(self._delete_file)

    def _read_file(self) -> str | None:
        with suppress(OSError, ValueError):
            if not (content := self._path.read_text()):
                return ""
            text, inode = content.split()
            return text if int(inode) == self._path.stat().st_ino else None
        return None

    def _write_file(self, text: str) -> None:
        temporary_path = self._path.with_suffix(".new")
        with translate_os_errors(self._path.parent), open_private_file(temporary_path) as file:
            file.truncate(0)
            if text:
                write_all(file, f"{text} {os.fstat(file.fileno()).st_ino}\n".encode())
            os.fsync(file.fileno())
            temporary_path.replace(self._path)
            flush_to_disk(self._path.parent)

    def _delete_file(self) -> None:
        with translate_os_errors(self._path.parent), suppress(FileNotFoundError):
            self._path.unlink(missing_ok=True)
            flush_to_disk(self._path.parent)
