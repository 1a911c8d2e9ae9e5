"""What the commands that list a node's workflows, runs, approvals, tasks and reminders have in common."""

from collections.abc import Callable, Sequence

import click
import msgspec

from feedmesh.actors.client.responses import convert_response
from feedmesh.cli.output import print_diagnostic, print_json, print_table
from feedmesh.cli.remote import Fields, Json, RemoteNode

# A value can have 64 KiB, and would widen every row of its table. `--json` prints it whole.
_MAX_CELL_CHARS = 200


def make_limit_option(default: int = 100) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(
        "--limit",
        type=click.IntRange(min=1),
        default=default,
        show_default=True,
        metavar="N",
        help="List at most this many.",
    )


def print_listing[T](
    node: RemoteNode,
    path: str,
    filters: Fields,
    *,
    key: str,
    item_type: type[T],
    columns: dict[str, Callable[[T], object]],
    empty_message: str,
    limit: int,
    as_json: bool,
) -> None:
    """Print up to `limit` items of the paged list `key` at `path`, as JSON or as a table of `columns`."""
    items: list[Json] = []
    cursor = None
    while True:
        page = node.get(path, Json, {**filters, "limit": limit - len(items), "cursor": cursor})
        items += convert_response(page.get(key), list[Json])
        cursor = page.get("next")
        if not cursor or len(items) >= limit:
            break
    if as_json:
        print_json({key: items} | ({"next": cursor} if cursor else {}))
        return
    rows = [convert_response(item, item_type) for item in items]
    if rows:
        print_table(([_format_cell(get(row)) for get in columns.values()] for row in rows), list(columns))
    else:
        print_diagnostic(empty_message)
    if cursor:
        print_diagnostic(f"more than {limit:,} match: raise --limit to list the others")


def _format_cell(value: object) -> str | None:
    if isinstance(value, dict):
        value = " ".join(
            f"{name}={item if isinstance(item, str) else msgspec.json.encode(item).decode()}"
            for name, item in value.items()
        )
    elif isinstance(value, Sequence) and not isinstance(value, str):
        value = ",".join(value)
    text = "" if value is None else str(value)
    return text[: _MAX_CELL_CHARS - 1] + "…" if len(text) > _MAX_CELL_CHARS else text or None
