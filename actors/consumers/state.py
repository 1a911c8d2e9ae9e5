"""An embedded consumer's state: a plain dict, stored as one row for each key.

Changes are found by comparing encodings, so they include those made through a reference to a nested value.
"""

import io
from collections.abc import Iterable, Iterator
from operator import length_hint
from typing import Any

import msgspec
import trio

from feedmesh.actors.events.envelope import replace_lone_surrogates
from feedmesh.actors.events.nesting import exceeds_depth
from feedmesh.actors.runtime import Row, Statement
from feedmesh.actors.store.rows import decode_row

# Each commit encodes the whole state. That holds the event loop for about 10 ms at the limit of keys, and
# for about 50 ms at both limits.
MAX_STATE_KEYS = 250_000
MAX_STATE_BYTES = 32 * 1024 * 1024
# Far below the depth at which decoding could exhaust the stack, so that a stored value can always be loaded.
MAX_STATE_DEPTH = 64

# Decoding this many bytes takes a few milliseconds. Each entry also counts as `_ENTRY_BYTES`.
_STEP_BYTES = 256 * 1024
_ENTRY_BYTES = 64

SELECT_STATE = "SELECT key, value FROM consumer_state WHERE consumer = ? ORDER BY rowid"

# `SELECT_STATE` for the rows after a rowid, which is the last column. Receiving them takes a few milliseconds.
PAGE_ROWS = 10_000
SELECT_STATE_PAGE = (
    "SELECT key, value, rowid FROM consumer_state WHERE +consumer = ? AND rowid > ? ORDER BY rowid LIMIT ?"
)

State = dict[str, Any]
EncodedState = dict[str, bytes]

_encoder = msgspec.json.Encoder()


def decode_state(rows: Iterable[Row]) -> State:
    """Decode the rows of `SELECT_STATE`. Raises `UnreadableRowError`, because a partial state would be wrong."""
    return {row[0]: decode_row(row, lambda it: msgspec.json.decode(it[1]), "consumer_state") for row in rows}


def split_into_steps(rows: Iterable[Row]) -> Iterator[list[Row]]:
    """Yield the rows of `SELECT_STATE` in groups that each take a few milliseconds to decode."""
    pacer, step_rows = _Pacer(), list[Row]()
    for row in rows:
        if pacer.add_entry(length_hint(row[1])):
            yield step_rows
            step_rows = []
        step_rows.append(row)
    yield step_rows


class _Pacer:
    """Counts work, to say when a checkpoint is due."""

    _work_bytes = 0

    def add_entry(self, size: int) -> bool:
        """Count one entry, of which `size` bytes are decoded. Return whether a checkpoint must precede that."""
        is_due = self._work_bytes >= _STEP_BYTES
        self._work_bytes = (0 if is_due else self._work_bytes) + _ENTRY_BYTES + size
        return is_due


def _encode_values(state: State) -> bytes:
    """Return one JSON line for each value. Raises `ValueError` if that is impossible, or past a limit."""
    if not isinstance(state, dict):
        raise ValueError(f"`consumer.state` must be a dict, got {state!r:.60}")
    if len(state) > MAX_STATE_KEYS:
        raise ValueError(f"`consumer.state` has {len(state):,} keys; the limit is {MAX_STATE_KEYS:,}")
    try:
        lines = _encoder.encode_lines(state.values())
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"`consumer.state` must contain only JSON values: {error}") from None
    if (size := len(lines) - len(state)) > MAX_STATE_BYTES:
        raise ValueError(f"`consumer.state` has {size:,} bytes as JSON; the limit is {MAX_STATE_BYTES:,}")
    return lines


async def build_state_update(
    name: str, state: State, committed: EncodedState
) -> tuple[list[Statement], EncodedState]:
    """Return the statements that change the rows from `committed` to `state`, and the encoding of `state`.

    `state` is encoded before the first checkpoint, so that another task cannot change part of it meanwhile.
    """
    lines, pacer = io.BytesIO(_encode_values(state)), _Pacer()
    encoded: EncodedState = {}
    upserts, deletes = [], []
    for key, value, line in zip(list(state), list(state.values()), lines, strict=False):
        encoded_value = encoded[key] = line[:-1]
        is_changed = committed.get(key) != encoded_value
        if pacer.add_entry(len(line) * is_changed):
            await trio.lowlevel.checkpoint()
        if is_changed:
            _check_entry(key, value)
            upserts.append((name, key, encoded_value))
    for key in committed:
        if pacer.add_entry(0):
            await trio.lowlevel.checkpoint()
        if key not in encoded:
            deletes.append((name, key))
    statements = [
        Statement("DELETE FROM consumer_state WHERE consumer = ? AND key = ?", deletes),
        Statement(
            "INSERT INTO consumer_state VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET value = excluded.value",
            upserts,
        ),
    ]
    return [statement for statement in statements if statement.rows], encoded


def _check_entry(key: object, value: object) -> None:
    """Raise `ValueError` if the entry would differ after a restart."""
    if type(key) is not str or replace_lone_surrogates(key) != key:
        raise ValueError(f"a key of `consumer.state` must be a valid string, got {key!r:.60}")
    encoded = _encoder.encode(value)
    if isinstance(value, list | dict) and exceeds_depth(encoded, MAX_STATE_DEPTH):
        raise ValueError(f"`consumer.state[{key!r:.60}]` is nested more than {MAX_STATE_DEPTH} levels deep")
    if msgspec.json.decode(encoded) != value:
        raise ValueError(
            f"`consumer.state[{key!r:.60}]` must contain only JSON values (no set, tuple, bytes, date, NaN "
            f"or non-string key), got {value!r:.60}"
        )
