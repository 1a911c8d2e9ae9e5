"""`feedmesh restore`: replace a node's data with a backup."""

from pathlib import Path

import click
import msgspec

from feedmesh.actors.host.backup import restore_backup
from feedmesh.actors.runtime import StoreError
from feedmesh.actors.settings import Settings
from feedmesh.cli.options import settings_options
from feedmesh.cli.output import CommandError, json_option, print_diagnostic, print_result


@click.command()
@click.argument("path", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--force", is_flag=True, help="Replace the data that the node already has.")
@json_option
@settings_options
def command(settings: Settings, path: Path, force: bool, as_json: bool) -> None:
    """Restore the backup PATH to the data directory of a stopped node.

    Select the node with the options that `feedmesh serve` gets.
    """
    data_directory = Path(settings.node.data_dir or "")
    try:
        manifest = restore_backup(path, data_directory, overwrite=force)
    except StoreError as error:
        raise CommandError(error) from None
    if manifest.node != settings.node.name:
        print_diagnostic(f"warning: the backup is of node {manifest.node}, not of {settings.node.name}")
    print_result(
        {"dataDir": str(data_directory), **msgspec.to_builtins(manifest)},
        as_json,
        lambda: f"restored node {manifest.node} as of {manifest.created_at} to {data_directory}",
    )
