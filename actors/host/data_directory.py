"""A node's data directory: accessible only to its owner, and locked by one node at a time."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO
lazy import secrets

lazy from feedmesh.actors.runtime import StoreError  # which imports trio; short commands load this module

API_KEY_FILE = "api-key"


def open_private_file(path: Path) -> BinaryIO:
    """Open `path` for unbuffered appending. The mode is 0600, as it may hold prompts, outputs or keys."""
    return open(path, "ab", buffering=0, opener=lambda name, flags: os.open(name, flags, 0o600))


def try_lock(file: BinaryIO) -> bool:
    """Try to lock `file` exclusively. The lock lasts until every process has closed the file or exited."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def translate_os_errors(directory: Path) -> Iterator[None]:
    """Convert an `OSError` in the block to a `StoreError` that names `directory` and the cause."""
    try:
        yield
    except OSError as error:
        cause = "it is not a directory" if isinstance(error, FileExistsError) else error.strerror
        raise StoreError(f"cannot use the data directory {directory}: {cause}") from error


def lock_data_directory(directory: Path, hint: str = "each node needs a separate directory") -> BinaryIO:
    """Create `directory` if necessary and lock it. Closing the returned file releases the lock."""
    with translate_os_errors(directory):
        if not directory.is_dir():
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            with open_private_file(directory / ".gitignore") as file:  # the default is inside a project
                write_all(file, b"*\n")
        lock = open_private_file(directory / "node.lock")
    if not try_lock(lock):
        lock.close()
        raise StoreError(f"the data directory {directory} is in use by another node: {hint}")
    return lock


def read_saved_api_key(directory: Path) -> str | None:
    """Return the API key that a node generated in `directory`, or `None` if there is none."""
    with translate_os_errors(directory), suppress(FileNotFoundError):
        return (directory / API_KEY_FILE).read_text(errors="replace").strip() or None
    return None


def generate_api_key(directory: Path) -> str:
    key = secrets.token_hex(32)
    # Write a temporary file and rename it, so that a crash or a full disk never leaves a truncated key.
    temporary_path = directory / f"{API_KEY_FILE}.new"
    with translate_os_errors(directory), open_private_file(temporary_path) as file:
        file.truncate(0)
        write_all(file, f"{key}\n".encode())
        os.fsync(file.fileno())
        temporary_path.replace(directory / API_KEY_FILE)
    return key


def flush_to_disk(path: Path) -> None:
    """Make a file's contents, or a directory's entries, durable."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_all(file: BinaryIO, data: bytes) -> None:
    """Write all of `data`, retrying partial writes: a nearly full disk accepts some bytes before it fails."""
    while data:
        data = data[file.write(data) :]
