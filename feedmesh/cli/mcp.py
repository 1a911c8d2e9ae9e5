"""`feedmesh mcp`: serve the `agentx_events` tool over MCP."""

import os
import re
from importlib.util import find_spec

import click
lazy import trio
lazy from mcp.server import MCPServer
lazy from mcp.server.mcpserver.exceptions import ToolError

from feedmesh.actors import VERSION
from feedmesh.actors.client.responses import NodeError, RecentResponse
from feedmesh.actors.events.envelope import Envelope
from feedmesh.actors.events.timestamps import parse_timestamp
from feedmesh.actors.feed import parse_cursor
from feedmesh.actors.host.log import escape_control_characters
from feedmesh.cli.output import CommandError
from feedmesh.cli.remote import RemoteNode, node_options, quote_path_segment, resolve_relative_time

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


@click.command()
@node_options
def command(node: RemoteNode) -> None:
    """Serve the agentx_events tool over MCP, on standard input and output.

    The tool reads the events that an agent subscribes to. AGENTX_AGENT_ID, which a node sets for the agents
    that it runs, selects the agent.
    """
    if find_spec("mcp") is None:
        raise CommandError("`feedmesh mcp` requires the MCP SDK: pip install 'mcp>=2'")
    trio.run(build_mcp_server(node).run_stdio_async)


def build_mcp_server(node: RemoteNode) -> MCPServer:
    server = MCPServer("feedmesh", version=VERSION, log_level="WARNING")

    # The SDK runs a plain function in a thread, and shows its docstring and argument names to the model.
    @server.tool(structured_output=False)
    def agentx_events(since: str | None = None, limit: int | None = None, agentId: str | None = None) -> str:  # noqa: N803
        """Read the events that this agent subscribes to, oldest first, one per line.

        The last line is `next: ...`. Pass that as `since` in the next call to get each event once; an event
        id, an ISO time or a duration such as 10m works too. `limit` is 20 by default and at most 50.
        `agentId` is needed only when the environment does not name the agent.
        """
        agent = os.environ.get("AGENTX_AGENT_ID") or agentId
        if not agent:
            raise ToolError("pass agentId, or set AGENTX_AGENT_ID")
        try:
            page = node.get(
                f"/agents/{quote_path_segment(agent)}/events",
                RecentResponse,
                {"since": _resolve_since(since), "limit": limit},
            )
        except NodeError as error:
            raise ToolError(str(error)) from None
        lines = ["gap: some events before these may have been missed"] if page.gap else []
        lines += [_format_event(event) for event in page.envelopes] or ["no new events"]
        return "\n".join([*lines, f"next: {page.next}"] if page.next else lines)

    return server


def _resolve_since(since: str | None) -> str | None:
    """Return the node's `since` parameter for a model's argument. The node reports a gap for any unknown value."""
    since = (since or "").strip()
    if since.lower() in ("", "null", "none", "undefined"):
        return None
    since = resolve_relative_time(since)
    if parse_cursor(since) or _UUID.fullmatch(since) or parse_timestamp(since) is not None:
        return since
    raise ToolError(
        f"`since` must be an earlier `next`, an event id, an ISO time or a duration such as 10m, got {since!r:.60}"
    )


def _format_event(event: Envelope) -> str:
    details = {"agent": event.agent_id, "ref": event.ref, "root": event.root_id, "id": event.id}
    formatted_details = " ".join(f"{name}={value}" for name, value in details.items() if value)
    return escape_control_characters(
        f"{event.at} {event.node} {event.kind}/{event.type}: {event.summary} ({formatted_details})"
    )
