"""Agent sessions. Tasks with the same agent, channel and chat share a session until its idle timeout."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from hashlib import sha256
from typing import NamedTuple

from feedmesh.actors.work.task import TaskSpec

# Callers choose the chat ids, so the number of sessions must be bounded. The least recently used session is
# evicted, and its next task starts a fresh one.
MAX_SESSIONS = 10_000


class Session(NamedTuple):
    id: str
    fresh: bool
    replaced_id: str | None = None
    reason: str = ""  # why the session `replaced_id` was replaced


@dataclass(slots=True)
class _SessionState:
    session_id: str
    running_task_count: int = 0
    idle_since: float = 0


class SessionManager:
    """Tracks the current session of each (agent, channel, chat) in memory."""

    def __init__(self, new_id: Callable[[], str], now: Callable[[], float]) -> None:
        self._now = now  # the wall clock, so that the time in which the machine is suspended counts as idle
        self._new_id = new_id
        self._states: OrderedDict[bytes, _SessionState] = OrderedDict()

    @contextmanager
    def enter_session(self, spec: TaskSpec, idle_timeout_s: float) -> Iterator[Session]:
        """Yield the session for `spec`, new or existing. It does not count as idle inside the block."""
        key = get_session_key(spec)
        existing = self._states.pop(key, None)
        if existing is None:
            session = Session(self._new_id(), fresh=True)
        elif spec.fresh_session:
            session = Session(self._new_id(), True, existing.session_id, "requested")
        elif not existing.running_task_count and self._now() - existing.idle_since >= idle_timeout_s:
            session = Session(self._new_id(), True, existing.session_id, "idle")
        else:
            session = Session(existing.session_id, fresh=False)
        state = self._states[key] = _SessionState(session.id) if session.fresh or not existing else existing
        if len(self._states) > MAX_SESSIONS:
            self._states.popitem(last=False)
        state.running_task_count += 1
        try:
            yield session
        finally:
            state.running_task_count -= 1
            state.idle_since = self._now()


def get_session_key(spec: TaskSpec) -> bytes:
    """Return a hash, since a caller's `channel` and `chat_id` can be of any length."""
    return sha256(repr((spec.agent_id, spec.channel, spec.chat_id)).encode()).digest()
