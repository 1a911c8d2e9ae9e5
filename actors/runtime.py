"""The interface between a node and its environment: clocks, randomness, network, database, processes.

No actor reads the wall clock, draws a random number, or opens a socket, file or process except through
`Runtime`. This lets the simulator run the real node. Timers use trio's clock, which the simulator replaces.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from feedmesh.actors.budget import MemoryBudgets
from feedmesh.actors.events.envelope import Envelope
from feedmesh.actors.events.timestamps import seconds_to_ms
from feedmesh.actors.settings import Settings
from feedmesh.transport import TransportClient, TransportServer

SqlValue = str | int | float | bytes | None
Row = tuple[Any, ...]
Sleep = Callable[[float], Awaitable[None]]


class StoreError(Exception):
    """A database operation failed. The message names the cause, such as a full disk."""


class CommitTimeoutError(Exception):
    """A commit has not finished in time. It may still be applied, so its result is not known yet."""

    def __init__(self, message: str, wait_for_result: Callable[[], Awaitable[Sequence[str | None]]]) -> None:
        super().__init__(message)
        self.wait_for_result = wait_for_result


class Statement(NamedTuple):
    sql: str
    rows: Sequence[Sequence[SqlValue]]  # the statement runs once for each row of parameters


Transaction = Sequence[Statement]


class Database(Protocol):
    """The SQL database behind a node's store."""

    async def migrate(self, migrations: Sequence[str]) -> int:
        """Run the scripts in `migrations` that have not been applied. Return the previous schema version.

        Raises `StoreError` if that version exceeds `len(migrations)`: a newer feedmesh wrote the database.
        """

    async def commit(self, transactions: Sequence[Transaction]) -> Sequence[str | None]:
        """Apply each transaction atomically, in order, with one flush to disk for the whole group.

        Returns one item per transaction: `None` if it is durable, or else the error message. Raises
        `CommitTimeoutError`.
        """

    async def query(self, sql: str, parameters: Sequence[SqlValue]) -> list[Row]:
        """Run a read that sees every earlier commit and blocks no other operation. Raises `StoreError`."""


class HistoryMarker(Protocol):
    """A small file beside the database, which no backup includes. Each change is flushed to disk."""

    async def read(self) -> str | None:
        """Return its text, or `None` if it is missing or unreadable."""

    async def write(self, text: str) -> None:
        """Create or replace it. `text` has no whitespace. Raises `StoreError`."""

    async def delete(self) -> None:
        """Delete it if it exists. Raises `StoreError`."""


class CommandError(Exception):
    """A command could not start, failed or exceeded its output limit. The message says which."""


class ResourceShortageError(Exception):
    """Work did not start because descriptors, memory or processes ran out. It is safe to retry."""


@dataclass(frozen=True, slots=True)
class Command:
    argv: Sequence[str]
    directory: str | None
    env: Mapping[str, str]  # added to an allowlist of inherited variables, such as PATH
    stdin: str
    max_output_bytes: int  # applies to stdout and to stderr separately
    on_stderr_line: Callable[[str], Awaitable[None]]
    stdout: bytearray = field(default_factory=bytearray)  # receives the output, even if the command fails
    # Called with the size of `stdout` as it grows. Reading pauses while this returns `False`.
    reserve_stdout_bytes: Callable[[int], bool] = lambda _: True


@dataclass(frozen=True, slots=True)
class Runtime:
    """The services that a node gets from its host, which is either the operating system or the simulator."""

    server: TransportServer
    client: TransportClient
    database: Database
    history_marker: HistoryMarker
    now: Callable[[], float]  # the wall clock, in seconds since 1970; it can jump either way
    monotonic: Callable[[], float]  # seconds since the machine started; continues across process restarts
    random: Callable[[], float]  # in [0, 1)
    new_id: Callable[[], str]  # a random UUID
    log: Callable[[str], None]  # writes one log line
    # Receives each batch before any subscriber does. Writes the simulator's trace or a node's journal.
    record_batch: Callable[[Sequence[Envelope]], None]
    # Returns the command's stdout. All its descendants are terminated when the call ends or the node exits.
    run_command: Callable[[Command], Awaitable[str]]
    # Re-reads the config and the server's certificate for a reload. Raises `SettingsError`.
    read_settings: Callable[[], Awaitable[Settings]]
    read_asset: Callable[[str], bytes | None]  # a file of `actors/web`, by name
    sleep: Sleep  # `trio.sleep`, for recurring delays; the simulator has a cheaper implementation
    # Receives a subscriber's exception, after the log line that names it.
    log_traceback: Callable[[Exception], None] = lambda _: None
    # Returns the `process_*` metrics, in Prometheus's text format.
    read_process_metrics: Callable[[], bytes] = lambda: b""
    # Imports a module in a thread, so that a later import of it does not block the event loop.
    preload_module: Callable[[str], Awaitable[object]] | None = None
    budgets: MemoryBudgets = field(default_factory=MemoryBudgets)

    def get_time_ms(self) -> int:
        """Return the wall clock in milliseconds since 1970, the unit that the store uses."""
        return seconds_to_ms(self.now())
