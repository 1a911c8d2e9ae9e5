"""Backs up a node's data directory to one zip archive, and restores it. Failures raise `StoreError`.

The archive has the database, the API key and a manifest. It never has the history's marker file, so a
restored node reports a gap for the events that were published after the backup.
"""

import os
import shutil
import sqlite3
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec

from feedmesh.actors.host.data_directory import (
    API_KEY_FILE,
    flush_to_disk,
    lock_data_directory,
    open_private_file,
    read_saved_api_key,
    try_lock,
)
from feedmesh.actors.host.database import DATABASE_FILE, WRITER_LOCK_FILE
from feedmesh.actors.host.history_marker import MARKER_FILE
from feedmesh.actors.host.sqlite import describe_error
from feedmesh.actors.runtime import StoreError
from feedmesh.actors.settings import Settings
from feedmesh.actors.store.migrations import MIGRATIONS

_MANIFEST_FILE = "manifest.json"
# The marker is first, so that an interrupted restore cannot leave it beside an older database.
_STALE_FILES = (MARKER_FILE, f"{DATABASE_FILE}-wal", f"{DATABASE_FILE}-shm")


class BackupManifest(msgspec.Struct, frozen=True, rename="camel"):
    node: str
    created_at: str


def write_backup(settings: Settings, path: Path, created_at: str, *, overwrite: bool) -> BackupManifest:
    """Write a consistent copy of the node's data to `path`, with mode 0600. The node may be running."""
    data_directory = Path(settings.node.data_dir or "")
    manifest = BackupManifest(settings.node.name, created_at)
    with _translate_errors(f"cannot back up {data_directory} to {path}"):
        if not (data_directory / DATABASE_FILE).exists():
            raise StoreError(f"it has no {DATABASE_FILE}; pass the node's --config, --name or --data-dir")
        if path.parent.samefile(data_directory):
            raise StoreError("choose a path outside the data directory")
        if os.path.lexists(path) and not (overwrite and path.is_file()):
            raise StoreError("that path exists; --force replaces a file")
        with tempfile.TemporaryDirectory(prefix=".feedmesh-backup-", dir=path.parent) as temporary_name:
            database_copy, archive_path = Path(temporary_name, DATABASE_FILE), Path(temporary_name, "archive")
            _copy_database(data_directory / DATABASE_FILE, database_copy)
            open_private_file(archive_path).close()
            with zipfile.ZipFile(archive_path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
                archive.writestr(_MANIFEST_FILE, msgspec.json.encode(manifest))
                archive.write(database_copy, DATABASE_FILE)
                if api_key := read_saved_api_key(data_directory) or settings.audit.api_key:
                    archive.writestr(API_KEY_FILE, f"{api_key}\n")
            flush_to_disk(archive_path)
            archive_path.replace(path)
        flush_to_disk(path.parent)
    return manifest


def _copy_database(source_path: Path, target_path: Path) -> None:
    """Copy all pages in one read transaction, which does not block the node's writer."""
    open_private_file(target_path).close()
    with (
        closing(sqlite3.connect(f"{source_path.absolute().as_uri()}?mode=ro", uri=True)) as source,
        closing(sqlite3.connect(target_path)) as target,
    ):
        source.backup(target)
    _check_database(target_path)


def restore_backup(path: Path, data_directory: Path, *, overwrite: bool) -> BackupManifest:
    """Replace the data in `data_directory` with the backup at `path`, once all of it has been verified."""
    with (
        _translate_errors(f"cannot restore {path} to {data_directory}"),
        zipfile.ZipFile(path) as archive,
    ):
        if not {_MANIFEST_FILE, DATABASE_FILE} <= set(archive.namelist()):
            raise zipfile.BadZipFile(f"it lacks {_MANIFEST_FILE} or {DATABASE_FILE}")
        manifest = msgspec.json.decode(archive.read(_MANIFEST_FILE), type=BackupManifest)
        names = [name for name in (API_KEY_FILE, DATABASE_FILE) if name in archive.namelist()]
        with _lock_for_restore(data_directory):
            has_data = any((data_directory / name).exists() for name in (DATABASE_FILE, API_KEY_FILE))
            if has_data and not overwrite:
                raise StoreError("the directory already has data; --force replaces it")
            with tempfile.TemporaryDirectory(prefix=".restore-", dir=data_directory) as temporary_name:
                for name in names:
                    _extract_file(archive, name, Path(temporary_name, name))
                _check_database(Path(temporary_name, DATABASE_FILE))
                for name in _STALE_FILES:
                    (data_directory / name).unlink(missing_ok=True)
                flush_to_disk(data_directory)
                for name in names:
                    Path(temporary_name, name).replace(data_directory / name)
            flush_to_disk(data_directory)
    return manifest


@contextmanager
def _lock_for_restore(data_directory: Path) -> Iterator[None]:
    if data_directory.exists() and data_directory.stat().st_uid != os.geteuid():
        raise StoreError("run the command as the directory's owner, or the node cannot read the files")
    with (
        lock_data_directory(data_directory, "stop that node first"),
        open_private_file(data_directory / WRITER_LOCK_FILE) as writer_lock,
    ):
        if not try_lock(writer_lock):
            raise StoreError("the database's writer process has not exited yet; try again")
        yield


def _extract_file(archive: zipfile.ZipFile, name: str, target_path: Path) -> None:
    """Reading a member to its end verifies its checksum."""
    open_private_file(target_path).close()
    with archive.open(name) as source, target_path.open("wb") as target:
        shutil.copyfileobj(source, target)
    flush_to_disk(target_path)


def _check_database(path: Path) -> None:
    with closing(sqlite3.connect(path)) as connection:
        [result] = connection.execute("PRAGMA quick_check(1)").fetchone()
        [version] = connection.execute("PRAGMA user_version").fetchone()
    if result != "ok":
        raise StoreError(f"the database is damaged: {result}")
    if version > len(MIGRATIONS):
        raise StoreError(f"a newer feedmesh wrote the database (schema version {version}); upgrade first")


@contextmanager
def _translate_errors(prefix: str) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise StoreError(f"{prefix}: the file is not a feedmesh backup, or is damaged ({error})") from None
    except OSError as error:
        raise StoreError(f"{prefix}: {error.strerror or error}") from None
    except (sqlite3.Error, StoreError) as error:
        raise StoreError(f"{prefix}: {describe_error(error)}") from None
