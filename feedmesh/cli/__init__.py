"""The `feedmesh` command. Each subcommand is imported only when it is run, so that `--help` is fast."""

import gc
import io
import sys
from importlib import import_module

lazy from feedmesh.signals import discard_non_stop_signals

if sys.argv[1:2] == ["serve"]:  # before the imports, which take most of a node's start-up time
    discard_non_stop_signals()

import click

# Maps each subcommand to its summary in `--help`. The module of the same name defines it as `command`.
COMMANDS = {
    "serve": "Run a node.",
    "events": "Show recent events, follow live ones, or draw a causal tree.",
    "publish": "Publish events.",
    "consumer": "List, rewind and delete consumers.",
    "mesh": "Announce to the mesh, or list the peers.",
    "send": "Send a task to an agent on this node or a peer.",
    "trace": "List and show task traces.",
    "workflow": "List workflows, runs and approvals; start and resume runs.",
    "reminder": "List reminders.",
    "cancel": "Cancel a run, an approval, a task or a reminder.",
    "config": "Validate a config file.",
    "backup": "Copy a node's data to one file.",
    "restore": "Replace a node's data with a backup.",
    "export": "Send runs, forwards and tasks to a tracing backend.",
    "audit": "Query the audit log.",
    "mcp": "Serve the agentx_events tool over MCP.",
    "sim": "Replay failure scenarios, or fuzz for new ones.",
    "check": "Run conformance tests against any node.",
    "demo": "Run three nodes with live traffic and a dashboard.",
}


class _LazyGroup(click.Group):
    """A command group that imports a subcommand's module on first use."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        gc.disable()  # Imports create almost no garbage, so a collection would only delay the start.
        try:
            command: click.Command = import_module(f"{__name__}.{cmd_name}").command
        finally:
            gc.enable()
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # for example after `| head`; click exits silently
            raise
        except OSError as error:  # for example, stdout is a file on a full disk
            raise click.ClickException(str(error)) from None


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="feedmesh")
def main() -> None:
    """A node of the AgentX event mesh, and a deterministic simulator for it."""
    sys.stdin = sys.stdin or io.TextIOWrapper(io.BytesIO())  # treat a closed stdin as empty
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for characters that the locale cannot encode
