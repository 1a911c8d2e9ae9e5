"""Converts audit events to rows, and finds a row by its event id.

An id is a random UUID, generated once per boot, with its last 12 hex digits replaced by the event's position.
So ids need no index, which would be the most expensive part of a write.
"""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec

from feedmesh.actors.events.timestamps import format_timestamp
from feedmesh.actors.runtime import Row, Statement
from feedmesh.actors.store.audit.entries import Entry, get_data_field
from feedmesh.actors.store.audit.selection import MAX_KEY_CHARS, get_id_key, pack_shape
from feedmesh.actors.store.audit.time_index import TimeIndexEntry
from feedmesh.actors.store.store import Store

ID_PREFIX_CHARS = 24

_ID = re.compile(r"[0-9a-f-]{24}([0-9a-f]{12})")
_JSON_START = '{"id":"'
_ID_IN_JSON = f"CAST(substr(json, {len(_JSON_START) + 1}, 36) AS TEXT)"

_encode = msgspec.json.Encoder().encode


class StoredEventIds(NamedTuple):
    id: str
    root_id: str


def format_event_id(prefix: str, position: int) -> str:
    return f"{prefix}{position:012x}"


def parse_position(id_: str) -> int | None:
    return int(match[1], 16) if (match := _ID.fullmatch(id_)) else None


def build_rows(
    entries: Sequence[Entry], root_ids: Sequence[str | None], time_entry: TimeIndexEntry, prefix: str
) -> list[Row]:
    """Return a row of `audit` for each of `entries`. The last column is the event's JSON.

    Rows contain no `None` or `bytes`, which sqlite3 binds more slowly than strings.
    """
    before_position = _JSON_START + prefix
    after_position = f'","createdAt":"{format_timestamp(time_entry.at)}",'
    rows: list[Row] = [
        (
            position,
            pack_shape(entry.event, entry.category, entry.source, entry.status),
            entry.agent_id or "",
            entry.task_id or "",
            entry.session_id or "",
            get_data_field(entry.data) if entry.data else "",
            root_id or "",
            f"{before_position}{position:012x}{after_position}{_encode(entry).decode()[1:]}",
        )
        for position, entry, root_id in zip(
            range(time_entry.start, time_entry.stop), entries, root_ids, strict=True
        )
    ]
    # An id can exceed `MAX_KEY_CHARS` only if the JSON that contains it does.
    return [row if len(row[-1]) <= MAX_KEY_CHARS else _shorten_keys(row) for row in rows]


def _shorten_keys(row: Row) -> Row:
    position, shape, *ids, root_id, json = row
    return position, shape, *map(get_id_key, ids), root_id, json


def build_insert(rows: Sequence[Row]) -> Statement:
    return Statement("INSERT INTO audit VALUES (?, ?, ?, ?, ?, ?, ?, CAST(? AS BLOB))", rows)


async def read_stored_ids(store: Store, ids: Iterable[str]) -> list[StoredEventIds]:
    """Return the id and root id of the events at the positions encoded in `ids`.

    For an id from another log, the event at that position has a different id, so callers must compare them.
    """
    positions = [position for position in map(parse_position, ids) if position is not None]
    if not positions:
        return []
    rows = await store.read(
        f"SELECT {_ID_IN_JSON}, root_id FROM audit WHERE seq IN ({', '.join('?' * len(positions))})",
        *positions,
    )
    return [StoredEventIds(id_, root_id or id_) for id_, root_id in rows]
