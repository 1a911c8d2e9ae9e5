"""The options that select a config, an app file and an output directory, which several commands share."""

import functools
from collections.abc import Callable
from pathlib import Path

import click

from feedmesh.actors.host.app_file import AppFile, AppFileError, load_app_file
from feedmesh.actors.host.config import Config, Overrides
from feedmesh.actors.settings import SettingsError
from feedmesh.cli.output import InvalidInputError


def _load_app_option(_context: click.Context, _option: click.Parameter, path: Path | None) -> AppFile | None:
    try:
        return load_app_file(path) if path else None
    except AppFileError as error:
        raise InvalidInputError(error) from None


app_option = click.option(
    "--app",
    "app_file",
    type=click.Path(dir_okay=False, path_type=Path),
    callback=_load_app_option,
    help="The Python file that defines the node's app and agents.",
)
config_option = click.option(
    "--config",
    metavar="FILE",
    help="Default: feedmesh.yaml, feedmesh.json or agentx.json in the working directory.",
)
name_option = click.option("--name", help="This node's name, which must be unique in the mesh.")
data_dir_option = click.option(
    "--data-dir", metavar="DIRECTORY", help="The database's directory. Default: .feedmesh/NAME."
)


def make_output_option(default: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    directory_type = click.Path(file_okay=False, path_type=Path)
    help_text = "Write failures to this directory."
    return click.option(
        "--out", "output_directory", type=directory_type, default=default, show_default=True, help=help_text
    )


def settings_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options of `serve` that determine a node's data directory, and pass `command` the `settings`."""

    @config_option
    @name_option
    @data_dir_option
    @app_option
    @functools.wraps(command)
    def run_with_settings(
        config: str | None,
        name: str | None,
        data_dir: str | None,
        app_file: AppFile | None,
        **options: object,
    ) -> None:
        overrides = Overrides(name, data_dir=data_dir)
        try:
            settings = Config(config, overrides, list(app_file.agents) if app_file else ()).load()
        except SettingsError as error:
            raise InvalidInputError(error) from None
        command(settings=settings, **options)

    return run_with_settings
