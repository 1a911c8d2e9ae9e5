"""Builds the `Runtime` of a real node from the operating system's clock, network, disk and processes."""

import random
import time
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, closing
from functools import partial
from importlib import import_module
from pathlib import Path

import trio
from msgspec.structs import replace
lazy from prometheus_client import ProcessCollector, generate_latest

from feedmesh.actors.budget import MemoryBudgets
from feedmesh.actors.host.assets import read_asset
from feedmesh.actors.host.background_writer import MAX_WAIT_S
from feedmesh.actors.host.commands import run_command
from feedmesh.actors.host.config import Config
from feedmesh.actors.host.data_directory import generate_api_key, lock_data_directory, read_saved_api_key
from feedmesh.actors.host.database import DATABASE_FILE, open_database
from feedmesh.actors.host.fork_server import ForkServer
from feedmesh.actors.host.history_marker import MarkerFile
from feedmesh.actors.host.journal import Journal
from feedmesh.actors.host.log import TracebackLogger
from feedmesh.actors.host.workspace import create_private_workspaces
from feedmesh.actors.runtime import Runtime
from feedmesh.actors.settings import Settings, SettingsError
from feedmesh.transport.http.client import HttpClient
from feedmesh.transport.http.server import HttpServer

# A reload that waits longer for its files is rejected, so that later reloads can run.
RELOAD_TIMEOUT_S = 10


@asynccontextmanager
async def open_runtime(
    config: Config,
    write_log: Callable[[str], None],
    journal_path: Path | None = None,
    journal_wait_s: float = MAX_WAIT_S,
) -> AsyncIterator[tuple[Settings, Runtime]]:
    """Load `config`, and yield the settings and the runtime. `write_log` receives each log line.

    Raises `SettingsError`, `StoreError` or `TransportError`.
    """
    settings = await _load_in_thread(config.load, write_log)
    node = settings.node
    assert node.data_dir
    data_directory = Path(node.data_dir)
    journal: Journal | None = None

    def log(line: str) -> None:
        write_log(line)
        if journal:
            journal.record_log_line(line)

    def reload_files(log_line: Callable[[str], None]) -> Settings:
        config.pipe_timeout_s = RELOAD_TIMEOUT_S - 1  # expires first, for its more specific message
        new_settings = _ensure_api_key(config.load(log_line), data_directory)
        create_private_workspaces(new_settings, log_line)
        server.load_certificate()
        return new_settings

    async def read_settings() -> Settings:
        with trio.move_on_after(RELOAD_TIMEOUT_S):
            try:
                return await _load_in_thread(reload_files, log)
            except Exception as error:  # No reload may end the node, whatever the files contain.
                raise SettingsError(str(error) or repr(error)) from error
        raise SettingsError(f"timed out after {RELOAD_TIMEOUT_S} s reading the config's files")

    budgets = MemoryBudgets()
    async with AsyncExitStack() as stack:
        stack.enter_context(lock_data_directory(data_directory))
        if journal_path:
            journal = await trio.to_thread.run_sync(  # Opening a pipe blocks until it has a reader.
                Journal, journal_path, node.name, journal_wait_s, abandon_on_cancel=True
            )
            stack.enter_context(closing(journal))
        _warn_if_renamed(data_directory, log)
        create_private_workspaces(settings, log)
        server = HttpServer(
            node.bind,
            tls=(node.tls.cert, node.tls.key) if node.tls else None,
            on_error=TracebackLogger(log).log_exception,
            budget=budgets.requests,
            connection_budget=budgets.connections,
        )
        runtime = Runtime(
            database=await stack.enter_async_context(open_database(data_directory, log)),
            history_marker=MarkerFile(data_directory),
            server=server,
            client=await stack.enter_async_context(HttpClient(ca=settings.mesh.ca)),
            now=time.time,
            monotonic=time.monotonic,
            random=random.Random().random,
            new_id=lambda: str(uuid.uuid4()),
            log=log,
            log_traceback=TracebackLogger(log).log_exception,
            preload_module=_import_in_thread,
            record_batch=journal.record_batch if journal else lambda events: None,
            run_command=partial(run_command, await stack.enter_async_context(ForkServer())),
            read_settings=read_settings,
            read_asset=read_asset,
            sleep=trio.sleep,
            read_process_metrics=lambda: generate_latest(ProcessCollector(registry=None)),
            budgets=budgets,
        )
        yield _ensure_api_key(settings, data_directory), runtime


async def _load_in_thread(
    load: Callable[[Callable[[str], None]], Settings], log: Callable[[str], None]
) -> Settings:
    """Call `load` in a thread, since a file can block. The lines that it logs are passed to `log` here."""
    lines: list[str] = []
    settings = await trio.to_thread.run_sync(load, lines.append, abandon_on_cancel=True)
    for line in lines:
        log(line)
    return settings


def _warn_if_renamed(data_directory: Path, log: Callable[[str], None]) -> None:
    """The default data directory is named after the node, so a renamed node starts with an empty one."""
    if data_directory.parent.name != ".feedmesh" or (data_directory / DATABASE_FILE).exists():
        return
    if others := sorted(str(path.parent) for path in data_directory.parent.glob(f"*/{DATABASE_FILE}")):
        log(
            f"starting with an empty database in {data_directory}; if this node was renamed, set"
            f" node.dataDir to its previous directory: {' or '.join(others)}"
        )


def _ensure_api_key(settings: Settings, data_directory: Path) -> Settings:
    key = settings.audit.api_key or read_saved_api_key(data_directory) or generate_api_key(data_directory)
    return replace(settings, audit=replace(settings.audit, api_key=key))


async def _import_in_thread(name: str) -> None:
    await trio.to_thread.run_sync(import_module, name, abandon_on_cancel=True)
