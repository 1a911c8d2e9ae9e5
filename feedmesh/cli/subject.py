"""The `--subject` option of `sim run` and `sim fuzz`."""

import os
from pathlib import Path
from typing import get_args

import click

from feedmesh.cli.output import InvalidInputError
from feedmesh.sim.scenario.steps import Version


def parse_subject_option(
    _context: click.Context, _option: click.Parameter, text: str | None
) -> str | Path | None:
    """Return a `Version`, or the path of a subject file."""
    if text is None or text in get_args(Version):
        return text
    if not os.path.isfile(text):  # noqa: PTH113 - `Path` raises on a long name
        raise InvalidInputError(
            f"--subject must be a file or one of {', '.join(get_args(Version))}, got {text!r}"
        )
    return Path(text)
