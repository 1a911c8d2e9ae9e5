"""`feedmesh send`: send a task to an agent."""

import click

from feedmesh.actors.client.responses import NodeError, convert_response, parse_queued_status
from feedmesh.actors.client.results import TaskResponseBody
from feedmesh.cli.output import (
    CommandError,
    json_option,
    print_agent_output,
    print_diagnostic,
    print_json,
    read_text_argument,
)
from feedmesh.cli.remote import RemoteNode, get_lineage_fields, node_options
from feedmesh.discovery import get_caller_context


@click.command()
@click.argument("agent")
@click.argument("message")
@click.option("--peer", metavar="NAME", help="Forward the task to this peer of the node.")
@click.option("--chat", metavar="ID", help="The conversation that the message belongs to.")
@click.option("--fresh", is_flag=True, help="Start a new session for the conversation.")
@json_option
@node_options
def command(
    node: RemoteNode, agent: str, message: str, peer: str | None, chat: str | None, fresh: bool, as_json: bool
) -> None:
    """Send a task to AGENT and print its output. If MESSAGE is -, read it from standard input."""
    task = {
        "agent": agent,
        "message": read_text_argument(message),
        "peer": peer,
        "context": {"channel": "api", "chatId": chat} if chat else None,
        "freshSession": fresh,  # With a `senderAgentId`, the default would be true.
        "senderAgentId": get_caller_context().agent_id,
        **get_lineage_fields(),
    }
    try:
        # No client timeout: the node enforces the agent's timeout.
        response = node.post("/mesh/task" if peer else "/task", task, timeout_s=None)
    except NodeError as error:
        if not parse_queued_status(str(error)):
            raise
        response = {"queued": True}
    task_response = convert_response(response, TaskResponseBody)
    output = task_response.response if peer else task_response.content
    if task_response.queued:
        print_diagnostic("the task is queued, and will run later")
    elif output is None:
        raise CommandError("the response is not a task result; check that the URL is a node's")
    if as_json:
        print_json(response)
    elif output:
        print_agent_output(output)
