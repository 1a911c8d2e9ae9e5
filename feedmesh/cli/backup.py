"""`feedmesh backup`: copy a node's data to one file."""

import time
from pathlib import Path

import click
import msgspec

from feedmesh.actors.events.timestamps import format_timestamp, seconds_to_ms
from feedmesh.actors.host.backup import write_backup
from feedmesh.actors.runtime import StoreError
from feedmesh.actors.settings import Settings
from feedmesh.cli.options import settings_options
from feedmesh.cli.output import CommandError, json_option, print_result


@click.command()
@click.argument("path", type=click.Path(dir_okay=False, readable=False, path_type=Path))
@click.option("--force", is_flag=True, help="Replace PATH if it exists.")
@json_option
@settings_options
def command(settings: Settings, path: Path, force: bool, as_json: bool) -> None:
    """Copy the database and the API key of a node on this machine to the private file PATH.

    The node may be running. Select it with the options that `feedmesh serve` got.
    """
    try:
        manifest = write_backup(settings, path, format_timestamp(seconds_to_ms(time.time())), overwrite=force)
    except StoreError as error:
        raise CommandError(error) from None
    size_bytes = path.stat().st_size
    print_result(
        {"path": str(path.absolute()), "bytes": size_bytes, **msgspec.to_builtins(manifest)},
        as_json,
        lambda: f"backed up node {manifest.node} to {path} ({size_bytes:,} bytes)",
    )
