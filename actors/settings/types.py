"""The settings and their defaults. Files spell the names in camelCase, without the unit."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from feedmesh.actors.settings.duration import Seconds
from feedmesh.actors.settings.size import parse_size

# A million envelopes take most of a gigabyte.
MAX_RING_SIZE = 1_000_000

# A name must fit in an envelope field (200 characters) and on one line of an SSE stream.
Name = Annotated[str, Meta(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f\x7f]*\Z")]
Permission = Literal["read", "publish", "execute", "approve", "admin"]
Scalar = str | int | float | bool


class SettingsError(Exception):
    """The settings are invalid or unreadable. The message gives the location and the cause."""


class Section(Struct, frozen=True, kw_only=True, rename="camel", forbid_unknown_fields=True):
    """Base class of the settings sections: immutable, with camelCase keys, and unknown keys rejected."""


class Tls(Section, frozen=True):
    cert: str
    key: str


class NodeSettings(Section, frozen=True):
    name: Name = "feedmesh"
    id: Name | None = None
    bind: str = "127.0.0.1:18800"
    data_dir: str | None = None
    default_agent: Name | None = None
    tls: Tls | None = None


class HistorySettings(Section, frozen=True):
    """The limits of the stored events."""

    retention_s: Seconds = field(default=Seconds(7 * 86_400), name="retention")
    max_size: str = "1GiB"

    @property
    def max_size_bytes(self) -> int:
        return parse_size(self.max_size)


class EventSettings(Section, frozen=True):
    """The ring and the history."""

    ring_size: Annotated[int, Meta(ge=1, le=MAX_RING_SIZE)] = 1000
    history: HistorySettings | bool = False  # `actors.host.config` makes `true` the default of a real node

    @property
    def history_limits(self) -> HistorySettings | None:
        """The history's limits, or `None` if it is off."""
        return HistorySettings() if self.history is True else self.history or None


class NamedToken(Section, frozen=True):
    name: Name
    token: str
    permissions: tuple[Permission, ...]


class AuthSettings(Section, frozen=True):
    token: str | None = None
    tokens: tuple[NamedToken, ...] = ()
    local_permissions: tuple[Permission, ...] | None = None  # the default depends on whether a token is set
    trust_loopback: bool = True


class Peer(Section, frozen=True):
    name: Name
    url: str
    token: str | None = None
    permissions: tuple[Permission, ...] | None = None  # of a request that carries `token`
    node: Name | None = None  # the name that the peer publishes under, if it differs from `name`


class HealthCheck(Section, frozen=True):
    interval_s: Seconds = field(default=Seconds(60), name="interval")
    timeout_s: Seconds = field(default=Seconds(10), name="timeout")


class FeedSettings(Section, frozen=True):
    enabled: bool = True
    skip_types: tuple[str, ...] = ("task:step",)
    heartbeat_s: Seconds = field(default=Seconds(15), name="heartbeat")
    # Three missed heartbeats. With `answerTimeout` added, a silent peer is reported within a minute.
    idle_timeout_s: Seconds = field(default=Seconds(45), name="idleTimeout")
    answer_timeout_s: Seconds = field(default=Seconds(10), name="answerTimeout")
    backoff_min_s: Seconds = field(default=Seconds(0.5), name="backoffMin")
    # With `answerTimeout` added, the feed reconnects within a minute after a link is restored.
    backoff_max_s: Seconds = field(default=Seconds(30), name="backoffMax")
    old_peer_retry_s: Seconds = field(default=Seconds(600), name="oldPeerRetry")


class MeshSettings(Section, frozen=True):
    enabled: bool = True
    peers: tuple[Peer, ...] = ()
    ca: str | None = None  # a file of certificates to trust, for peers behind a private authority
    health_check: HealthCheck = HealthCheck()
    feed: FeedSettings = FeedSettings()


class Subscription(Section, frozen=True):
    """Which events an agent receives, and how."""

    kinds: tuple[str, ...] = ("*",)  # each a kind, a type or `*`
    agents: tuple[Name, ...] = ()
    nodes: tuple[Name, ...] = ()
    match: str = ""
    data: dict[str, Scalar] = {}  # the values that the event's `data` must have
    delivery: Literal["pull", "digest", "wake"] = "pull"
    max_per_hour: Annotated[int, Meta(ge=1, le=60)] = 4

    def __hash__(self) -> int:
        return hash((self.kinds, self.agents, self.nodes, self.match))  # `data` is not hashable


class AgentSettings(Section, frozen=True):
    """The settings of one agent: how it runs, its limits and its subscriptions."""

    name: str | None = None
    description: str = ""
    command: Annotated[tuple[str, ...], Meta(min_length=1)] | None = None
    builtin: Literal["echo"] | None = None
    workspace: str | None = None  # the command's working directory
    env: dict[str, str] = {}
    timeout_s: Seconds = field(default=Seconds(1800), name="timeout")
    max_concurrent: Annotated[int, Meta(ge=1, le=1000)] = 8
    max_queued: Annotated[int, Meta(ge=0, le=100_000)] = 1000
    session_idle_s: Seconds = field(default=Seconds(1800), name="sessionIdle")
    subscriptions: tuple[Subscription, ...] = ()

    def __post_init__(self) -> None:
        if self.command and self.builtin:
            raise ValueError("`command` and `builtin` are mutually exclusive")


class WorkflowStep(Section, frozen=True):
    """A workflow step. It has exactly one action: `agent`, `sleep`, `waitFor`, `userTask` or `emit`."""

    agent: Name | None = None
    peer: Name | None = None
    message: str | None = None
    sleep_s: Seconds | None = field(default=None, name="sleep")
    wait_for: Name | None = None
    user_task: str | None = None
    assigned_to: tuple[Name, ...] = ()
    emit: Name | None = None
    timeout_s: Seconds | None = field(default=None, name="timeout")
    # The step is skipped unless the run's input has these values. A string names a value that must be truthy.
    condition: str | dict[str, Scalar] | None = field(default=None, name="if")

    def __post_init__(self) -> None:
        if len(self._list_actions()) != 1:
            raise ValueError(
                "a step must have exactly one of `agent`, `sleep`, `waitFor`, `userTask` and `emit`"
            )
        if self.agent is not None and not self.message:
            raise ValueError("an `agent` step needs a `message`")
        if self.agent is None and (self.peer or self.message):
            raise ValueError("`peer` and `message` are valid only in an `agent` step")
        if self.user_task is None and self.assigned_to:
            raise ValueError("`assignedTo` is valid only in a `userTask` step")

    @property
    def action(self) -> str:
        [action] = self._list_actions()
        return action

    def _list_actions(self) -> list[str]:
        values = (self.agent, self.sleep_s, self.wait_for, self.user_task, self.emit)
        names = ("agent", "sleep", "waitFor", "userTask", "emit")
        return [name for name, value in zip(names, values, strict=True) if value is not None]


class Workflow(Section, frozen=True):
    steps: Annotated[tuple[WorkflowStep, ...], Meta(min_length=1)]
    every_s: Seconds | None = field(default=None, name="every")


class WorkSettings(Section, frozen=True):
    retention_s: Seconds | None = field(default=None, name="retention")  # of finished traces, runs, reminders


class AuditSettings(Section, frozen=True):
    api_key: str | None = None
    # These events are so frequent that on the bus they would evict all others from the ring.
    off_bus: tuple[str, ...] = ("tool.start", "tool.end", "api.request", "task.poll")
    retention_s: Seconds | None = field(default=None, name="retention")


class Settings(Section, frozen=True):
    node: NodeSettings = NodeSettings()
    events: EventSettings = EventSettings()
    auth: AuthSettings = AuthSettings()
    mesh: MeshSettings = MeshSettings()
    agents: dict[Name, AgentSettings] = {}
    workflows: dict[Name, Workflow] = {}
    work: WorkSettings = WorkSettings()
    audit: AuditSettings = AuditSettings()
    app: dict[str, Any] = {}  # free-form, for the user's app
