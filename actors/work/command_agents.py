"""The agents that a config file can name: a command, or the built-in `echo`."""

from collections.abc import Sequence
from functools import partial

import trio

from feedmesh.actors.runtime import Command, Runtime
from feedmesh.actors.settings import AgentSettings
from feedmesh.actors.settings.url import replace_wildcard_host
from feedmesh.actors.work.task import Agent, Task

# An agent's output is kept in memory and stored in one row. The limit also applies to a command's stderr.
MAX_OUTPUT_BYTES = 4 * 1024 * 1024

# How much of a failed command's stdout its trace keeps. An error message is usually at the end.
STDOUT_TAIL_BYTES = 16 * 1024


class CommandAgents:
    """Builds the agents that settings describe, and counts commands' stdout in the node's memory budget."""

    node_url = ""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        # One task of each agent may exceed the budget. Otherwise all could wait for each other's memory.
        self._exempt_task_ids: dict[str, str] = {}  # by agent

    def build_agent(self, settings: AgentSettings) -> Agent | None:
        if settings.command is None:
            return echo_message if settings.builtin else None
        return partial(self._run_command, settings.command, settings)

    async def _run_command(self, argv: Sequence[str], settings: AgentSettings, task: Task) -> str:
        budget, party = self._runtime.budgets.agent_output, f"agent {task.agent_id}"
        reservation = budget.reserve_bytes(party)

        async def record_step(line: str) -> None:
            task.step(line)

        def reserve_stdout_bytes(size: int) -> bool:
            reservation.set_size(size)
            return (
                budget.has_capacity(party, 0)
                or self._exempt_task_ids.setdefault(task.agent_id, task.id) == task.id
            )

        env = _build_environment(task, self.node_url) | settings.env
        command = Command(
            argv,
            settings.workspace,
            env,
            task.message,
            MAX_OUTPUT_BYTES,
            record_step,
            reserve_stdout_bytes=reserve_stdout_bytes,
        )
        try:
            return (await self._runtime.run_command(command)).rstrip("\r\n")
        finally:
            task.set_partial_output(
                command.stdout[-STDOUT_TAIL_BYTES:].decode(errors="replace").rstrip("\r\n")
            )
            reservation.release()
            if self._exempt_task_ids.get(task.agent_id) == task.id:
                del self._exempt_task_ids[task.agent_id]


async def echo_message(task: Task) -> str:
    await trio.lowlevel.checkpoint()
    return task.message


def _build_environment(task: Task, node_url: str) -> dict[str, str]:
    """Return the variables that let a `feedmesh` subprocess find the node and inherit the task's root."""
    return {
        "FEEDMESH_URL": replace_wildcard_host(node_url),
        "FEEDMESH_AGENT_ID": task.agent_id,
        "AGENTX_AGENT_ID": task.agent_id,
        "FEEDMESH_TASK_ID": task.id,
        "FEEDMESH_SESSION_ID": task.session_id,
        "FEEDMESH_ROOT_ID": task.root_id,
        "FEEDMESH_PARENT_ID": task.event_id,
    }
