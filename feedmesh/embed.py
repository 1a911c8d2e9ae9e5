"""`feedmesh.open_node`: runs a real node inside the caller's trio program."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path

import trio
lazy from quart import Blueprint

from feedmesh.actors.host.app_file import validate_agents, validate_functions
from feedmesh.actors.host.config import Config, ConfigSource
from feedmesh.actors.host.log import log_to_stderr
from feedmesh.actors.host.os_runtime import open_runtime
from feedmesh.actors.node import App, Node
from feedmesh.actors.work.task import Agent
from feedmesh.transport.background import open_background_nursery


def open_node(
    config: ConfigSource = None,
    *,
    app: App | None = None,
    agents: Mapping[str, Agent] | None = None,
    blueprints: Sequence[Blueprint] = (),
    log: Callable[[str], None] = log_to_stderr,
) -> AbstractAsyncContextManager[Node]:
    """Run a node for the duration of an `async with` block.

    The node is listening when the block is entered, and has saved its cursors when the block has exited.
    `config` is a file path, or the same settings as a dict. If it is omitted, the config file in the working
    directory is used, as by `feedmesh serve`. `app` runs beside the block, and reaches its first `await`
    before any peer's event is dispatched. If the node or `app` fails, the block is cancelled and the exception
    is raised.

    `blueprints` are Quart blueprints, served on the node's port. Their views require the `execute` permission,
    unless they are decorated with `require_permission`.
    """
    validate_functions(app=app)
    validate_agents(agents or {})
    agents = dict(agents or {})
    return open_configured_node(
        Config(config, other_agents=list(agents)), agents, log, app=app, blueprints=blueprints
    )


@asynccontextmanager
async def open_configured_node(
    config: Config,
    agents: Mapping[str, Agent],
    log: Callable[[str], None],
    journal: Path | None = None,
    app: App | None = None,
    blueprints: Sequence[Blueprint] = (),
) -> AsyncIterator[Node]:
    async with (
        open_runtime(config, log, journal) as (settings, runtime),
        open_background_nursery() as nursery,
    ):
        node = Node(settings, runtime, agents, blueprints=blueprints)
        await nursery.start(_run_node, node, app)
        yield node


async def _run_node(node: Node, app: App | None, task_status: trio.TaskStatus[str]) -> None:
    """Run `node`. A single exception is unwrapped from the `ExceptionGroup`s of the node's nurseries."""
    try:
        return await node.run(app, task_status=task_status)
    except ExceptionGroup as group:
        failure: Exception = group
    while isinstance(failure, ExceptionGroup) and len(failure.exceptions) == 1:
        failure = failure.exceptions[0]
    raise failure
