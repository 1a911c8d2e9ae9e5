"""Settings checks that the types cannot express. No error message here includes a token or a URL."""

import re
from collections.abc import Collection

from feedmesh.actors.settings.document import Document, convert
from feedmesh.actors.settings.document.converter import get_fields
from feedmesh.actors.settings.permissions import WORKER_PERMISSIONS, iter_token_grants
from feedmesh.actors.settings.types import Section, Settings
from feedmesh.actors.settings.url import find_url_error

# A shorter timer is a busy loop.
_MIN_TIMER_S = 0.001
# A smaller number was probably meant in another unit, and would delete nearly everything.
_MIN_HISTORY_BYTES = 4096
_MAX_PORT = 65_535
# As the name of a value, such an `if` would skip its step in every run.
_EXPRESSION = re.compile(r"[=<>!{$&|]|^not |^(true|false)?$", re.IGNORECASE)


def build_settings(document: Document, other_agents: Collection[str] = ()) -> Settings:
    """Convert `document` to `Settings` and validate them. Raises `DocumentError`.

    `other_agents` are the ids of agents that are defined in code, which the settings may refer to.
    """
    settings = convert(document, Settings)
    agents = [*settings.agents, *other_agents]
    _check_text(document)
    _check_node(settings, document.get_nearest("node"), agents)
    _check_history(settings, document.get_nearest("events", "history"))
    _check_mesh(settings, document)
    _check_agents(settings, document)
    _check_workflows(settings, document, agents)
    _check_token(settings.auth.token, document.get_nearest("auth", "token"))
    _check_permissions(settings, document)
    _check_token(settings.audit.api_key, document.get_nearest("audit", "apiKey"))
    _check_timers(settings.audit, document.get_nearest("audit"))
    return settings


def _check_text(document: Document) -> None:
    """Reject NUL characters, which no path, argument or variable can contain."""
    if "\0" in (document.text or ""):
        raise document.make_error("must not contain a NUL character")
    for child in (*document.entries.values(), *document.items):
        _check_text(child)


def _check_node(settings: Settings, location: Document, agents: list[str]) -> None:
    bind = re.fullmatch(r"(?:[\w.-]+|\[[\w:.%]+\]):([0-9]{1,5})", settings.node.bind)
    if not bind or int(bind[1]) > _MAX_PORT:
        raise location.get_nearest("bind").make_error(
            "write HOST:PORT, such as 127.0.0.1:18800, 0.0.0.0:18800 or [::1]:18800"
        )
    default = settings.node.default_agent
    if default is not None and default not in agents:
        raise location.get_nearest("defaultAgent").make_unknown_name_error("agent", default, agents)


def _check_history(settings: Settings, location: Document) -> None:
    if limits := settings.events.history_limits:
        _check_timers(limits, location)
        try:
            max_size_bytes = limits.max_size_bytes
        except ValueError as error:
            raise location.get_nearest("maxSize").make_error(str(error)) from None
        if max_size_bytes < _MIN_HISTORY_BYTES:
            raise location.get_nearest("maxSize").make_error(
                "must be at least 4KiB; a number with no unit is bytes"
            )


def _check_mesh(settings: Settings, document: Document) -> None:
    names: set[str] = set()
    for index, peer in enumerate(settings.mesh.peers):
        location = document.get_nearest("mesh", "peers", index)
        if peer.name in names:
            raise location.get_nearest("name").make_error(f"two peers are named `{peer.name}`")
        names.add(peer.name)
        if error_message := find_url_error(peer.url):
            raise location.get_nearest("url").make_error(error_message)
        _check_token(peer.token, location.get_nearest("token"))
    _check_timers(settings.mesh.health_check, document.get_nearest("mesh", "healthCheck"))
    feed, location = settings.mesh.feed, document.get_nearest("mesh", "feed")
    _check_timers(feed, location)
    if feed.backoff_min_s > feed.backoff_max_s and location.get("backoffMin"):
        raise location.get_nearest("backoffMin").make_error("must not be longer than `backoffMax`")
    if any("," in name or name != name.strip() for name in feed.skip_types):
        raise location.get_nearest("skipTypes").make_error(
            "write each type as a separate list item, without commas or surrounding spaces"
        )


def _check_permissions(settings: Settings, document: Document) -> None:
    """Reject a `permissions` list that would have no effect, because another entry has the same token."""
    first_grants = {grant.token: grant for grant in reversed(list(iter_token_grants(settings)))}

    def check_entry(token: str, permissions: Collection[str], location: Document) -> None:
        grant = first_grants[token]
        if grant.permissions != set(permissions):
            owner = "`auth.token`" if grant.name is None else f"`{grant.name}`"
            raise location.get_nearest("permissions").make_error(
                f"{owner} has the same token with other permissions: give this entry a `token` of its own"
            )

    for index, entry in enumerate(settings.auth.tokens):
        location = document.get_nearest("auth", "tokens", index)
        _check_token(entry.token, location.get_nearest("token"))
        check_entry(entry.token, entry.permissions, location)
        if (name := first_grants[entry.token].name) not in (None, entry.name):
            raise location.get_nearest("token").make_error(f"`{name}` has the same token")
    for index, peer in enumerate(settings.mesh.peers):
        location = document.get_nearest("mesh", "peers", index)
        if peer.token in (None, settings.auth.token):
            if peer.permissions is not None:
                raise location.get_nearest("permissions").make_error(
                    "this peer uses `auth.token`, which has all permissions: give it a `token` of its own"
                )
        elif peer.token and peer.permissions is not None:
            check_entry(peer.token, peer.permissions, location)
        elif peer.token and not any(entry.token == peer.token for entry in settings.auth.tokens):
            check_entry(peer.token, WORKER_PERMISSIONS, location)


def _check_agents(settings: Settings, document: Document) -> None:
    for agent_id, agent in settings.agents.items():
        location = document.get_nearest("agents", agent_id)
        _check_timers(agent, location)
        for name, value in agent.env.items():
            if not name or "=" in name or "\0" in name + value:
                raise location.get_nearest("env").make_error("write each variable as `NAME: value`")


def _check_workflows(settings: Settings, document: Document, agents: list[str]) -> None:
    peers = [peer.name for peer in settings.mesh.peers]
    for name, workflow in settings.workflows.items():
        _check_timers(workflow, document.get_nearest("workflows", name))
        for index, step in enumerate(workflow.steps):
            location = document.get_nearest("workflows", name, "steps", index)
            _check_timers(step, location)
            if isinstance(step.condition, str) and _EXPRESSION.search(step.condition):
                raise location.get_nearest("if").make_error(
                    "expected the name of a value, or a mapping such as {env: prod}; there are no expressions"
                )
            if step.peer is not None and step.peer not in peers:
                raise location.get_nearest("peer").make_unknown_name_error("peer", step.peer, peers)
            if step.peer is None and step.agent is not None and step.agent not in agents:
                raise location.get_nearest("agent").make_unknown_name_error("agent", step.agent, agents)


def _check_timers(section: Section, location: Document) -> None:
    for key, field in get_fields(type(section)).items():
        value = getattr(section, field.name)
        if isinstance(value, float) and value < _MIN_TIMER_S and key != "sleep":
            raise location.get_nearest(key).make_error("must be at least 1ms")
        # A number is easily meant as days, and reading it as seconds would delete nearly everything.
        if key == "retention" and (given := location.get(key)) and str(given.text).strip()[-1:].isdigit():
            raise given.make_error(f"needs a unit, such as {given.text}d or {given.text}s")


def _check_token(token: str | None, location: Document) -> None:
    if token is None:
        return
    if not token.strip():
        raise location.make_error("must not be empty")
    if not (token.isascii() and token.isprintable()) or token != token.strip():
        raise location.make_error(
            "must be printable ASCII without surrounding whitespace, because it is sent in an HTTP header"
        )
