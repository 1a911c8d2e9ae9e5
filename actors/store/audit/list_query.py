"""The query that lists the newest events of a selection."""

import msgspec

from feedmesh.actors.runtime import Row
from feedmesh.actors.store.audit import index
from feedmesh.actors.store.audit.selection import AuditSelection
from feedmesh.actors.store.rows import decode_rows
from feedmesh.actors.store.store import Store

# One event can be as large as a request body, so a page of 1,000 could take gigabytes of memory.
MAX_PAGE_BYTES = 16 * 1024 * 1024


_validate_json = msgspec.json.Decoder(msgspec.Raw).decode


class PageTooLargeError(Exception):
    """The requested events exceed `MAX_PAGE_BYTES` in total."""


async def list_events(
    store: Store, selection: AuditSelection, ranges: list[range], indexed_below: int, limit: int
) -> list[bytes]:
    """Return the JSON of up to `limit` selected events in `ranges`, newest first.

    Raises `PageTooLargeError`.
    """
    start, stop, row_limit, byte_limit = (f"?{len(selection.ids) + number}" for number in range(1, 5))
    scan_sql = f"""
        SELECT seq FROM audit
        WHERE {selection.row_condition} AND seq >= {start} AND seq < {stop} ORDER BY seq DESC
    """
    # SQLite sorts one bucket at a time, and stops at the one that fills the page.
    index_sql = f"""
        SELECT {index.build_position_expression()} AS seq
        FROM ({index.build_entry_query(selection, "lists")}) CROSS JOIN json_each(offsets)
        WHERE {index.build_range_condition(start, stop)} AND seq >= {start} AND seq < {stop}
        ORDER BY bucket DESC, value DESC
    """
    indexed_ranges, unindexed_ranges = (
        index.split_ranges(ranges, indexed_below) if selection.enums or selection.ids else ([], ranges)
    )
    page: list[bytes] = []
    for positions_sql, parts in (scan_sql, unindexed_ranges), (index_sql, indexed_ranges):
        for part in reversed(parts):
            remaining = part
            while remaining and (row_count := limit - len(page)):
                rows = await store.read(
                    f"""WITH page AS MATERIALIZED ({positions_sql} LIMIT {row_limit})
                    SELECT seq, iif(
                        (SELECT total(length(json)) FROM audit WHERE seq IN page) <= {byte_limit},
                        CAST(json AS BLOB), NULL
                    ) FROM audit WHERE seq IN page ORDER BY seq DESC""",
                    *selection.keys,
                    *(remaining.start, remaining.stop, row_count, MAX_PAGE_BYTES - sum(map(len, page))),
                )
                if rows and rows[0][1] is None:
                    raise PageTooLargeError(
                        f"the requested events exceed the page size limit of {MAX_PAGE_BYTES >> 20} MiB"
                    )
                page += decode_rows(rows, _get_valid_json, "audit", store.log)
                # The loop repeats only to replace unreadable events, since a short page means the log's end.
                remaining = range(remaining.start, rows[-1][0]) if len(rows) == row_count else range(0)
    return page


def _get_valid_json(row: Row) -> bytes:
    json: bytes = row[1]
    _validate_json(json)
    return json
