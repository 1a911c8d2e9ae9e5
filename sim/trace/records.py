"""The record types of a trace. Each record is one occurrence that is observable from outside the nodes.

A `node` field identifies a machine of the scenario, and is also that machine's name in its followers' peer
lists. The node name in envelopes is a setting, and can change.

The lower-case class name is the record's tag in trace files, so renaming a class changes the file format.
"""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct, field

from feedmesh.actors.events.envelope import Envelope
from feedmesh.actors.settings import Seconds, Settings
from feedmesh.actors.settings.types import Name, Section

Link = tuple[str, str]  # the connections that the first node opens to the second

# The kind of the events that a scenario's consumers publish.
CONSUMER_KIND = "consumer"


class ConsumerScript(Section, frozen=True):
    """A scenario's consumer: the kind of event that it reads, and the time that it takes for each."""

    kind: Name = "status"
    takes_s: Seconds = field(default=Seconds(0), name="takes")


class BaseRecord(Struct, frozen=True, gc=False, tag_field="record", tag=str.lower, rename="camel"):
    t: float  # seconds on one monotonic clock for the whole run; never decreases within a trace


# The run


class Began(BaseRecord, frozen=True):
    """The first record."""

    scenario: str
    seed: int
    epoch_s: float  # the Unix time of an unskewed wall clock when `t` is 0
    slack_s: float = 0.0  # the maximum error of a record's `t`; 0 in the simulator
    max_latency_s: float = 0.0  # one way, on a link without faults
    backlog_limit_bytes: int | None = None  # if the scenario lowers it


class Step(BaseRecord, frozen=True):
    """A step starts. A step that names several nodes, or is repeated, has one record for each marker."""

    position: tuple[int, ...]
    verb: str
    text: str  # human-readable description
    marker: str  # from `format_step_marker()`


class Done(BaseRecord, frozen=True):
    """The step with this `marker` has finished."""

    marker: str
    error: str | None = None


class Settling(BaseRecord, frozen=True):
    """All steps have finished, every fault has been healed, and every node is running."""


class Settled(BaseRecord, frozen=True):
    """The time allowed for convergence has elapsed. Only `sim.checks.build_probes` requests follow."""


# Nodes


class Booted(BaseRecord, frozen=True):
    """A process starts. This record precedes all other records of the process."""

    node: str
    version: str = "feedmesh"  # or an AgentX model, or any other text for a third-party program
    settings: Settings = Settings()  # from `strip_secrets()`
    judged: bool = True  # whether the guarantees are checked for this process
    # False if the bus is recorded only from the node's event stream: with a delay, and without its start.
    witnessed: bool = True
    consumers: dict[str, ConsumerScript] = {}


class Reloaded(BaseRecord, frozen=True):
    """New settings are about to be applied."""

    node: str
    settings: Settings  # from `strip_secrets()`


class Stopped(BaseRecord, frozen=True):
    """A process is signalled to stop, or killed. During a clean shutdown it may still dispatch events."""

    node: str
    crash: bool = False


class Skewed(BaseRecord, frozen=True):
    """A node's wall clock offset changes by `by_s`. The offset persists across restarts."""

    node: str
    by_s: float


class Paused(BaseRecord, frozen=True):
    """A process is suspended, until `Resumed` or `Stopped`."""

    node: str


class Resumed(BaseRecord, frozen=True):
    """A suspended process continues."""

    node: str


class DiskChanged(BaseRecord, frozen=True):
    """A node's disk has exactly these faults from now on, across restarts. The defaults are a healthy disk."""

    node: str
    latency_s: float = 0.0
    full: bool = False
    io_error: bool = False

    @property
    def is_failing(self) -> bool:
        return self.full or self.io_error


class BackedUp(BaseRecord, frozen=True):
    """A node's database is about to be copied."""

    node: str


class DataReplaced(BaseRecord, frozen=True):
    """A stopped node's data is deleted, or replaced by its latest backup."""

    node: str
    from_backup: bool


class Carried(BaseRecord, frozen=True):
    """A node's bus appends `events` in this order, before any subscriber receives them."""

    node: str
    events: Sequence[Envelope]


class Logged(BaseRecord, frozen=True):
    """A node writes one log line."""

    node: str
    line: str


# The network


class Faulted(BaseRecord, frozen=True):
    """A fault is about to begin. It lasts until its links are healed."""

    links: Sequence[Link]
    kind: Literal["drop", "reset", "degrade", "proxy"]
    text: str  # human-readable description


class Healed(BaseRecord, frozen=True):
    """Every fault on these links has ended."""

    links: Sequence[Link]


class Injected(BaseRecord, frozen=True):
    """`frame` is about to be added to the feed stream `call`. A `Wrote` record follows."""

    link: Link
    call: int
    kind: str  # `malformed`, `foreign`, `repeated`, `oversized` or `literal`
    frame: str


class ReaderReceived(BaseRecord, frozen=True):
    """The reader of a `startReader` step receives frames from `node`."""

    node: str
    reader: str  # the step's label, or else its marker
    event_count: int
    gap_count: int


# Connections. Each has one request. The requests that scenario steps send are included.


class Opened(BaseRecord, frozen=True):
    """A client sends a request, which may never arrive."""

    call: int
    source: str  # equal to `target` for a client on the node's own machine
    target: str
    method: str
    path: str
    query: str = ""  # percent-encoded; a `Last-Event-ID` header is added to it as `cursor=`
    body: bytes = b""


class Handled(BaseRecord, frozen=True):
    """The request reaches the node."""

    call: int
    token: bool  # whether it arrives with a token or an API key that is in this node's settings


class Answered(BaseRecord, frozen=True):
    """The node, or a proxy in front of it, writes the response status and headers."""

    call: int
    status: int
    headers: dict[str, str]  # lower-case names; only `content-type` and `x-*` are required
    by_proxy: bool = False


class Heard(BaseRecord, frozen=True):
    """The client receives the response status and headers."""

    call: int


class Wrote(BaseRecord, frozen=True):
    """The node, or a proxy in front of it, writes a chunk of the response body."""

    call: int
    data: bytes


class Delivered(BaseRecord, frozen=True):
    """The client receives a chunk of the response body."""

    call: int
    data: bytes


class Closed(BaseRecord, frozen=True):
    """One end closes the connection."""

    call: int
    end: Literal["client", "server"]
    reason: str | None = None  # the error at that end, if any


Record = (
    Began
    | Step
    | Done
    | Settling
    | Settled
    | Booted
    | Reloaded
    | Stopped
    | Skewed
    | Paused
    | Resumed
    | DiskChanged
    | BackedUp
    | DataReplaced
    | Carried
    | Logged
    | Faulted
    | Healed
    | Injected
    | ReaderReceived
    | Opened
    | Handled
    | Answered
    | Heard
    | Wrote
    | Delivered
    | Closed
)
Trace = Sequence[Record]
