"""`feedmesh events`: show stored or live events."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain

import click
lazy import trio

from feedmesh.actors.client.responses import build_query
from feedmesh.actors.client.tree import walk_causal_tree
from feedmesh.actors.events.envelope import Envelope
from feedmesh.actors.events.filters import Filter
from feedmesh.actors.events.timestamps import normalize_timestamp
from feedmesh.actors.host.log import escape_control_characters
from feedmesh.cli.output import json_option, print_diagnostic, print_json
from feedmesh.cli.past_events import describe_incomplete_tree, is_whole_tree, iter_pages, resolve_root_id
from feedmesh.cli.remote import RemoteNode, node_options, resolve_relative_time
lazy from feedmesh.client_factory import connect

# Wide enough for the node's own kinds and types, so that their summaries line up.
_KIND_AND_TYPE_COLUMNS = 22


@click.command()
@click.option("--since", metavar="WHEN", help="After this event id or ISO time, or in the last 10m, 2h, ...")
@click.option("--until", metavar="WHEN", help="Up to this ISO time, or up to 10m, 2h, ... ago.")
@click.option(
    "--kind", "kinds", multiple=True, metavar="KINDS", help="Only these kinds, separated by commas."
)
@click.option("--type", "types", multiple=True, metavar="TYPES", help="Only these types.")
@click.option("--skip", multiple=True, metavar="TYPES", help="Not these types.")
@click.option("--agent", metavar="ID", help="Only this agent's events.")
@click.option("--from", "publisher", metavar="NODE", help="Only the events that this node published.")
@click.option("--limit", type=click.IntRange(min=1), metavar="N", help="Only the newest N.")
@click.option("--root", metavar="ID", help="Draw the causal tree that contains this root or event.")
@click.option(
    "--follow", "-f", is_flag=True, help="Show live events, after any past events that the options select."
)
@click.option(
    "--consumer", metavar="NAME", help="With --follow: resume at the cursor stored under this name."
)
@json_option
@node_options
def command(
    node: RemoteNode,
    since: str | None,
    until: str | None,
    kinds: Sequence[str],
    types: Sequence[str],
    skip: Sequence[str],
    agent: str | None,
    publisher: str | None,
    limit: int | None,
    root: str | None,
    follow: bool,
    consumer: str | None,
    as_json: bool,
) -> None:
    """Show a node's recent events, oldest first. With --json, print one envelope per line."""
    if consumer is not None and (since or limit or not follow):
        raise click.UsageError(
            "--consumer needs --follow, and cannot be combined with --since or --limit "
            "(to move its cursor, use `feedmesh consumer rewind`)"
        )
    if until and follow:
        raise click.UsageError("--until cannot be combined with --follow")
    until_at = until and normalize_timestamp(resolve_relative_time(until))
    if until and not until_at:
        raise click.UsageError(f"--until must be an ISO time or a duration such as 10m, got {until!r:.60}")
    root = root and resolve_root_id(node, root, must_exist=not follow)
    event_filter = Filter.from_options(
        ",".join(kinds), ",".join(types), ",".join(skip), agent, publisher, root
    )

    def show_past() -> Iterator[Sequence[Envelope]]:
        """Print the past events, and yield each page that was printed."""
        pages = iter_pages(node, event_filter, since and resolve_relative_time(since), until_at, limit)
        if root:
            tree = list(chain.from_iterable(pages))
            pages = iter([tree])
        for events in pages:
            if as_json:
                print_json(*events)
            elif root:
                _print_lines(
                    [
                        click.style(branch, dim=True) + _format_tree_entry(event)
                        for branch, event in walk_causal_tree(events)
                    ]
                )
            else:
                _print_lines(list(map(_format_event_line, events)))
            yield events
        is_whole = is_whole_tree(event_filter, since, until, limit)
        if root and is_whole and tree and (warning := describe_incomplete_tree(node, root, tree)):
            print_diagnostic(warning)

    if follow:
        shows_past = consumer is None and (since or limit or root)
        _follow_events(node, event_filter, show_past() if shows_past else (), consumer, as_json)
    elif not sum(map(len, show_past())):
        print_diagnostic("no events match")


def _follow_events(
    node: RemoteNode,
    event_filter: Filter,
    past_pages: Iterable[Sequence[Envelope]],
    consumer: str | None,
    as_json: bool,
) -> None:
    async def print_live_events() -> None:
        address = node.address
        async with (
            connect(address.url, token=address.token, ca=address.ca, log=print_diagnostic) as client,
            client.follow(**build_query(event_filter), consumer=consumer) as events,
        ):
            # The stream is open before past events are read, so that no event is missed between the two.
            shown_ids = {event.id for event in chain.from_iterable(past_pages)}
            while True:
                new_events = [event for event in await events.receive_page() if event.id not in shown_ids]
                if as_json:
                    print_json(*new_events)
                else:
                    _print_lines(list(map(_format_event_line, new_events)))

    with suppress(KeyboardInterrupt):  # Ctrl-C is the normal way to stop following
        trio.run(print_live_events)


def _print_lines(lines: Sequence[str]) -> None:
    if lines:
        click.echo("\n".join(lines))


def _format_event_line(event: Envelope) -> str:
    kind_and_type = f"{event.kind} {event.type}".ljust(_KIND_AND_TYPE_COLUMNS)
    return _format_with_details(
        f"{event.at}  {event.node}  {kind_and_type}", event, f"  root={event.root_id}"
    )


def _format_tree_entry(event: Envelope) -> str:
    return _format_with_details(f"{event.node}  {event.kind} {event.type}", event, f"  {event.at[11:]}")


def _format_with_details(head: str, event: Envelope, tail: str) -> str:
    agent = f"  agent={event.agent_id}" if event.agent_id else ""
    ref = f"  ref={event.ref}" if event.ref else ""
    return escape_control_characters(f"{head}  {event.summary}") + click.style(
        escape_control_characters(agent + ref + tail), dim=True
    )
