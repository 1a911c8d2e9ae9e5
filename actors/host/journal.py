"""The journal: a trace of a real node's run, on which the simulator's guarantees can be checked."""

import os
import time
from collections.abc import Sequence
from pathlib import Path

import msgspec

from feedmesh.actors.events.envelope import Envelope, replace_lone_surrogates
from feedmesh.actors.host.background_writer import BackgroundWriter
from feedmesh.actors.host.data_directory import open_private_file
from feedmesh.actors.runtime import StoreError


class Journal:
    """Appends trace records in the simulator's format. `max_wait_s` is that of `BackgroundWriter`."""

    def __init__(self, path: Path, node: str, max_wait_s: float) -> None:
        self._node = node
        try:
            with open_private_file(path) as file:
                self._writer = BackgroundWriter(os.dup(file.fileno()), self._encode_drop_notice, max_wait_s)
        except OSError as error:
            raise StoreError(f"cannot write the journal {path}: {error.strerror}") from error
        self._writer.write(self._encode_record("booted"))

    def record_batch(self, events: Sequence[Envelope]) -> None:
        self._writer.write(self._encode_record("carried", events=events))

    def record_log_line(self, line: str) -> None:
        self._writer.write(self._encode_record("logged", line=replace_lone_surrogates(line)))

    def close(self) -> None:
        self._writer.close()

    def _encode_drop_notice(self, count: int) -> bytes:
        return self._encode_record("logged", line=f"dropped {count:,} records: the journal was not writable")

    def _encode_record(self, record: str, **fields: object) -> bytes:
        entry = {"record": record, "t": time.monotonic(), "node": self._node, **fields}
        return msgspec.json.encode(entry) + b"\n"
