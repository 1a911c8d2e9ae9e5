"""The step types of a scenario. In files, field names are in camelCase and have no unit suffix.

Every field that takes a node name also accepts `all` and `random`.
"""

from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from msgspec import Meta, Struct, field

from feedmesh.actors.events.data import encode_data
from feedmesh.actors.events.envelope import Id, Kind, Type
from feedmesh.actors.settings import Seconds
from feedmesh.actors.settings.types import Name

ALL = "all"
RANDOM = "random"
# As the `from` of a `request`: a machine that runs no node.
OUTSIDE = "outside"

# Placeholders for the `token` of a `request`, because a scenario does not know the generated secrets.
MESH_TOKEN = "mesh"
API_KEY = "apiKey"

Version = Literal["feedmesh", "agentx-0.50", "agentx-0.54", "agentx-0.55"]
# `drop` stalls connections and buffers their bytes. `reset` closes connections and refuses new ones.
Mode = Literal["drop", "reset"]
Count = Annotated[int, Meta(ge=0)]
Positive = Annotated[int, Meta(ge=1)]
Status = Annotated[int, Meta(ge=200, le=599)]


class Latency(NamedTuple):
    """A one-way latency: `10ms`, or `5ms..20ms` for a random value in that range."""

    min_s: float
    max_s: float


class Offset(float):
    """A signed duration in seconds."""

    __slots__ = ()


class Step(Struct, frozen=True, kw_only=True, rename="camel", forbid_unknown_fields=True):
    """The base class of all steps. A step's verb in a file is its class name in lower camel case."""

    # The field that the shorthand form sets: `crash: a` is short for `crash: {node: a}`.
    shorthand_field: ClassVar[str | None] = None

    label: Name | None = field(default=None, name="as")
    background: bool = False

    @property
    def verb(self) -> str:
        return _get_verb(type(self))


class NodeStep(Step, frozen=True, kw_only=True):
    node: Name


class LinkStep(Step, frozen=True, kw_only=True):
    """A step that acts on a link: the connections that the node `from_` opens to the node `to`."""

    from_: Name = field(name="from")
    to: Name


# Time and control


class Wait(Step, frozen=True, kw_only=True):
    """Wait for a duration."""

    shorthand_field = "duration"
    duration_s: Seconds = field(name="duration")


class Repeat(Step, frozen=True, kw_only=True):
    """Run some steps several times."""

    times: Count
    steps: tuple[Step, ...]


# Traffic


class Publish(NodeStep, frozen=True, kw_only=True):
    """Publish events, each with its own root. A label names the last."""

    shorthand_field = "node"
    count: Positive = 1
    kind: Kind = "status"
    type: Type = "status"
    summary: str | None = None
    agent: Id | None = None
    every_s: Seconds = field(default=Seconds(0), name="every")
    data: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        if self.data is not None:
            encode_data(self.data)


class Announce(NodeStep, frozen=True, kw_only=True):
    """Announce to the mesh."""

    shorthand_field = "node"
    text: str | None = None
    by: str | None = None


class Send(NodeStep, frozen=True, kw_only=True):
    """Send a task to an agent without waiting for it. A label names `forward`, else `task:started`."""

    agent: Name
    peer: Name | None = None
    message: str | None = None


class Message(NodeStep, frozen=True, kw_only=True):
    """Deliver an inbound message to a channel. A label names its `channel` `in` event."""

    channel: Name = "chat"
    agent: Name | None = None  # addressed as `@agent`; if `None`, the default agent gets the message
    text: str | None = None
    id: Id | None = None  # also the chat id; a later step with the same `id` is a redelivery


class Run(NodeStep, frozen=True, kw_only=True):
    """Start a workflow run. A label names its `created` event."""

    workflow: Name
    input: dict[str, Any] = {}


class Signal(NodeStep, frozen=True, kw_only=True):
    """Emit a signal, which resumes the runs that wait for it."""

    name: Name
    run: Name | None = None  # a label: send it to that run alone, which stores it until its `waitFor`
    payload: dict[str, Any] = {}


class Submit(NodeStep, frozen=True, kw_only=True):
    """Submit the user task that a labelled run waits for."""

    run: Name
    by: Id | None = None
    values: dict[str, Any] = {}


class Cancel(NodeStep, frozen=True, kw_only=True):
    """Cancel the user task that a labelled run waits for."""

    run: Name


class CancelWork(NodeStep, frozen=True, kw_only=True):
    """Cancel the run, task or reminder of a labelled step, unless it has ended."""

    target: Name


class Remind(NodeStep, frozen=True, kw_only=True):
    """Post a reminder for an agent."""

    agent: Name
    in_s: Seconds = field(default=Seconds(0), name="in")
    title: str | None = None


class Pull(NodeStep, frozen=True, kw_only=True):
    """Read one page of an agent's events, from where its last `pull` ended."""

    agent: Name
    limit: Positive | None = None


class Audit(NodeStep, frozen=True, kw_only=True):
    """Write to the audit log, in one batch."""

    shorthand_field = "node"
    count: Annotated[int, Meta(ge=1, le=500)] = 1
    event: str = "skill.invoke"
    agent: Id | None = None
    crash: bool = False  # kill the node during the write, and leave it stopped


class Request(NodeStep, frozen=True, kw_only=True):
    """Send any HTTP request. `{LABEL}`, `{LABEL.ref}` and `{LABEL.at}` are replaced by fields of that event.

    `{LABEL/steps/0/taskId}` is replaced by that value in the response to a labelled request.
    """

    path: str
    from_: Name | None = field(default=None, name="from")  # by default, the node's own machine
    method: Literal["GET", "POST", "PUT", "PATCH", "DELETE"] | None = None  # POST with a body, else GET
    body: Any = None
    token: str | None = None  # `mesh`, `apiKey`, or a literal token
    status: Status | None = None  # by default, any 2xx status
    answer: Any = None  # JSON that the response must contain

    def __post_init__(self) -> None:
        _check_path(self.path)


class StartReader(NodeStep, frozen=True, kw_only=True):
    """Start an external client that follows a node's events, and resumes, until the end of the run."""

    shorthand_field = "node"
    from_: Name | None = field(default=None, name="from")  # by default, the node's own machine
    kind: str | None = None  # `kind`, `type` and `skip` are lists separated by commas
    type: str | None = None
    skip: str | None = None
    agent: Id | None = None
    root: Name | None = None  # a label: only the events in the root of its event
    origin: Literal["local"] | None = None
    cursor: Literal["start", "boot"] | None = None  # by default, it reads only new events
    delay_s: Seconds = field(default=Seconds(0), name="delay")  # the pause after each read
    stall_s: Seconds = field(default=Seconds(0), name="stall")  # the pause after the first read
    reconnect_s: Seconds = field(default=Seconds(0), name="reconnect")  # the lifetime of each connection
    websocket: bool = False  # read `/events/ws` instead of the SSE stream
    consumer: Name | None = None  # keep the cursor on the node, as the remote consumer with this name

    def __post_init__(self) -> None:
        if self.consumer and self.cursor:
            raise ValueError("`startReader` accepts `consumer` or `cursor`, not both")
        if self.origin and self.from_ not in (None, OUTSIDE, self.node):
            raise ValueError(
                "with `origin: local`, `from` must be `outside`: a node's machine has its follower"
            )


# Network faults


class Partition(Step, frozen=True, kw_only=True):
    """Cut every link between groups. Nodes in no group are unaffected."""

    shorthand_field = "groups"
    groups: tuple[Annotated[tuple[Name, ...], Meta(min_length=1)], ...] = ()
    random: Annotated[int, Meta(ge=2)] | None = None  # the number of groups to split all nodes into
    mode: Mode = "drop"

    def __post_init__(self) -> None:
        if bool(self.groups) == bool(self.random) or len(self.groups) == 1:
            raise ValueError("a partition needs two or more groups, as in [[a], [b, c]], or {random: 2}")


class Cut(LinkStep, frozen=True, kw_only=True):
    """Cut only the connections that one node opens to another."""

    mode: Mode = "drop"


class Degrade(LinkStep, frozen=True, kw_only=True):
    """Add latency to a link, limit its bandwidth, split its data into chunks, or break its responses."""

    latency: Latency | None = None
    bandwidth: Positive | None = None  # bytes per second
    slice: Positive | None = None  # bytes per chunk
    break_after: Count | None = None  # break each response after this many bytes

    def __post_init__(self) -> None:
        if (self.latency, self.bandwidth, self.slice, self.break_after) == (None,) * 4:
            raise ValueError("`degrade` needs `latency`, `bandwidth`, `slice` or `breakAfter`")


class Proxy(LinkStep, frozen=True, kw_only=True):
    """Add a faulty proxy to a link. This breaks the link's open streams."""

    status: Status | None = None  # respond with this status instead of forwarding
    body: str | None = None  # with `status`; by default, an HTML page
    headers: dict[str, str] = {}  # with `status`
    buffer: Positive | None = None  # buffer the response until it has this many bytes
    close_after_s: Seconds | None = field(default=None, name="closeAfter")
    token: Literal["wrong"] | None = None
    path: str | None = None  # only requests whose path matches this glob
    times: Positive | None = None  # affect only this many requests

    def __post_init__(self) -> None:
        if (self.status, self.buffer, self.close_after_s, self.token).count(None) != 3:
            raise ValueError("`proxy` needs exactly one of `status`, `buffer`, `closeAfter` and `token`")
        if self.status is None and (self.body is not None or self.headers):
            raise ValueError("`body` and `headers` of a `proxy` need a `status`")
        _check_path("/" if self.path is None else self.path)


FRAME_KINDS = ("malformed", "foreign", "repeated", "oversized")


class InjectFrame(LinkStep, frozen=True, kw_only=True):
    """Add a frame to the feed that the node `from` is reading from the node `to`."""

    frame: str  # one of `FRAME_KINDS`, or the text of an SSE frame
    optional: bool = False  # do nothing, instead of failing, if the feed is not open

    def __post_init__(self) -> None:
        if self.frame not in FRAME_KINDS and ":" not in self.frame:
            raise ValueError(
                f"`frame` must be {', '.join(FRAME_KINDS)} or the text of an SSE frame, got {self.frame!r}"
            )


class Heal(LinkStep, frozen=True, kw_only=True):
    """Remove the faults on one link (one direction), or on `all` links and disks. It starts no node."""

    shorthand_field = "from"
    from_: Name = field(default=ALL, name="from")
    to: Name = ALL


# Node faults


class Stop(NodeStep, frozen=True, kw_only=True):
    """Stop a node cleanly."""

    shorthand_field = "node"


class Crash(NodeStep, frozen=True, kw_only=True):
    """Kill a node, as `kill -9` would."""

    shorthand_field = "node"


class Start(NodeStep, frozen=True, kw_only=True):
    """Start a node, unless it is running."""

    shorthand_field = "node"


class Restart(NodeStep, frozen=True, kw_only=True):
    """Stop or crash a node, and start it again, optionally with changed settings."""

    shorthand_field = "node"
    down_s: Seconds = field(default=Seconds(5), name="down")
    crash: bool = False
    set: dict[str, Any] = {}


class Upgrade(NodeStep, frozen=True, kw_only=True):
    """Restart a node as another version, newer or older."""

    to: Version = "feedmesh"
    down_s: Seconds = field(default=Seconds(5), name="down")


class Configure(NodeStep, frozen=True, kw_only=True):
    """Change a node's settings and reload. Maps merge; lists replace."""

    set: dict[str, Any]


class Skew(NodeStep, frozen=True, kw_only=True):
    """Move a node's wall clock forward or backward."""

    by_s: Offset = field(name="by")


class Pause(NodeStep, frozen=True, kw_only=True):
    """Suspend a node's process, as SIGSTOP does. The step ends when the process resumes."""

    duration_s: Seconds = field(name="duration")


# Storage faults


class DiskFault(NodeStep, frozen=True, kw_only=True):
    """Make a node's disk slow, full or unreadable, until `heal: all`."""

    latency_s: Seconds | None = field(default=None, name="latency")  # the duration of each commit
    full: bool = False  # commits fail
    io_error: bool = False  # commits and reads fail

    def __post_init__(self) -> None:
        if not (self.latency_s or self.full or self.io_error):
            raise ValueError("`diskFault` needs a `latency` above zero, `full: true` or `ioError: true`")


class Backup(NodeStep, frozen=True, kw_only=True):
    """Copy a node's database, replacing its previous backup. The node keeps running."""

    shorthand_field = "node"


class Restore(NodeStep, frozen=True, kw_only=True):
    """Restart a node on its latest backup."""

    shorthand_field = "node"
    down_s: Seconds = field(default=Seconds(5), name="down")


class DeleteData(NodeStep, frozen=True, kw_only=True):
    """Restart a node with an empty data directory."""

    shorthand_field = "node"
    down_s: Seconds = field(default=Seconds(5), name="down")


# Assertions


class Expect(NodeStep, frozen=True, kw_only=True):
    """Assert on the events on a node's bus since the scenario started, across restarts."""

    from_: Name | None = field(default=None, name="from")  # the node that published the event
    kind: str | None = None
    type: str | None = None  # a glob
    peer: Name | None = None  # the peer that a `mesh` event refers to
    agent: Name | None = None
    summary: str | None = None  # a substring
    root: Name | None = None  # `root`, `parent` and `after` are step labels
    parent: Name | None = None
    after: Name | None = None
    log: str | None = None  # count the log lines that contain this text, instead of events
    count: Count | None = None
    at_least: Positive | None = None
    sequence: tuple[str, ...] | None = None  # all the matching types, in order
    within_s: Seconds | None = field(default=None, name="within")
    for_s: Seconds | None = field(default=None, name="for")

    def __post_init__(self) -> None:
        if (self.count, self.at_least, self.sequence).count(None) < 2:
            raise ValueError("`expect` accepts only one of `count`, `atLeast` and `sequence`")
        if self.within_s is not None and self.for_s is not None:
            raise ValueError("`expect` accepts `within` or `for`, not both")
        if self.within_s is not None and (self.count == 0 or self.sequence == ()):
            raise ValueError("`within` with `count: 0` or `sequence: []` would pass immediately: use `for`")
        event_filters = (self.from_, self.kind, self.type, self.peer, self.agent, self.summary, self.root)
        if self.log is not None and any(x is not None for x in (*event_filters, self.parent, self.sequence)):
            raise ValueError(
                "`log` counts log lines, so it cannot be combined with event filters or `sequence`"
            )


def _get_verb(step_type: type[Step]) -> str:
    return step_type.__name__[0].lower() + step_type.__name__[1:]


def _check_path(path: str) -> None:
    if not path.startswith("/") or " " in path or not path.isprintable():
        raise ValueError(
            f"`path` must start with `/` and have no spaces, as in /events/recent?kind=status, got {path!r}"
        )


# The label of one of these steps refers to the event that the step produces.
EVENT_PRODUCING_STEPS = (Publish, Announce, Send, Message, Audit, Run, Signal, Submit, Cancel)

# These steps stop their node if it is running, and start it again after `down_s`.
RestartingStep = Restart | Upgrade | Restore | DeleteData

VERBS: dict[str, type[Step]] = {
    _get_verb(step): step
    for step in (
        *(Wait, Repeat, Expect),
        *(Publish, Announce, Send, Message, Run, Signal, Submit, Cancel, Remind, Pull, Audit, Request),
        *(CancelWork, StartReader),
        *(Partition, Cut, Degrade, Proxy, InjectFrame, Heal),
        *(Stop, Crash, Start, Restart, Upgrade, Configure, Skew, Pause),
        *(DiskFault, Backup, Restore, DeleteData),
    )
}
