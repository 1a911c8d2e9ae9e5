"""`feedmesh demo`: run a three-node mesh with a dashboard."""

import math
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

import click

from feedmesh.actors.settings import parse_duration
from feedmesh.cli.output import CommandError, print_diagnostic
from feedmesh.sim.demo import run_demo
from feedmesh.sim.real.signals import run_until_signal
from feedmesh.sim.world.interface import StepError


@click.command()
@click.option("--for", "seconds", type=parse_duration, metavar="DURATION", help="Exit after this duration.")
def command(seconds: float | None) -> None:
    """Run three real nodes with agents, a workflow and steady traffic.

    Open the printed URL to watch the nodes, to cut and heal links, and to restart or downgrade nodes.
    """

    def print_urls(page: str, nodes: Mapping[str, str]) -> None:
        click.echo(f"dashboard on {page}")
        for node, url in nodes.items():
            click.echo(f"node {node} on {url}")
        print_diagnostic("Ctrl-C stops the demo and removes its files.")

    try:
        with suppress(KeyboardInterrupt):
            run_until_signal(
                partial(run_demo, math.inf if seconds is None else seconds, print_urls, print_diagnostic)
            )
    except StepError as error:
        raise CommandError(error) from None
