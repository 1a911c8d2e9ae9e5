"""Stub agents that follow a script. All their output contains the private marker, so leaks can be detected."""

import trio

from feedmesh.actors.work.task import Agent, Task
from feedmesh.sim.scenario.setup import AgentScript
from feedmesh.sim.trace import PRIVATE_MARKER


def build_stub_agent(script: AgentScript) -> Agent:
    async def run_task(task: Task) -> str:
        pause_s = script.takes_s / (script.steps + 1)
        for number in range(1, script.steps + 1):
            await trio.sleep(pause_s)
            task.step(f"{PRIVATE_MARKER} step {number}")
        await trio.sleep(pause_s)
        if script.fails:
            raise RuntimeError(f"{PRIVATE_MARKER} failure")
        return f"{PRIVATE_MARKER} answer"

    return run_task
