"""The division of a node's memory. With default settings, it and its database processes stay under 512 MB.

What grows with the load is counted in a budget for its purpose, and all budgets draw on one pool. Each has a
limit and a guaranteed part, so that stalled readers cannot block requests, nor requests the peers' feeds.
Everything outside the pool has a fixed limit, and `tests/actors/test_budget.py` checks that the sum fits.
"""

from collections.abc import Iterator

from feedmesh.transport.budget import (
    CONNECTION_BUDGET_BYTES,
    REQUEST_BUDGET_BYTES,
    ByteBudget,
    MemoryPool,
)

MIB = 1024 * 1024
POOL_BYTES = 264 * MIB  # fits 10,000 open streams beside the other budgets' guaranteed parts
STREAM_BUDGET_BYTES = 40 * MIB  # fits two readers at the backlog limit
TASK_BUDGET_BYTES = 144 * MIB
RUN_BUDGET_BYTES = 192 * MIB


class MemoryBudgets:
    """One node's budgets. Half of each must fit the largest legal item."""

    def __init__(self) -> None:
        pool = MemoryPool(POOL_BYTES)
        # The objects and buffers of open connections.
        self.connections = ByteBudget("connections", CONNECTION_BUDGET_BYTES, pool, 12 * MIB)
        # Request bodies and their decoded values, WebSocket messages, and responses being sent. By caller.
        self.requests = ByteBudget("requests", REQUEST_BUDGET_BYTES, pool, 4 * MIB)
        # Pages that are queued for live streams, or being sent to them.
        self.streams = ByteBudget("streams", STREAM_BUDGET_BYTES, pool, 4 * MIB)
        # The `data` of the ring's events. By window.
        self.ring = ByteBudget("ring", 80 * MIB, pool, 2 * MIB)
        # Peers' responses that are being received. By peer.
        self.peer_responses = ByteBudget("peer responses", 128 * MIB, pool, 2 * MIB)
        # Queued and running tasks, with their messages. By agent, peer or workflow.
        self.tasks = ByteBudget("tasks", TASK_BUDGET_BYTES, pool, 2 * MIB)
        # The stdout and stderr of running commands. By agent.
        self.agent_output = ByteBudget("agent output", 32 * MIB, pool, 1 * MIB)
        # Running and paused workflow runs, with their values. By workflow.
        self.runs = ByteBudget("runs", RUN_BUDGET_BYTES, pool, 2 * MIB)

    def __iter__(self) -> Iterator[ByteBudget]:
        return iter(vars(self).values())
