"""`feedmesh serve`: run a node."""

import signal
import sys
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import click
import trio

from feedmesh.actors.host.allocator import configure_allocator
from feedmesh.actors.host.app_file import AppFile
from feedmesh.actors.host.config import Config, Overrides
from feedmesh.actors.host.file_limits import raise_open_file_limit
from feedmesh.actors.host.garbage_collector import limit_collection_pauses
from feedmesh.actors.host.log import log_to_stderr, print_to_stdout
from feedmesh.actors.host.user_traceback import format_user_traceback, get_first_exception
from feedmesh.actors.node import App, Node
from feedmesh.actors.runtime import StoreError
from feedmesh.actors.settings import Settings, SettingsError
from feedmesh.actors.settings.permissions import has_token
from feedmesh.cli.options import app_option, config_option, data_dir_option, name_option
from feedmesh.cli.output import CommandError, InvalidInputError
from feedmesh.embed import open_configured_node
from feedmesh.signals import discard_non_stop_signals, ignore_signals_until_exit
from feedmesh.transport import TransportError
from feedmesh.transport.background import open_background_nursery

# Peers' host names are resolved in a thread, which can acquire the GIL from a busy event loop only if a loop
# iteration lasts longer than this interval.
_SWITCH_INTERVAL_S = 0.0005
_RING_EVENT_BYTES = 600  # an envelope and its index entries

_LOOPBACK_PREFIXES = ("127.", "localhost:", "[::1]:")


def _split_peers(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> object:
    if not all("=" in value.partition("://")[0] for value in values):
        raise click.BadParameter("expected NAME=URL, such as b=http://127.0.0.1:18801")
    return [value.split("=", 1) for value in values]


@click.command()
@config_option
@name_option
@click.option(
    "--bind",
    metavar="HOST:PORT",
    help="Listen address; port 0 selects a free port. Default: 127.0.0.1:18800.",
)
@click.option(
    "--peer", "peers", metavar="NAME=URL", multiple=True, callback=_split_peers, help="Follow a node."
)
@data_dir_option
@click.option(
    "--journal",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="Append every event and log line to this file, as JSON lines.",
)
@app_option
def command(
    config: str | None,
    name: str | None,
    bind: str | None,
    peers: list[tuple[str, str]],
    data_dir: str | None,
    journal: Path | None,
    app_file: AppFile | None,
) -> None:
    """Run a node. With no config file it has one agent, `echo`.

    SIGHUP reloads the settings. SIGTERM and Ctrl-C stop the node.
    """
    discard_non_stop_signals()
    raise_open_file_limit()
    configure_allocator()
    sys.setswitchinterval(_SWITCH_INTERVAL_S)
    app_file = app_file or AppFile(Path())
    overrides = Overrides(name, bind, data_dir, peers)
    try:
        trio.run(_serve_until_signal, Config(config, overrides, list(app_file.agents)), journal, app_file)
    except CommandError:
        raise
    except SettingsError as error:
        raise InvalidInputError(error) from None
    except (StoreError, TransportError) as error:
        raise CommandError(error) from None
    except Exception as error:
        log_to_stderr(f"the node has stopped, because one of its actors failed: {error!r}")
        raise
    finally:
        ignore_signals_until_exit()


async def _serve_until_signal(config: Config, journal: Path | None, app_file: AppFile) -> None:
    with (
        trio.open_signal_receiver(signal.SIGHUP) as reload_signals,
        trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as stop_signals,
    ):
        async with open_background_nursery() as nursery:
            nursery.start_soon(_run_node, config, journal, app_file, reload_signals)
            await anext(stop_signals)
            log_to_stderr("stopping")


async def _run_node(
    config: Config, journal: Path | None, app_file: AppFile, reload_signals: AsyncIterator[int]
) -> None:
    app = app_file.app and partial(_run_app, app_file.app)
    async with open_configured_node(
        config, app_file.agents, log_to_stderr, journal, app, app_file.blueprints
    ) as node:
        print_to_stdout(f"listening on {node.url}")
        if _rejects_remote_clients(node.settings):
            log_to_stderr("no token is set, so remote clients will be rejected: set MESH_TOKEN or auth.token")
        with limit_collection_pauses(partial(_estimate_load_bytes, node)):
            async for _ in reload_signals:
                with suppress(SettingsError):  # the node has logged the error
                    await node.reload()


def _estimate_load_bytes(node: Node) -> int:
    event_count = len(node.ring.shared) + len(node.ring.own)
    return sum(budget.used_bytes for budget in node.runtime.budgets) + event_count * _RING_EVENT_BYTES


async def _run_app(app: App, node: Node) -> None:
    """Run `app`. An exception stops the node, and is logged with the user's frames only."""
    try:
        await app(node)
    except Exception as error:
        cause = get_first_exception(error)
        for line in (f"the app raised {cause!r}", *format_user_traceback(cause)):
            node.runtime.log(line)
        raise CommandError(f"the node has stopped, because the app raised {cause!r}") from None


def _rejects_remote_clients(settings: Settings) -> bool:
    return not has_token(settings) and not settings.node.bind.startswith(_LOOPBACK_PREFIXES)
