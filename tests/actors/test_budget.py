"""With default settings, everything that a node can hold at once fits in 512 MB."""

from feedmesh.actors.budget import MIB, POOL_BYTES, MemoryBudgets
from feedmesh.actors.history.writer import MAX_UNCOMMITTED_BYTES
from feedmesh.actors.host import background_writer, database, sqlite
from feedmesh.actors.readers import MAX_STREAMS
from feedmesh.transport.http import admission

# Measured. The code of the interpreter is shared among the processes, so it counts only for the node.
IDLE_NODE_BYTES = 68 * MIB
IDLE_CHILD_BYTES = 7 * MIB
READER_CACHE_BYTES = 2 * MIB  # SQLite's default
# For what exists during one step or one commit: the outbox, and messages to and from the database's processes.
TEMPORARY_BYTES = 24 * MIB


def test_pool_and_fixed_limits_fit_in_512_mb():
    fixed_limits = {
        "node": IDLE_NODE_BYTES,
        "fork server": IDLE_CHILD_BYTES,
        "writer": IDLE_CHILD_BYTES + sqlite.WRITER_CACHE_BYTES,
        "readers": database.MAX_READERS * (IDLE_CHILD_BYTES + READER_CACHE_BYTES),
        "uncommitted history": MAX_UNCOMMITTED_BYTES,
        "log": background_writer.MAX_BACKLOG_BYTES,
        "small requests": admission.MAX_FAVORED_CONNECTIONS * admission.UNRESERVED_BYTES,
        "temporary": TEMPORARY_BYTES,
    }
    assert POOL_BYTES + sum(fixed_limits.values()) <= 512_000_000


def test_full_budgets_add_up_to_the_pool_and_each_keeps_its_guaranteed_part():
    budgets = MemoryBudgets()
    for budget in budgets:
        assert budget.free_bytes >= budget.guaranteed_bytes > 0
        budget.reserve_bytes("party").set_size(budget.free_bytes)
    assert sum(budget.used_bytes for budget in budgets) == POOL_BYTES
    assert not any(budget.has_capacity("another party", 1) for budget in budgets)


def test_one_caller_can_open_its_streams_and_still_send_requests(monkeypatch):
    class Connection:
        caller = "a"

    monkeypatch.setattr(admission.resource, "getrlimit", lambda _: (2 * MAX_STREAMS, 0))
    budgets = MemoryBudgets()
    table = admission.ConnectionTable(budgets.connections)
    for _ in range(MAX_STREAMS + 100):
        table.add_connection(connection := Connection())
        table.mark_active(connection)
    assert budgets.requests.has_capacity("a", 4 * MIB)
