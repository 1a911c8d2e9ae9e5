"""Output helpers and error types for commands. Text from a node is escaped before it reaches a terminal."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import click
import msgspec

from feedmesh.actors.host.log import escape_control_characters

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

# JSON encoding escapes only the first 32 control characters. Terminals also interpret some of these.
_UNESCAPED_CONTROLS = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")

# The exit status if nothing failed, but the machine was too slow for a run on real processes.
EXIT_NOT_CHECKED = 3


class CommandError(click.ClickException):
    """A failed check or request: exit status 1."""

    def __init__(self, message: object) -> None:
        super().__init__(escape_control_characters(str(message)))


class InvalidInputError(CommandError):
    """An invalid argument, option, config or input: exit status 2."""

    exit_code = 2


def escape_multiline_text(text: str) -> str:
    """Escape the control characters in `text`, except for line breaks and tabs."""
    lines = text.replace("\r\n", "\n").split("\n")
    return "\n".join("\t".join(map(escape_control_characters, line.split("\t"))) for line in lines)


def _format_json_line(value: object) -> str:
    text = msgspec.json.encode(value).decode()
    return text if text.isprintable() else _UNESCAPED_CONTROLS.sub(lambda m: f"\\u{ord(m[0]):04x}", text)


def print_text(text: str) -> None:
    click.echo(escape_multiline_text(text).removesuffix("\n"))


def print_agent_output(text: str) -> None:
    """Print `text` with a final newline: escaped on a terminal, and otherwise unchanged, in UTF-8."""
    if sys.stdout.isatty():
        print_text(text)
    else:
        click.echo(text.removesuffix("\n").encode(errors="replace"))


def print_json(*values: object) -> None:
    """Print each value as one line of JSON, in UTF-8 regardless of the locale."""
    if values:
        click.echo("\n".join(map(_format_json_line, values)).encode())


def print_result(response: object, as_json: bool, format_text: Callable[[], str]) -> None:
    if as_json:
        print_json(response)
    elif text := format_text():
        print_text(text)


def print_table(rows: Iterable[Sequence[object]], header: Sequence[str] = ()) -> None:
    """Print `rows` in aligned columns. `None` is shown as a dash."""
    cells = [["-" if cell is None else escape_control_characters(str(cell)) for cell in row] for row in rows]
    if header:
        cells.insert(0, list(header))
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells]
    if lines:
        click.echo("\n".join(lines))


def print_diagnostic(text: str) -> None:
    """Print `text` to stderr, so that stdout contains only results."""
    click.echo(escape_control_characters(text), err=True)


def check_writable(output_directory: Path) -> None:
    """Fail early if `output_directory` is not writable. It is only created once a failure is found."""
    existing_ancestor = next(
        path for path in (output_directory, *output_directory.absolute().parents) if path.exists()
    )
    if not existing_ancestor.is_dir() or not os.access(existing_ancestor, os.W_OK):
        raise InvalidInputError(
            f"cannot write to {output_directory}: {existing_ancestor} is not a writable directory"
        )


def read_text_argument(argument: str) -> str:
    """Return `argument`, or the contents of standard input if it is `-`."""
    if argument != "-":
        return argument
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidInputError("standard input is not UTF-8 text") from None
