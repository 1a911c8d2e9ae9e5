"""`feedmesh consumer`: list, rewind and delete a node's consumers."""

import click

from feedmesh.actors.client.responses import convert_response, decode_response
from feedmesh.actors.responses import ConsumerList, ConsumerStatus
from feedmesh.cli.output import json_option, print_diagnostic, print_json, print_result, print_table
from feedmesh.cli.remote import Json, RemoteNode, node_options, quote_path_segment, resolve_relative_time


@click.group()
def command() -> None:
    """List, rewind and delete consumers. To read as one, use `feedmesh events --follow --consumer NAME`."""


@command.command("list")
@json_option
@node_options
def list_consumers(node: RemoteNode, as_json: bool) -> None:
    """Show each consumer's cursor, and its lag in events."""
    response = node.get("/consumers", Json)
    if as_json:
        print_json(response)
    elif consumers := convert_response(response, ConsumerList).consumers:
        print_table(
            [
                (it.name, f"{it.type}, open" if it.is_open else it.type, it.lag, it.cursor, it.updated_at)
                for it in consumers
            ],
            ("NAME", "TYPE", "LAG", "CURSOR", "UPDATED"),
        )
    else:
        print_diagnostic("the node has no consumers")


@command.command("rewind")
@click.argument("name")
@click.argument("target", metavar="TO")
@json_option
@node_options
def rewind_consumer(node: RemoteNode, name: str, target: str, as_json: bool) -> None:
    """Move consumer NAME to TO: start, now, a cursor, an event id, an ISO time, or 10m, 2h, ... ago.

    An embedded consumer keeps its state. Stop a remote consumer first, or it overwrites the new cursor.
    """
    response = node.post(
        f"/consumers/{quote_path_segment(name)}/rewind", {"to": resolve_relative_time(target)}
    )
    consumer = convert_response(response, ConsumerStatus)
    print_result(response, as_json, lambda: f"moved {name} to {consumer.cursor}; its lag is {consumer.lag:,}")


@command.command("delete")
@click.argument("name")
@json_option
@node_options
def delete_consumer(node: RemoteNode, name: str, as_json: bool) -> None:
    """Delete the cursor and the state of consumer NAME."""
    response = decode_response(*node.send_request("DELETE", f"/consumers/{quote_path_segment(name)}"), Json)
    print_result(response, as_json, lambda: f"deleted {name}")
