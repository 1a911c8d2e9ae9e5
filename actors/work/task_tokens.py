"""Gives each running command agent a token of its own, which expires when the command ends."""

from collections.abc import Callable
from dataclasses import replace
from hashlib import sha256
from typing import NamedTuple

from feedmesh.actors.runtime import Command, Runtime


class TokenOwner(NamedTuple):
    agent_id: str
    task_id: str


class TaskTokens:
    """Issues and looks up the tokens of the running tasks."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        # Keyed by digest, so that the duration of a lookup reveals nothing about a token.
        self._owners: dict[bytes, TokenOwner] = {}
        self._expiry_callbacks: dict[bytes, Callable[[], None]] = {}

    def find_owner(self, token: bytes, on_expired: Callable[[], None]) -> TokenOwner | None:
        """Return the running task that was given `token`, or `None`.

        If there is one, `on_expired` is called when its task ends.
        """
        digest = sha256(token).digest()
        if digest in self._owners:
            self._expiry_callbacks[digest] = on_expired
        return self._owners.get(digest)

    async def run_command(self, command: Command) -> str:
        """Run `command` with a new token in `MESH_TOKEN`, unless the agent's `env` sets that variable."""
        token = self._runtime.new_id()
        digest = sha256(token.encode()).digest()
        self._owners[digest] = TokenOwner(command.env["FEEDMESH_AGENT_ID"], command.env["FEEDMESH_TASK_ID"])
        try:
            return await self._runtime.run_command(replace(command, env={"MESH_TOKEN": token, **command.env}))
        finally:
            del self._owners[digest]
            if on_expired := self._expiry_callbacks.pop(digest, None):
                on_expired()
