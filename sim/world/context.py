"""The state that the steps of one run share, and their helpers for sending requests to a node."""

import random
from collections import Counter
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec
import trio

from feedmesh.actors.events.envelope import Envelope
from feedmesh.sim.scenario import Scenario, StepPosition
from feedmesh.sim.scenario.setup import NodeSetup, build_initial_setup
from feedmesh.sim.scenario.steps import ALL, RANDOM
from feedmesh.sim.trace.records import Began, DiskChanged, Link
from feedmesh.sim.world.event_index import EventIndex, MatchCounter, StepLabel
from feedmesh.sim.world.interface import DiskFaultError, StepError, World
from feedmesh.transport import TransportError

# A node that has not responded within this time is considered unresponsive.
REQUEST_TIMEOUT_S = 60
# A slow disk adds to that: a request may wait for its own commits and for those that are in progress.
_MAX_COMMITS_PER_REQUEST = 10
# These routes respond only when an agent has finished, which can take as long as the agent's timeout.
_SLOW_PATHS = ("/task", "/mesh/task", "/channels/")
_SLOW_REQUEST_TIMEOUT_S = 24 * 3600
# After an I/O error, a node with a history rejects publishes until its next commit succeeds. A step retries.
_RECOVERY_TIMEOUT_S = 30
_RECOVERY_POLL_INTERVAL_S = 0.5

# The `app_state` of each running node.
AppStates = Mapping[str, dict[Any, Any]]


@dataclass(frozen=True)
class Failure:
    """A failed expectation, a step that could not be executed, or an exception in a node or in user code."""

    t: float
    node: str | None
    message: str
    position: StepPosition | None = None  # set if a step failed
    expected: str | None = None
    actual: str | None = None
    cause: BaseException | None = field(default=None, compare=False)
    app_states: AppStates = field(default_factory=dict, compare=False)  # at time `t`
    consumer_states: Mapping[str, AppStates] = field(default_factory=dict, compare=False)  # after the run


class ExpectationError(Exception):
    """The actual result of a step differs from the expected one."""

    def __init__(self, expected: str, actual: str) -> None:
        super().__init__(f"expected {expected}, but {actual}")
        self.expected, self.actual = expected, actual


class NodeResponse(NamedTuple):
    """The status and body of a node's HTTP response."""

    status: int
    body: bytes

    def parse_json(self) -> Any:
        """Return the decoded body, or `None` if it is not JSON."""
        try:
            return msgspec.json.decode(self.body)
        except msgspec.DecodeError:
            return None

    def __str__(self) -> str:
        parsed = self.parse_json()
        error = parsed.get("error") if isinstance(parsed, dict) else None
        return f"{self.status} ({error})" if error else str(self.status)


class RunContext:
    """The state that all steps of one run share."""

    def __init__(self, scenario: Scenario, world: World, request_nursery: trio.Nursery) -> None:
        self.scenario = scenario
        self.world = world
        self.request_nursery = request_nursery  # for requests whose response no step waits for
        self.rng = random.Random(f"steps {scenario.seed}")
        self.setups: dict[str, NodeSetup] = {
            n: build_initial_setup(scenario, n, world.get_url) for n in scenario.nodes
        }
        self.event_index = EventIndex(world)
        self.labels: dict[str, list[StepLabel]] = {}  # one entry per execution of the step
        self.impaired_links: dict[Link, None] = {}  # an ordered set
        self.disk_faults: dict[str, DiskChanged] = {}  # by node, until healed
        self.backed_up_nodes: set[str] = set()
        self.published_counts: Counter[str] = Counter()  # by node, to number the default summaries
        self.pull_cursors: dict[tuple[str, str], str] = {}  # the `next` cursor, by node and agent
        self.forward_markers: dict[str, str] = {}  # the step marker, by the id of its `forward` event
        self.lifecycle_locks: dict[str, trio.Lock] = {n: trio.Lock() for n in scenario.nodes}
        self.clock_offsets_s = dict.fromkeys(scenario.nodes, 0.0)
        self.match_counters: dict[object, MatchCounter] = {}  # by `expect` filter

    def select_nodes(self, name: str, candidates: list[str]) -> list[str]:
        """Resolve `name` to a list of nodes. `all` and `random` select from `candidates`."""
        if name not in (ALL, RANDOM):
            return [name]
        return candidates if name == ALL or not candidates else [self.rng.choice(candidates)]

    def get_other_nodes(self, node: str) -> list[str]:
        return [other for other in self.setups if other != node]

    def get_step_labels(self, label: str, node: str) -> list[StepLabel]:
        """Return the executions of the step `label` on `node`, or all its executions if none was on `node`."""
        step_labels = self.labels.get(label, [])
        return [step_label for step_label in step_labels if step_label.node == node] or step_labels

    def find_labelled_event(self, label: str, node: str) -> Envelope | None:
        step_labels = self.get_step_labels(label, node)
        return step_labels[-1].find_event(self.event_index) if step_labels else None

    def require_labelled_event(self, label: str, node: str) -> Envelope:
        """Like `find_labelled_event`, but raises `StepError` if the step has no event."""
        if event := self.find_labelled_event(label, node):
            return event
        is_rejected = any(it.is_rejected for it in self.labels.get(label, ()))
        raise (DiskFaultError if is_rejected else StepError)(f"the step `{label}` has no event yet")

    def format_wall_time(self, node: str, in_s: float) -> str:
        """Return the time on the wall clock of `node`, `in_s` seconds from now, in ISO 8601 format."""
        first_record = self.world.get_trace()[0]
        assert isinstance(first_record, Began)
        seconds = first_record.epoch_s + self.clock_offsets_s[node] + self.world.now() + in_s
        return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")

    async def wait_until(self, predicate: Callable[[], object], node: str, timeout_s: float) -> bool:
        """Wait up to `timeout_s` for `predicate` to be true, and return whether it is.

        `predicate` is evaluated again after each new event or log line of `node`.
        """
        if not predicate():
            with trio.move_on_after(timeout_s):
                while not predicate():
                    await self.world.wait_for_activity(node)
        return bool(predicate())

    def require_running(self, node: str) -> None:
        if not self.world.is_running(node):
            raise StepError(f"{node} is not running")

    def _is_disk_failing(self, node: str) -> bool:
        return node in self.disk_faults and self.disk_faults[node].is_failing

    def _is_recovering_from_io_error(self, node: str) -> bool:
        """Return whether the disk of `node` stopped returning I/O errors in the last `_RECOVERY_TIMEOUT_S`."""
        changes = [it for it in self.world.get_trace() if isinstance(it, DiskChanged) and it.node == node]
        return not self._is_disk_failing(node) and any(
            previous.io_error and self.world.now() - change.t < _RECOVERY_TIMEOUT_S
            for previous, change in pairwise(changes)
        )

    async def request_json(
        self,
        node: str,
        method: str,
        path: str,
        body: object = None,
        *,
        audit: bool = False,
        allowed_statuses: Container[int] = (),
    ) -> Any:
        """Send an authenticated request to `node` from its own machine, and return the decoded JSON response.

        With `audit`, use the audit API key instead of the mesh token. Raises `StepError` unless the status is
        2xx or in `allowed_statuses`.
        """
        self.require_running(node)
        settings = self.setups[node].settings
        token = settings.audit.api_key if audit else settings.auth.token
        was_failing = self._is_disk_failing(node)
        response = await self.send_request(node, node, method, path, body, token)
        while response.status == 503 and self._is_recovering_from_io_error(node):
            await trio.sleep(_RECOVERY_POLL_INTERVAL_S)
            was_failing = self._is_disk_failing(node)
            response = await self.send_request(node, node, method, path, body, token)
        if response.status >= 300 and response.status not in allowed_statuses:
            is_disk_fault = response.status >= 500 and (was_failing or self._is_disk_failing(node))
            raise (DiskFaultError if is_disk_fault else StepError)(
                f"{method} {path} on {node} returned {response}"
            )
        return response.parse_json()

    async def send_request(
        self, source: str, node: str, method: str, path: str, body: object, token: str | None
    ) -> NodeResponse:
        """Send a request from the machine `source` to `node`. Only the first chunk of an event stream is read."""
        headers = {"authorization": f"Bearer {token}"} if token else {}
        data = b""
        if body is not None:
            headers["content-type"] = "application/json"
            data = body.encode() if isinstance(body, str) else msgspec.json.encode(body)
        timeout_s: float = _SLOW_REQUEST_TIMEOUT_S if path.startswith(_SLOW_PATHS) else REQUEST_TIMEOUT_S
        if faults := self.disk_faults.get(node):
            timeout_s += _MAX_COMMITS_PER_REQUEST * faults.latency_s
        url = self.world.get_url(source, node) + path
        try:
            with trio.move_on_after(timeout_s):
                async with self.world.get_client(source).request(method, url, headers, data) as response:
                    content_type = response.headers.get("content-type", "")
                    is_event_stream = method == "GET" and "event-stream" in content_type
                    chunks = [await response.receive()]
                    while chunks[-1] and not is_event_stream:
                        chunks.append(await response.receive())
                    return NodeResponse(response.status, b"".join(chunks))
        except TransportError as error:
            raise StepError(f"{method} {path} on {node} failed: {error}") from None
        raise StepError(f"{method} {path} on {node} timed out after {timeout_s} s")


@dataclass
class StepContext:
    """The state of one execution of a step, after `all` and `random` have been resolved."""

    run: RunContext
    node: str  # empty if the step has no `node` field
    marker: str
    step_label: StepLabel  # what the step's label, if it has one, refers to

    def mark_effective(self) -> None:
        """Record that the step takes effect now. An `expect` with `after:` matches from this point."""
        self.step_label.effective_at = self.run.event_index.index_new_records()
