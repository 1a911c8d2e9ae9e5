"""Decodes stored rows, so that a row that cannot be read affects only its own item."""

from collections.abc import Callable, Iterable
from typing import Annotated, Any

import msgspec

from feedmesh.actors.runtime import Row, StoreError

# Milliseconds since 1970, within the years 1 to 9999, which a date can represent.
StoredTime = Annotated[int, msgspec.Meta(ge=-62_135_596_800_000, le=253_402_300_799_999)]


class UnreadableRowError(StoreError):
    """A row is damaged, so a retry cannot succeed. The message names the table and the row's key."""


def decode_row[T](row: Row, decode: Callable[[Row], T], table: str) -> T:
    """Return `decode(row)`, or raise `UnreadableRowError`. The first column of `row` is its key."""
    try:
        return decode(row)
    except (ValueError, TypeError, RecursionError) as error:
        raise UnreadableRowError(
            f"the row {row[0]!r:.200} of the table {table} is unreadable: {error}"
        ) from None


def decode_rows[T](
    rows: Iterable[Row], decode: Callable[[Row], T], table: str, log: Callable[[str], None]
) -> list[T]:
    """Decode each of `rows`. One that is unreadable is logged and skipped."""
    items = []
    for row in rows:
        try:
            items.append(decode_row(row, decode, table))
        except UnreadableRowError as error:
            log(str(error))
    return items


def make_row_validator(*column_types: Any) -> Callable[[Row], Row]:
    """Return a decoder that checks each column's type, since SQLite stores any value in any column."""
    row_type = tuple.__class_getitem__(column_types)
    return lambda row: msgspec.convert(row, row_type)
