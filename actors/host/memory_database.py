"""A database with no file, thread or process, for the simulator and for tests."""

from collections.abc import Sequence

import trio

from feedmesh.actors.host import sqlite
from feedmesh.actors.runtime import Row, SqlValue, StoreError, Transaction


class MemoryDatabase:
    """An in-memory `Database`. Pass the same instance to each boot of a node to keep data across restarts."""

    def __init__(self) -> None:
        self.connection = sqlite.connect(":memory:")

    async def migrate(self, migrations: Sequence[str]) -> int:
        await trio.lowlevel.checkpoint()
        try:
            return sqlite.migrate(self.connection, migrations)
        except sqlite.DATABASE_ERRORS as error:
            raise StoreError(str(error)) from error

    async def commit(self, transactions: Sequence[Transaction]) -> Sequence[str | None]:
        await trio.lowlevel.checkpoint()
        return sqlite.commit(self.connection, transactions)

    async def query(self, sql: str, parameters: Sequence[SqlValue]) -> list[Row]:
        await trio.lowlevel.checkpoint()
        try:
            return sqlite.query(self.connection, sql, parameters)
        except sqlite.DATABASE_ERRORS as error:
            raise StoreError(str(error)) from error

    def __del__(self) -> None:
        self.connection.close()
