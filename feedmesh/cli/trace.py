"""`feedmesh trace`: list and show task traces."""

import textwrap

import click
from msgspec import Struct

from feedmesh.actors.client.responses import NodeError, convert_response
from feedmesh.actors.events.timestamps import format_timestamp
from feedmesh.actors.settings import format_duration
from feedmesh.cli.listing import make_limit_option, print_listing
from feedmesh.cli.output import CommandError, json_option, print_json, print_table, print_text
from feedmesh.cli.remote import Json, RemoteNode, node_options, quote_path_segment


class _Task(Struct, rename="camel"):
    """The fields of a task trace that these commands display."""

    task_id: str
    agent_id: str
    status: str
    started_at: int
    channel: str | None = None
    chat_id: str | None = None
    root_id: str | None = None
    duration_ms: float | None = None
    error: str | None = None
    original_message: str | None = None
    final_response: str | None = None

    @property
    def formatted_duration(self) -> str | None:
        return None if self.duration_ms is None else format_duration(self.duration_ms / 1000)


class _Step(Struct, rename="camel"):
    seq: int
    name: str
    output_summary: str | None = None


class _Trace(Struct):
    task: _Task
    steps: list[_Step]
    peer: str | None = None


class _Peer(Struct):
    peer: str
    healthy: bool


@click.group()
def command() -> None:
    """List and show the traces of the tasks that a node has run."""


@command.command("show")
@click.argument("trace_id", metavar="ID")
@click.option("--peer", metavar="NAME", help="Ask only this peer. Default: the node, and then each peer.")
@json_option
@node_options
def show_trace(node: RemoteNode, trace_id: str, peer: str | None, as_json: bool) -> None:
    """Show one task: its message, steps and output. ID is the `ref` of its events."""
    response = _fetch_trace(node, trace_id, peer)
    if as_json:
        print_json(response)
        return
    trace = convert_response(response, _Trace)
    task = trace.task
    fields = {
        "trace": task.task_id,
        "peer": trace.peer,
        "agent": task.agent_id,
        "status": task.status,
        "from": task.channel and f"{task.channel} {task.chat_id or ''}",
        "root": task.root_id,
        "started": format_timestamp(task.started_at),
        "duration": task.formatted_duration,
    }
    print_table((name, value) for name, value in fields.items() if value)
    steps = "\n".join(f"{step.seq}. {step.output_summary or step.name}" for step in trace.steps)
    sections = {
        "message": task.original_message,
        "steps": steps,
        "output": task.final_response,
        "error": task.error,
    }
    for name, text in sections.items():
        if text:
            print_text(f"\n{name}:\n{textwrap.indent(text, '  ')}")


def _fetch_trace(node: RemoteNode, trace_id: str, peer: str | None) -> Json:
    """Fetch the trace from `peer`, or else from the node itself or the first of its peers that has it."""
    path = f"/traces/{quote_path_segment(trace_id)}"
    try:
        return node.get(path, Json, {"peer": peer} if peer else None)
    except NodeError as error:
        if peer or error.status != 404:
            raise
        messages = [str(error)]
    for candidate in sorted(node.get("/mesh", list[_Peer]), key=lambda it: not it.healthy):
        try:
            return node.get(path, Json, {"peer": candidate.peer})
        except NodeError as error:
            messages.append(str(error))
    raise CommandError("; ".join(messages))


@command.command("list")
@click.option("--agent", metavar="ID", help="Only this agent's tasks.")
@click.option(
    "--status", metavar="STATUS", help="queued, in-flight, forwarded, ok, error, timeout or canceled."
)
@make_limit_option(20)
@json_option
@node_options
def list_traces(node: RemoteNode, agent: str | None, status: str | None, limit: int, as_json: bool) -> None:
    """List the queued tasks, and then the newest of the others."""
    print_listing(
        node,
        "/traces",
        {"agentId": agent, "status": status},
        key="traces",
        item_type=_Task,
        columns={
            "TRACE": lambda task: task.task_id,
            "STARTED": lambda task: format_timestamp(task.started_at),
            "AGENT": lambda task: task.agent_id,
            "STATUS": lambda task: task.status,
            "DURATION": lambda task: task.formatted_duration,
        },
        empty_message="no tasks match" if agent or status else "this node has run no tasks",
        limit=limit,
        as_json=as_json,
    )
