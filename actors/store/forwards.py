"""What a node stores about tasks on its peers: forwarded inbound messages, and undelivered cancellations."""

from typing import NamedTuple

from feedmesh.actors.runtime import Row, Statement
from feedmesh.actors.store.rows import StoredTime, make_row_validator
from feedmesh.actors.store.store import Store, build_statement


class MessageForward(NamedTuple):
    task_id: str
    peer: str
    agent_id: str
    root_id: str
    parent_id: str | None
    content: str | None = None  # the agent's output, once the task has succeeded
    error: str | None = None  # set once the peer has reported that the task failed


def build_message_forward_upsert(forward: MessageForward) -> Statement:
    return build_statement("REPLACE INTO message_forwards VALUES (?, ?, ?, ?, ?, ?, ?, NULL)", *forward)


async def find_message_forward(store: Store, task_id: str) -> MessageForward | None:
    rows = await store.read("SELECT * FROM message_forwards WHERE task_id = ?", task_id)
    return MessageForward(*rows[0][:-1]) if rows else None


def build_cancellation_insert(peer: str, task_id: str, now_ms: int) -> Statement:
    return build_statement("INSERT OR IGNORE INTO peer_cancellations VALUES (?, ?, ?)", peer, task_id, now_ms)


def build_cancellation_delete(peer: str, task_id: str) -> Statement:
    return build_statement("DELETE FROM peer_cancellations WHERE peer = ? AND task_id = ?", peer, task_id)


async def read_cancellations(store: Store) -> list[Row]:
    sql = "SELECT peer, task_id, at FROM peer_cancellations ORDER BY at"
    return await store.read_items("peer_cancellations", make_row_validator(str, str, StoredTime), sql)
