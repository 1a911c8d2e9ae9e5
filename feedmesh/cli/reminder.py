"""`feedmesh reminder`: list reminders."""

import click

from feedmesh.actors.responses import ReminderView
from feedmesh.cli.listing import make_limit_option, print_listing
from feedmesh.cli.output import json_option
from feedmesh.cli.remote import RemoteNode, node_options


@click.group()
def command() -> None:
    """List a node's reminders. `feedmesh cancel` cancels one."""


@command.command("list")
@click.option("--agent", metavar="ID", help="Only this agent's reminders.")
@click.option("--status", metavar="STATUS", help="pending, due, dispatched, skipped, failed or canceled.")
@make_limit_option()
@json_option
@node_options
def list_reminders(
    node: RemoteNode, agent: str | None, status: str | None, limit: int, as_json: bool
) -> None:
    """List the newest reminders."""
    print_listing(
        node,
        "/reminders",
        {"agentId": agent, "status": status},
        key="reminders",
        item_type=ReminderView,
        columns={
            "REMINDER": lambda reminder: reminder.id,
            "DUE": lambda reminder: reminder.due,
            "AGENT": lambda reminder: reminder.agent,
            "STATUS": lambda reminder: reminder.status,
            "TITLE": lambda reminder: reminder.title,
            "REASON": lambda reminder: reminder.reason,
        },
        empty_message="no reminders match",
        limit=limit,
        as_json=as_json,
    )
