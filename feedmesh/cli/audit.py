"""`feedmesh audit`: query the audit log."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import msgspec
from msgspec import Raw, Struct

from feedmesh.actors.client.responses import make_status_error
from feedmesh.actors.host.data_directory import API_KEY_FILE, read_saved_api_key
from feedmesh.actors.responses import AuditCounts
from feedmesh.actors.runtime import StoreError
from feedmesh.actors.store.audit.entries import ENUMS
from feedmesh.cli.output import CommandError, json_option, print_diagnostic, print_json, print_table
from feedmesh.cli.remote import RemoteNode, node_options, resolve_relative_time
from feedmesh.discovery import is_configured_node, load_local_settings

# `data` is truncated to this width, so that each table row fits on one line. `--json` prints all of it.
_DATA_COLUMNS = 60


class _Event(Struct, rename="camel"):
    """An audit event with strings instead of enums, so that values from a newer server can be shown."""

    id: str
    created_at: str
    event: str
    status: str
    agent_id: str | None = None
    task_id: str | None = None
    data: Raw = Raw()


class _Page(Struct):
    events: list[_Event]


def _add_shared_options(function: Callable[..., None]) -> Callable[..., None]:
    """Add the options of both subcommands. Each filter is passed under the name of its query parameter."""
    for option in (
        node_options,
        click.option("--api-key", metavar="KEY", help="Default: API_KEY, or the key in the local config."),
        json_option,
        click.option("--until", metavar="WHEN", help="Up to this ISO time or date, or to 10m, 2h, ... ago."),
        click.option(
            "--since", metavar="WHEN", help="From this ISO time or date, or in the last 10m, 2h, ..."
        ),
        click.option("--session", "sessionId", metavar="ID", help="Only this session's events."),
        click.option("--task", "taskId", metavar="ID", help="Only the events of this task or workflow run."),
        click.option("--agent", "agentId", metavar="ID", help="Only this agent's events."),
        click.option("--source", type=click.Choice(ENUMS["source"])),
        click.option("--category", type=click.Choice(ENUMS["category"])),
    ):
        function = option(function)
    return function


@click.group()
def command() -> None:
    """Query the audit log."""


@command.command("list")
@click.option("--event", metavar="NAME", help="Only this event, such as task.assign.")
@click.option("--status", type=click.Choice(ENUMS["status"]))
@click.option("--data-field", "dataField", metavar="TEXT", help="Only events whose data.field is this.")
@click.option("--before", metavar="ID", help="Only events older than this one: the next page.")
@click.option("--limit", type=click.IntRange(1, 1000), default=100, show_default=True, metavar="N")
@_add_shared_options
def list_events(node: RemoteNode, api_key: str | None, as_json: bool, **filters: Any) -> None:
    """List audit events, newest first."""
    response = _query_audit_api(node, api_key, "/api/events", filters)
    events = _decode_response(response, _Page).events
    if as_json:
        print_json(Raw(_compact_json(response)))
    elif events:
        rows = (
            (e.created_at, e.event, e.status, e.agent_id, e.task_id, e.id, _format_data_preview(e.data))
            for e in events
        )
        print_table(rows, ("TIME", "EVENT", "STATUS", "AGENT", "TASK", "ID", "DATA"))
        if len(events) == filters["limit"]:
            print_diagnostic(f"there may be more: add --before {events[-1].id}")
    else:
        print_diagnostic("no audit events match")


@command.command("counts")
@_add_shared_options
def count_events(node: RemoteNode, api_key: str | None, as_json: bool, **filters: Any) -> None:
    """Count audit events by name, the largest count first."""
    response = _decode_response(_query_audit_api(node, api_key, "/api/events/counts", filters), AuditCounts)
    if as_json:
        print_json(response)
    elif response.counts:
        print_table(((entry.event, entry.count) for entry in response.counts), ("EVENT", "COUNT"))
    else:
        print_diagnostic("no audit events match")


def _query_audit_api(node: RemoteNode, api_key: str | None, path: str, filters: Mapping[str, Any]) -> bytes:
    query = {
        **filters,
        **{bound: filters[bound] and resolve_relative_time(filters[bound]) for bound in ("since", "until")},
    }
    # The audit API does not accept the mesh token, so an explicit `--token` is used as the API key.
    key = api_key or click.get_current_context().params["token"] or _find_local_api_key(node.address.url)
    status, response = RemoteNode(replace(node.address, token=key)).send_request("GET", path, query=query)
    if status == 401:
        error_message = "the node rejected the API key" if key else "the audit log requires an API key"
        hint = f"a generated key is in `{API_KEY_FILE}` in the node's data directory"
        raise CommandError(f"{error_message}: pass --api-key or set API_KEY; {hint}")
    if status != 200:
        raise make_status_error(status, response)
    return response


def _find_local_api_key(url: str) -> str | None:
    if key := os.environ.get("API_KEY"):
        return key
    settings = load_local_settings(required=False)
    if not is_configured_node(settings, url):
        return None
    data_directory = settings.node.data_dir
    try:
        return settings.audit.api_key or (
            read_saved_api_key(Path(data_directory)) if data_directory else None
        )
    except StoreError as error:
        raise CommandError(error) from None


def _decode_response[T](response: bytes, response_type: type[T]) -> T:
    """Decode `response` with no depth limit: a list response nests each event's `data` two levels deeper."""
    try:
        return msgspec.json.decode(response, type=response_type)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise CommandError(f"invalid audit API response ({error}); check the node URL") from None


def _compact_json(json: bytes | Raw) -> bytes:
    return msgspec.json.format(json, indent=-1)


def _format_data_preview(data: Raw) -> str | None:
    if not data:
        return None
    text = _compact_json(data).decode()
    return text if len(text) <= _DATA_COLUMNS else text[: _DATA_COLUMNS - 1] + "…"
