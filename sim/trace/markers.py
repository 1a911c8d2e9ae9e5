"""Marker strings that the checkers search for in a trace, and removal of secrets from recorded settings."""

import re

from msgspec.structs import replace

from feedmesh.actors.settings import Settings

# The prefix of every prompt, agent output, output line, error, audit `data` and token that the simulator
# generates. A summary that contains it has leaked private data.
PRIVATE_MARKER = "hush-hush"

STEP_MARKER_PATTERN = re.compile(r"step-[0-9]+")


def format_step_marker(number: int) -> str:
    """Return the unique id of one step, for use in its chat id, message id, reminder id or task id."""
    return f"step-{number}"


def strip_secrets(settings: Settings) -> Settings:
    """Return `settings` without tokens, the audit API key and the agents' environment variables."""
    peers = tuple(replace(peer, token=None) for peer in settings.mesh.peers)
    named_tokens = tuple(replace(entry, token="") for entry in settings.auth.tokens)
    return replace(
        settings,
        auth=replace(settings.auth, token=None, tokens=named_tokens),
        mesh=replace(settings.mesh, peers=peers),
        agents={name: replace(agent, env={}) for name, agent in settings.agents.items()},
        audit=replace(settings.audit, api_key=None),
    )
