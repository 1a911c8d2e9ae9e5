"""`feedmesh cancel`: cancel a run, a user task, a task or a reminder."""

import click

from feedmesh.actors.client.responses import NodeError, convert_response
from feedmesh.actors.responses import Canceled
from feedmesh.cli.output import CommandError, json_option, print_diagnostic, print_result
from feedmesh.cli.remote import Json, RemoteNode, node_options, quote_path_segment


@click.command()
@click.argument("item_id", metavar="ID")
@click.option("--peer", metavar="NAME", help="Cancel it on this peer of the node.")
@json_option
@node_options
def command(node: RemoteNode, item_id: str, peer: str | None, as_json: bool) -> None:
    """Cancel the run, task or reminder ID. The ID of a user task cancels its run.

    A task that the node has forwarded is canceled on its peer.
    """
    response = _post_cancellation(node, item_id, peer)
    canceled = convert_response(response, Canceled)
    print_result(response, as_json, lambda: f"canceled {canceled.kind} {canceled.id}")
    if canceled.warning:
        print_diagnostic(canceled.warning)


def _post_cancellation(node: RemoteNode, item_id: str, peer: str | None) -> Json:
    for collection in ("runs", "tasks", "reminders"):
        try:
            return node.post(f"/{collection}/{quote_path_segment(item_id)}/cancel", {"peer": peer})
        except NodeError as error:
            if error.status != 404:
                raise
    raise CommandError(
        f"{f'peer {peer}' if peer else 'the node'} has no run, task or reminder {item_id} that it can cancel"
    )
