"""Reads a table in pages, newest row first."""

from collections.abc import Mapping

from feedmesh.actors.runtime import Row
from feedmesh.actors.store.store import Store

# SQLite's largest rowid. As `before_rowid`, it selects the first page.
MAX_ROWID = 2**63 - 1


async def read_page(
    store: Store, select: str, filters: Mapping[str, str | None], before_rowid: int, limit: int
) -> list[Row]:
    """Run the query `select`, whose first column is a rowid, for up to `limit` rows before `before_rowid`.

    `filters` maps SQL expressions, which must be constants of the program, to their required values. An empty
    value is no filter.
    """
    active_filters = {expression: value for expression, value in filters.items() if value}
    conditions = "".join(f" AND {expression} = ?" for expression in active_filters)
    return await store.read(
        f"SELECT * FROM ({select}) WHERE rowid < ?{conditions} ORDER BY rowid DESC LIMIT ?",
        before_rowid,
        *active_filters.values(),
        limit,
    )
